"""What the `ctxnet` command does to files before a model sees them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ctxnet.cohort.errors import InputError
from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.cohort.tables import Table, as_table
from ctxnet.estimators.metagenes import Metagenes


@saved_as("preparation")
@dataclass(frozen=True, eq=False)
class Preparation(Record):
    """Saved with the model as `preparation_`, so that new files are treated alike.

    Attributes:
        log: whether expression becomes `log(x + 1)`.
        metagenes: what reduces the genes after that, if anything does.
        mutations: the context columns that came from a MAF, which lists only genes that are mutated.
        size_factors: the context column that holds those, if the expression is raw counts.
    """

    log: bool = False
    metagenes: Metagenes | None = None
    mutations: tuple[str, ...] = ()
    size_factors: str | None = None

    def logged(self, genes: Table) -> Table:
        """The genes after any log. A sparse table stays sparse."""
        if not self.log:
            return genes
        if (genes.stored < 0).any():
            raise InputError(
                "The expression has negative values, so it is on a log scale already and --log fails."
            )
        return replace(genes, values=genes.values.log1p() if genes.is_sparse else np.log1p(genes.values))

    def expression(self, genes: Table | pd.DataFrame) -> pd.DataFrame:
        """The model's X. A sample without any value stays without."""
        table = self.logged(as_table(genes, "The expression"))
        if self.metagenes is None:
            return table.frame()
        scores = pd.DataFrame(self.metagenes.transform(table))
        scores.loc[table.empty_rows()] = np.nan
        return scores
