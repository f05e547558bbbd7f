import runpy

import pandas as pd
import pytest

SIMULATED = ["demo", "networks_scaling", "nebula_timing"]
REAL = [
    "networks_errors",
    "networks_unseen_disease",
    "networks_subtypes",
    "networks_mutations",
    "nebula_pancancer",
    "nebula_melanoma",
    "nebula_guided",
    "nebula_blood",
    "together",
]
LENGTHY = {"nebula_timing", "nebula_melanoma", "nebula_pancancer", "nebula_guided", "nebula_blood", "together"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.lengthy] if name in LENGTHY else []) for name in SIMULATED + REAL],
)
def test_the_quick_mode_writes_results(name, request, tmp_path, monkeypatch):
    data = [str(request.getfixturevalue("data_folder"))] if name in REAL else []
    monkeypatch.setattr("sys.argv", [name, *data, "--quick", "--out", str(tmp_path)])
    runpy.run_module(f"experiments.{name}", run_name="__main__", alter_sys=True)
    tables = [pd.read_csv(path) for path in tmp_path.glob("*.csv")]
    assert all(len(table) for table in tables) and (tables or len(list(tmp_path.glob("*.html"))) == 2)
