"""The reports in headless Chromium, with names that hold markup."""

import io
import shutil
from xml.etree import ElementTree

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


class Reader:
    """An open page, as a reader uses it."""

    def __init__(self, browser, path):
        self.browser, self.folder = browser, path.parent / "downloads"
        browser.set_window_size(1300, 900)
        browser.execute_cdp_cmd(
            "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(self.folder)}
        )
        browser.get(path.as_uri())
        WebDriverWait(browser, 30).until(lambda _: browser.execute_script("return document.body.dataset.ready"))

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def text(self, selector="body"):
        return self.find(selector).get_attribute("innerText" if selector == "body" else "textContent")

    def pick(self, grouping, group=None):
        Select(self.find("#grouping")).select_by_visible_text(grouping)
        if group is not None:
            Select(self.find("#group")).select_by_visible_text(group)

    def search(self, query):
        self.find("#sample").send_keys(Keys.CONTROL, "a")
        self.find("#sample").send_keys(query, Keys.TAB)
        return self.text("#shown")

    def table(self, name):
        script = "return [...arguments[0].rows].map(row => [...row.cells].map(cell => cell.textContent))"
        head, *rows = self.browser.execute_script(script, self.find(f"#{name}"))
        return pd.DataFrame(rows, columns=head)

    def download(self, name):
        """By the keyboard."""
        self.find(f"#{name}-section button").send_keys(Keys.ENTER)
        (path,) = WebDriverWait(self.browser, 20, 0.05).until(lambda _: list(self.folder.glob("*.[cs][sv][vg]")))
        content = path.read_text("utf-8-sig")
        path.unlink()
        return content

    def is_clean(self):
        browser = self.browser
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
        errors = [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
        return not (loaded or errors or browser.find_elements("css selector", "img, b"))

    def fits_a_phone(self):
        phone = {"width": 400, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        try:
            narrow = "return document.documentElement.scrollWidth <= 400"
            return WebDriverWait(self.browser, 10).until(lambda browser: browser.execute_script(narrow))
        finally:
            self.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def words_of(svg):
    return set(ElementTree.fromstring(svg).itertext())


@pytest.fixture(scope="module")
def networks(markov, tumours, tmp_path_factory):
    """The page, the model and the context. A batch goes with tissue, and rewires nothing."""
    C = tumours.C.replace("lung", MARKUP).rename(
        index={"s5": MARKUP, "s7": "TCGA-AB-0007"}, columns={"age": MARKUP}
    )
    C["=batch"] = 1 * ((tumours.C["tissue"] == "lung").to_numpy() ^ (np.random.default_rng(1).random(900) < 0.15))
    X = tumours.X.set_axis(C.index).rename(columns={"C": MARKUP})
    model, path = clone(markov).fit(C[:800], X[:800]), tmp_path_factory.mktemp("networks") / "page.html"
    survival = pd.DataFrame({"days": np.arange(900), "dead": np.arange(900) % 2}, C.index)[::-1]
    ctxnet.write_report(model, C, X, path, train=np.arange(900) < 800, survival=survival)
    return path, model, C


def test_the_network_report_leads_with_adjusted_results(browser, networks, tumours):
    page = Reader(browser, networks[0])
    assert "depend on context among samples that are alike in 'tissue'" in page.text()
    model, C = networks[1:]
    error = -model.score(C[800:], tumours.X.set_axis(C.index).rename(columns={"C": MARKUP})[800:])
    assert f"On 100 test samples its mean squared error is {error:.3g}." in page.text()
    assert "by tissue" in page.table("simpler-models").loc[0, "baseline"]
    columns = page.table("columns-that-rewire").set_index("column")
    assert columns.index[0] == MARKUP and float(columns.loc["=batch", "p-value"]) > 0.01
    changes = page.table("edges-that-change")
    assert changes.loc[0, ["with", "source", "target", "q-value"]].tolist() == [MARKUP, "A", "B", "< 1e-12"]
    assert '"\'=batch"' in page.download("columns-that-rewire") and page.is_clean()


def test_each_group_and_sample_shows_its_own_edges(browser, networks):
    path, model, C = networks
    page = Reader(browser, path)
    for show, rows in (
        (lambda: page.pick("tissue", MARKUP), C[C["tissue"] == MARKUP]),
        (lambda: page.pick("tissue", "skin"), C[C["tissue"] == "skin"]),
        (lambda: page.search(MARKUP), C[5:6]),
    ):
        show()
        shown, expected = pd.read_csv(io.StringIO(page.download("edges")))[:3], model.top_edges(rows, 3)
        assert (
            shown[["gene", "other gene"]].to_numpy().tolist() == expected[["source", "target"]].to_numpy().tolist()
        )
        np.testing.assert_allclose(shown["edge"], expected["weight"], atol=2e-4)
    assert "had its event at 5 days." in page.text("#survival-note") and MARKUP[:15] in page.text("#network")
    assert {f"Network: {MARKUP}", "A"} <= words_of(page.download("network")) and page.is_clean()


def test_subtypes_lie_within_a_disease_with_their_own_drivers_and_survival(browser, networks):
    page = Reader(browser, networks[0])
    page.pick("tissue", "skin")
    assert set(page.table("context-of-subtypes")["within"]) == {"skin"}
    page.pick("network subtype", "skin 1")
    assert page.table("context-of-subtypes").loc[0, ["subtype", "feature"]].tolist() == ["skin 1", MARKUP]
    assert "equal survival within skin" in page.text("#survival-note")
    assert {"skin 1", "skin 2", "time, in days"} <= (words := words_of(page.download("survival")))
    assert "gut 1" not in words and {"gut 1", "skin 2"} <= words_of(page.download("map"))
    assert page.table("context").set_index("column").loc["tissue", "here"] == "skin 100%"
    page.find("#column").send_keys("NOI")
    assert page.table("context")["column"].tolist() == ["noise"] and page.fits_a_phone()


def test_search_forgives_case_and_partial_barcodes(browser, networks):
    page = Reader(browser, networks[0])
    for query in ("tcga.ab.0007", "AB-00", "TCGA-AB-0007-01A"):
        assert page.search(query) == "TCGA-AB-0007"
    assert page.search("S12") == "s12" and "No sample" in page.search("s1234")


@pytest.fixture(scope="module")
def clusters(fitted, cohort, tmp_path_factory):
    data = {name: table.add_prefix(MARKUP) for name, table in cohort[0].items()}
    graph = nebula_jax.Graph.from_gene_sets(
        {f"set {k}": data["rna"].columns[10 * k : 10 * k + 10] for k in range(3)}
    )
    model, path = clone(fitted).fit(data, graph=graph), tmp_path_factory.mktemp("clusters") / "page.html"
    annotations = pd.DataFrame({"site": np.where(np.arange(150) % 3, "GBM", "LGG")}, data["rna"].index)
    nebula_jax.write_report(model, data, path, annotations=annotations)
    return path, model, data, annotations


def test_every_panel_of_the_cluster_report_follows_the_choice(browser, clusters, cohort):
    path, model, data, annotations = clusters
    page, is_member = Reader(browser, path), model.labels_ == 2
    assert "None is fragile" in page.text() and not browser.find_elements("css selector", "#survival")
    page.pick("cluster", "2")
    markers = page.table("markers")
    assert markers["feature"].tolist() == model.markers().query("cluster == 2")["feature"].tolist()[:24]
    altered = markers[markers["modality"] == "dna"].iloc[0]
    assert altered["is"].startswith(f"present in {data['dna'][altered['feature']][is_member].mean():.0%}, against")
    assert page.table("pathways").loc[0, ["cluster", "pathway"]].tolist() == [
        "2",
        f"set {cohort[1][is_member][0]}",
    ]
    shares, usual = (own["site"].value_counts(normalize=True) for own in (annotations[is_member], annotations))
    for column, own in (("here", shares), ("all samples", usual)):
        assert page.table("context").loc[0, column] == f"GBM {own['GBM']:.0%}, LGG {own['LGG']:.0%}"
    members = page.table("members").set_index("sample")
    runners_up = model.responsibilities_[is_member].drop(columns=2).idxmax(axis=1)
    assert members["runner-up"].astype(int).to_dict() == runners_up.to_dict()
    assert {"Heat map: cluster 2", "site", "GBM", "LGG"} <= words_of(page.download("heat-map"))
    assert page.is_clean() and page.fits_a_phone()
    with pytest.raises(FileExistsError):
        nebula_jax.write_report(model, data, path)


def test_a_reader_steps_through_the_levels_by_keyboard(browser, clusters):
    path, model, *_ = clusters
    page = Reader(browser, path)
    for key, k in ((Keys.HOME, 2), (Keys.ARROW_RIGHT, 3), (Keys.ARROW_RIGHT, 4)):
        page.find("#level").send_keys(key)
        assert page.table("clusters")["size"].astype(int).tolist() == np.bincount(model.partitions_[k]).tolist()
        assert f"{model.levels_.loc[k, 'separation']:.1f} standard deviations apart" in page.text("#grouping-note")
    assert "continuum" in page.text("#grouping-note") and page.is_clean()


@pytest.mark.parametrize(("k", "words"), [(1, "One: the samples show no groups"), (6, "are fragile")])
def test_one_cluster_and_fragile_ones(browser, fitted, cohort, tmp_path, k, words):
    model = fitted.at_level(k)
    nebula_jax.write_report(model, cohort[0], tmp_path / "page.html", survival=np.c_[np.arange(150), np.ones(150)])
    page = Reader(browser, tmp_path / "page.html")
    assert words in page.text() and page.is_clean()
    assert (page.table("clusters")["fragile"] == "yes").tolist() == model.stability_["fragile"].tolist()
