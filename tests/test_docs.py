import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in path.read_text()]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path, monkeypatch):
    """A page's blocks run in order. Those that need other hardware are marked `py`."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    assert hasattr(names["model"], "save") if "model" in names else len(names["edges"])
