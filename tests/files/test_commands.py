import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from ctxnet.cohort.simulated import confounded_cohort, latent_count_cohort
from ctxnet.commands.main import main as ctxnet
from nebula_jax.commands.main import main as nebula

ROOT = Path(__file__).parents[2]
COHORT = "--context C.csv --expression X.tsv"


@pytest.fixture(autouse=True)
def downloads(tumours, cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tumours.C.to_csv("C.csv")
    tumours.X.rename(columns={"A": "=A1"})[::-1].T.to_csv("X.tsv", sep="\t")
    for name, table in cohort[0].items():
        table.to_csv(f"{name}.csv")
    days = np.random.default_rng(0).exponential(size=900)
    pd.DataFrame({"OS_STATUS": "1:DECEASED", "OS_DAYS": days}, tumours.C.index).to_csv("survival.csv")


def test_ctxnet_fits_predicts_tests_and_reports(markov, tumours, capsys):
    assert ctxnet(f"fit {COHORT} --out fit".split()) == 0
    assert ctxnet(f"predict fit {COHORT} --per-sample --out new".split()) == 0
    assert ctxnet(f"test {COHORT} --out test".split()) == 0
    assert ctxnet(["report", "fit", "--by", "tissue", "--survival", "survival.csv"]) == 0
    out, error = capsys.readouterr()
    assert "900 samples are in every table" in out and not error

    first, again = (pd.read_csv(f"{folder}/samples.csv", index_col=0)["mse"] for folder in ("fit", "new"))
    np.testing.assert_allclose(first, markov.measure_mses(*tumours[:2]), rtol=0.05, atol=0.01)
    pd.testing.assert_series_equal(first, again)
    assert "\n'=A1," in Path("fit/edges.csv").read_text() and "=A1" in nx.read_graphml("fit/network.graphml")
    assert pd.read_csv("test/overall.csv")["p_value"].item() < 1e-6
    record = json.loads(Path("fit/run.json").read_text())
    assert record["inputs"]["C.csv"] == hashlib.sha256(Path("C.csv").read_bytes()).hexdigest()
    assert record["settings"]["random_state"] == 0 and "jax" in record["versions"]

    Path("C.csv").write_text(Path("C.csv").read_text() + "\n")
    assert ctxnet(["report", "fit", "--overwrite"]) == 1 and "changed since the fit" in capsys.readouterr().err


def test_ctxnet_tests_one_variable_and_writes_graphs(capsys):
    C, X, changed = confounded_cohort(n=600, p=12, n_changed=2, share=0.4, change=0.6)
    C.assign(barcode=[f"b{number}" for number in range(600)]).rename_axis("sample").rename("s{}".format).to_csv(
        "c.csv"
    )
    X.rename_axis("sample").rename("s{}".format).to_csv("x.csv")
    Path("sets.gmt").write_text("moved\t\tg0\tg1\tg2\tg3\nstill\t\tg8\tg9\tg10\n")
    test = "test --context c.csv --expression x.csv --adjust-for tissue --kind marginal --genes"
    assert ctxnet(f"{test} --variable mutant --gene-sets sets.gmt --out test".split()) == 0
    edges, graph = pd.read_csv("test/edges.csv"), nx.read_graphml("test/network.graphml")
    assert set(zip(edges["source"][:2], edges["target"][:2])) == changed
    assert graph.edges["g0", "g1"]["in 1"] > graph.edges["g0", "g1"]["in 0"]
    assert set(pd.read_csv("test/genes.csv")["gene"][:4]) == {"g0", "g1", "g2", "g3"}
    assert pd.read_csv("test/gene_sets.csv")["gene_set"][0] == "moved"
    assert ctxnet(f"{test} --variable TP53 --out other".split()) == 1 and "no column" in capsys.readouterr().err
    assert ctxnet(f"{test} --out other".split()) == 1 and "need a --variable" in capsys.readouterr().err


def test_ctxnet_predicts_a_contrast(markov, tumours):
    markov.save("model.zip")
    tumours.C.rename_axis("sample").to_csv("c.csv")
    assert (
        ctxnet(["predict", "model.zip", "--context", "c.csv", "--contrast", "age", "70", "40", "--out", "new"])
        == 0
    )
    expected = markov.contrast(tumours.C, "age", (70, 40))
    np.testing.assert_allclose(
        pd.read_csv("new/contrast.csv")["difference"][:5], expected["difference"][:5], atol=1e-5
    )
    assert nx.read_graphml("new/contrast.graphml").number_of_edges() == len(expected)


def test_ctxnet_takes_raw_counts_with_a_column_of_depths(capsys):
    kind, counts, depth, _ = latent_count_cohort(900, 5)
    cells = pd.Index([f"cell{number}" for number in range(900)], name="sample")
    pd.DataFrame({"type": np.array(list("BTM"))[kind], "depth": depth}, cells).to_csv("cells.csv")
    pd.DataFrame(counts, cells, list("ABCDE")).to_csv("counts.csv")
    files = "--context cells.csv --expression counts.csv"
    assert ctxnet(f"fit {files} --size-factors depth --network correlation --out fit".split()) == 0
    assert ctxnet(f"predict fit {files} --out new".split()) == 0
    assert ctxnet(f"test {files} --size-factors depth --out test".split()) == 0
    first, again = (pd.read_csv(f"{folder}/samples.csv", index_col=0)["mse"] for folder in ("fit", "new"))
    pd.testing.assert_series_equal(first, again)
    assert pd.read_csv("test/columns.csv")["column"].tolist() == ["type"]
    assert ctxnet(["report", "fit"]) == 1 and "model of counts" in capsys.readouterr().err
    assert ctxnet(f"fit {files} --size-factors depth --log --out other".split()) == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_nebula_fits_samples_predicts_selects_and_reports(fitted):
    data = "rna.csv dna.csv --max-clusters 6"
    assert nebula(f"fit {data} --method gibbs --chains 2 --draws 20 --out fit".split()) == 0
    assert Path("fit/diagnostics.csv").exists()
    assert nebula(f"fit {data} --clusters 3 --out fit --overwrite".split()) == 0
    assert pd.read_csv("fit/stability.csv")["fragile"].tolist() == [False] * 3
    assert pd.read_csv("fit/levels.csv").query("chosen")["n_clusters"].item() == 3
    np.testing.assert_array_equal(pd.read_csv("fit/partitions.csv")["level_3"], fitted.labels_)
    assert not Path("fit/diagnostics.csv").exists()
    assert nebula(["predict", "fit", "rna=rna.csv", "--out", "new"]) == 0
    assert nebula(f"select {data} --clusters 2 3 --survival survival.csv --out chosen".split()) == 0
    assert nebula(["report", "chosen", "--annotations", "C.csv", "--resamples", "0"]) == 0
    for folder in ("fit", "new"):
        np.testing.assert_array_equal(pd.read_csv(f"{folder}/clusters.csv")["cluster"], fitted.labels_)
    assert len(pd.read_csv("chosen/settings.csv")) == 2 and "no evidence" in Path("chosen/report.html").read_text()


def test_a_moved_model_repeats_its_preparation_and_takes_unlisted_genes_as_unmutated(tumours, cohort, fitted):
    np.exp(tumours.X / 4).to_csv("raw.csv")
    calls = (
        cohort[0]["dna"].stack()[lambda own: own > 0].index.to_frame(name=["Tumor_Sample_Barcode", "Hugo_Symbol"])
    )
    calls.to_csv("all.maf", sep="\t", index=False)
    calls.loc[["s0"]].to_csv("one.maf", sep="\t", index=False)
    assert not ctxnet(
        ["fit", "--context", "all.maf", "--expression", "raw.csv", "--log", "--metagenes", "3", "--out", "a"]
    )
    Path("a/model.zip").rename("moved.zip")
    assert not ctxnet(["predict", "moved.zip", "--context", "one.maf", "--expression", "raw.csv", "--out", "b"])
    first, again = (pd.read_csv(f"{folder}/samples.csv", index_col=0)["mse"]["s0"] for folder in "ab")
    assert first == pytest.approx(again, rel=1e-4)

    fitted.save("clusters.zip")
    assert not nebula(["predict", "clusters.zip", "dna=one.maf", "--out", "c"])
    expected = fitted.score_samples({"dna": cohort[0]["dna"][:1]})
    np.testing.assert_allclose(pd.read_csv("c/clusters.csv")["log_density"], expected, rtol=1e-4)
    assert pd.read_csv("c/clusters.csv")["unfamiliar"].mean() < 0.05


@pytest.mark.parametrize(
    ("command", "line", "message"),
    [
        (ctxnet, "fit --context absent.csv --expression X.tsv --out o", "absent.csv"),
        (ctxnet, "fit --context C.csv --expression C.csv --out o", "C.csv must be numeric"),
        (ctxnet, f"fit {COHORT} --drop height --out o", "no column 'height'"),
        (ctxnet, f"fit {COHORT} --out .", "not empty"),
        (ctxnet, f"fit {COHORT} --metagenes 9 --out o", "9 metagenes need"),
        (ctxnet, f"fit {COHORT} --seed -1 --out o", "seed"),
        (ctxnet, f"fit {COHORT} --network tree --out o", "'markov'"),
        (ctxnet, "predict C.csv --context C.csv --out o", "not a saved ctxnet model"),
        (nebula, "fit rna.csv --likelihood rna=bernoulli --out o", "0 or 1"),
        (nebula, "report .", "nebula-jax fit"),
    ],
)
def test_a_mistake_is_one_line(command, line, message, capsys):
    assert command(line.split()) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error
    assert command([*line.split(), "--traceback"]) == 1 and "Traceback" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "code", "last_line"),
    [
        (ValueError("operands could not be broadcast"), 70, "fault of the program"),
        (KeyError("x"), 70, "fault of the program"),
        (MemoryError(), 1, "memory ran out"),
        (RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.\nBuffer 1"), 1, "memory ran out"),
    ],
)
def test_our_faults_are_told_from_a_lack_of_memory(error, code, last_line, capsys, monkeypatch):
    monkeypatch.setattr("ctxnet.analyses.rewiring.column_p_values", Mock(side_effect=error))
    assert ctxnet(f"test {COHORT} --out o".split()) == code
    *earlier, last = capsys.readouterr().err.splitlines()
    assert last_line in last and ("Traceback" in earlier[0] if code == 70 else not earlier)


def test_predict_says_how_many_features_match_and_refuses_hardly_any(fitted, cohort, capsys):
    fitted.save("clusters.zip")
    rna = cohort[0]["rna"]
    rna.iloc[:, :40].to_csv("most.csv")
    rna.set_axis([*rna.columns[:3], *(f"ENSG{k:011}" for k in range(57))], axis=1).to_csv("few.csv")
    assert nebula(["predict", "clusters.zip", "rna=most.csv", "dna.csv", "--out", "a"]) == 0
    out = capsys.readouterr().out
    assert "rna: 40 of the model's 60" in out and "dna: 20 of the model's 20" in out
    assert nebula(["predict", "clusters.zip", "rna=few.csv", "dna.csv", "--out", "b"]) == 1
    assert "only 3 of the 60" in capsys.readouterr().err


def test_imports_are_light_and_change_no_setting():
    script = """
import sys, ctxnet.commands.main, nebula_jax.commands.main
assert not {"jax", "numpy", "pandas"} & set(sys.modules)
import jax
before = dict(jax.config.values)
for package in (ctxnet, nebula_jax):
    [getattr(package, name) for name in package.__all__]
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"matplotlib", "statsmodels", "anndata", "plotly"} & set(sys.modules)
sys.modules["statsmodels"] = None
ctxnet.cox_concordance([[k] for k in range(20)], [[k + 1, 1] for k in range(20)])
"""
    assert (
        "ctxnet[survival]" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.lengthy)])
@pytest.mark.slow
def test_an_installed_copy_runs_both_jobs(source, tmp_path):
    uv = shutil.which("uv", path=Path(sys.executable).parent)
    if not uv or not (ROOT / ".git").exists():
        pytest.skip("needs uv and a git checkout, as `make test` has")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([uv, "build", "-q", "--wheel", "-o", "dist", ROOT], check=True)
        (requirement,) = Path("dist").glob("*.whl")
    subprocess.run(
        [uv, "pip", "install", "-q", "--python", sys.executable, "--no-deps", "--target", "site", requirement],
        check=True,
    )
    script = f"""
import ctxnet.commands.main as a, nebula_jax.commands.main as b
assert a.__file__.startswith({str(tmp_path)!r}) and b.__file__.startswith({str(tmp_path)!r})
assert not a.main("fit {COHORT} --out a".split())
assert not b.main("fit rna.csv dna.csv --max-clusters 6 --out b".split())
"""
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    )
    assert all(
        Path("site", name).exists()
        for name in ("ctxnet/py.typed", "nebula_jax/py.typed", "ctxnet/cohort/page/page.js")
    )
