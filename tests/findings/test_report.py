"""The reports in headless Chromium, with names that hold markup."""

import shutil

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select, WebDriverWait
from sklearn.base import clone

import ctxnet
import nebula_jax

MARKUP = '</script><img src=x onerror="document.title=1"><b>&amp;'


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromedriver"):
        pytest.skip("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    for flag in (
        "headless",
        "no-sandbox",
        "disable-gpu",
        "disable-dev-shm-usage",
        "disable-background-networking",
    ):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def opened(browser, path):
    browser.get(path.as_uri())
    WebDriverWait(browser, 30).until(lambda _: browser.execute_script("return document.body.dataset.ready"))
    return lambda selector: browser.find_element("css selector", selector)


def is_clean(browser):
    loaded = browser.execute_script("return performance.getEntriesByType('resource').length")
    errors = [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
    return not (loaded or errors or browser.find_elements("css selector", "img, b"))


def test_the_network_report(browser, markov, tumours, tmp_path):
    C = tumours.C.replace("lung", MARKUP).rename(index={"s5": MARKUP}, columns={"age": MARKUP})
    X = tumours.X.set_axis(C.index).rename(columns={"C": MARKUP})
    model, survival = (
        clone(markov).fit(C, X),
        pd.DataFrame(np.c_[np.arange(900), np.arange(900) % 2], C.index)[::-1],
    )
    ctxnet.write_report(model, C, X, tmp_path / "page.html", by="tissue", survival=survival)
    find = opened(browser, tmp_path / "page.html")
    assert "Yes: correlations" in find("body").text and "clearly better" in find("body").text

    Select(find("#grouping")).select_by_visible_text("tissue")
    Select(find("#group")).select_by_index(1)
    assert (
        find("#shown").text == f"{(C['tissue'] == MARKUP).sum()} samples"
        and f"{MARKUP} (100%)" in find("#context").text
    )
    find("#sample").send_keys(MARKUP, Keys.TAB)
    assert find("#shown").text == MARKUP and "had its event at 5." in find("#survival-note").text
    assert MARKUP in find("#features").get_attribute("textContent") and MARKUP in find("#map").get_attribute(
        "textContent"
    )
    shown = browser.execute_script("return meanFeatures([5]).map(edge => edge.value)")
    np.testing.assert_allclose(
        shown, model.predict_partial_correlations(C[5:6])[0][np.triu_indices(5, 1)], atol=0.005
    )
    assert is_clean(browser)


def test_the_cluster_report(browser, fitted, cohort, tmp_path):
    data = {name: table.add_prefix(MARKUP) for name, table in cohort[0].items()}
    model = clone(fitted).fit(data)
    nebula_jax.write_report(model, data, tmp_path / "page.html", n_resamples=1)
    find = opened(browser, tmp_path / "page.html")
    assert "3 of 3 came back" in find("body").text and f"Cluster 0: {MARKUP}g" in find("body").text
    Select(find("#group")).select_by_visible_text("2")
    assert find("#shown").text == f"{(model.labels_ == 2).sum()} samples"
    assert MARKUP in find("#features").get_attribute("textContent") and is_clean(browser)
    with pytest.raises(FileExistsError):
        nebula_jax.write_report(model, data, tmp_path / "page.html")
