"""What the `ctxnet` command does to files before a model sees them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ctxnet.estimators.metagenes import Metagenes


@dataclass(frozen=True)
class Preparation:
    """Saved with the model as `preparation_`, so that new files are treated alike.

    Attributes:
        log: whether expression becomes `log(x + 1)`.
        mutations: the context columns that came from a MAF, which lists only genes that are mutated.
    """

    log: bool = False
    metagenes: Metagenes | None = None
    mutations: tuple[str, ...] = ()

    def expression(self, genes: pd.DataFrame) -> pd.DataFrame:
        """The model's X. A sample without any value stays without."""
        if self.log and (genes < 0).any(axis=None):
            raise ValueError(
                "The expression has negative values, so it is on a log scale already and --log fails."
            )
        genes = np.log1p(genes) if self.log else genes
        return (
            genes
            if self.metagenes is None
            else self.metagenes.transform(genes).where(genes.notna().any(axis=1), axis=0)
        )
