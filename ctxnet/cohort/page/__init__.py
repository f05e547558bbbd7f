"""The report page that both methods fill in: one HTML file that needs no network."""

from dataclasses import dataclass, field
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from ctxnet.cohort.checks import optional
from ctxnet.cohort.page.parts import Grouping, Listing, column_data, numbers
from ctxnet.cohort.pictures.palette import COLOURS, NEGATIVE, POSITIVE
from ctxnet.cohort.statistics.log_rank import SMALLEST_SHOWN
from ctxnet.cohort.statistics.survival import Survival
from ctxnet.cohort.storage.files import check_new, staged

_MOST_CONTEXT_ENTRIES = 4_000_000  # some 15 MB
_FEWEST_CONTEXT_COLUMNS = 40


def _two_components(points: np.ndarray) -> np.ndarray:
    padded = np.pad(np.asarray(points, float), ((0, 0), (0, 2)))
    with np.errstate(invalid="ignore"):  # all points coincide if there is one network
        return PCA(2, random_state=0).fit_transform(padded)


@dataclass(frozen=True)
class Page:
    """What a report shows.

    Attributes:
        title: the heading.
        answers: (question, answer) pairs, with which the page opens.
        listings: tables. Empty ones are left out.
        points: an embedding of the samples, drawn along its first two principal components.
        groupings: categories that a reader can pick from. The page opens on the first.
        context: the samples' columns, the most telling first.
        view: the script beside this file that draws the method's own panels: "network" or "markers".
        view_data: what that script reads.
        survival: the outcomes, if any.
    """

    title: str
    answers: list[tuple[str, str]]
    listings: list[Listing]
    points: np.ndarray
    groupings: list[Grouping]
    context: pd.DataFrame
    view: str
    view_data: dict[str, Any] = field(default_factory=dict)
    survival: Survival | None = None

    def _data(self) -> dict[str, Any]:
        n_columns = max(_FEWEST_CONTEXT_COLUMNS, _MOST_CONTEXT_ENTRIES // len(self.context))
        data = {
            "samples": self.context.index.astype(str).tolist(),
            "map": list(map(numbers, _two_components(self.points).T)),
            "groupings": [grouping.data(self.survival) for grouping in self.groupings],
            "context": [column_data(*pair) for pair in self.context.iloc[:, :n_columns].items()],
            "nContextColumns": self.context.shape[1],
            "listings": [listing.data() for listing in self.listings if not listing.is_empty],
            "smallestP": SMALLEST_SHOWN,
            "colours": {"groups": COLOURS, "positive": POSITIVE, "negative": NEGATIVE},
            "view": self.view_data,
        }
        if (known := self.survival) is not None:
            times = numbers(np.where(known.usable, known.times, np.nan))
            data["survival"] = {"times": times, "events": known.events.tolist(), "unit": known.unit}
        return data

    def write(self, path: str | PathLike, overwrite: bool) -> None:
        """Write the page, whole or not at all."""
        folder = files(__name__)
        names = "shared", "tables", "figures", self.view, "page"
        script = "\n".join(folder.joinpath(f"{name}.js").read_text("utf-8") for name in names)
        plotly = optional("plotly.offline", "report").get_plotlyjs()
        template = folder.joinpath("page.html").read_text("utf-8")
        page = optional("jinja2", "report").Template(template, autoescape=True)
        html = page.render(page=self, data=self._data(), plotly=plotly, script=script)
        check_new(Path(path), overwrite)
        with staged(Path(path).parent) as staging:
            (staging / Path(path).name).write_text(html, "utf-8")
