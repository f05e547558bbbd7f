"""What a fitted Nebula model offers, whether it came from VB or from Gibbs."""

import warnings
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import ClusterMixin, clone
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from ctxnet.cohort.checks import check_choice, some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.jobs.memory import check_memory
from ctxnet.cohort.reading.gene_sets import as_gene_sets
from ctxnet.cohort.tables import SampleOrder, TableLike
from nebula_jax.estimators.attributes import ClusterAttributes
from nebula_jax.fitting import markers
from nebula_jax.fitting.records import Placement
from nebula_jax.inputs.cohort import Inputs, Modalities, SizeFactors
from nebula_jax.inputs.modalities import MissingFeaturesWarning, as_modalities, has_modalities
from nebula_jax.inputs.priors import drivers
from nebula_jax.statistics import draws


class UnfamiliarSamplesWarning(UserWarning):
    """Some new samples are unlike every cluster."""


def _warn_of_unfamiliar(placement: Placement) -> None:
    if count := np.count_nonzero(placement.unfamiliar):
        message = f"{count:,} of {len(placement.unfamiliar):,} samples are unfamiliar: unlike every cluster."
        warnings.warn(message, UnfamiliarSamplesWarning, stacklevel=3)


class Clusters(ClusterMixin, ClusterAttributes):
    """The results of `Nebula`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _by_modality(self, data: Modalities) -> dict[str, TableLike]:
        """One table is the model's only modality, whatever that is called."""
        known = list(self.likelihoods_)
        tables = as_modalities({known[0]: data} if len(known) == 1 and not has_modalities(data) else data)
        if unknown := [name for name in tables if name not in known]:
            raise InputError(
                f"The model has no modality {some(unknown)}; pass a mapping with any of {some(known)}."
            )
        return tables

    def matched_features(self, data: Modalities) -> pd.DataFrame:
        """Count the model's features that new tables have. Raises where hardly any match, as prediction does.

        Args:
            data: any of the modalities, as for `fit`.

        Returns:
            A row for each of those modalities: how many features were "fitted", are "given" and are "matched".
        """
        tables = self._by_modality(data)
        given = [modality for modality in self.modalities_ if modality.name in tables]
        counts = [modality.match(tables[modality.name]) for modality in given]
        index = pd.Index([modality.name for modality in given], name="modality")
        return pd.DataFrame(counts, index)[["fitted", "given", "matched"]]

    def _place(
        self, data: Modalities, covariates: TableLike | None, size_factors: SizeFactors
    ) -> tuple[Placement, SampleOrder]:
        inputs = Inputs.of(self._by_modality(data), covariates, size_factors)
        deciding = drivers(list(self.likelihoods_), self.get_params()["cluster_by"])
        if not inputs.tables.keys() & set(deciding):
            raise InputError(f"The clusters were decided by {some(deciding)}, so new samples need one of those.")
        for modality in self.modalities_:
            if modality.name in inputs.tables and (counts := modality.match(inputs.tables[modality.name])).missing:
                warnings.warn(
                    f"Modality {modality.name!r} has {counts.matched:,} of the model's {counts.fitted:,} "
                    "features. The rest count as missing.",
                    MissingFeaturesWarning,
                    stacklevel=3,
                )
        return self._record.place(inputs), SampleOrder(inputs.samples, inputs.n)

    def predict_proba(
        self, data: Modalities, *, covariates: TableLike | None = None, size_factors: SizeFactors = None
    ) -> np.ndarray | pd.DataFrame:
        """The probability of each cluster for new samples. For those of the fit, take `responsibilities_`.

        Args:
            data: any of the modalities, as for `fit`. Each needs a fifth of its features, or a panel of ten.
            covariates: (n, c), if the fit had any.
            size_factors: as for `fit`.

        Returns:
            (n, n_clusters_) probabilities: a DataFrame if the samples have names.
        """
        placement, samples = self._place(data, covariates, size_factors)
        _warn_of_unfamiliar(placement)
        return samples.label(placement.probabilities)

    def predict(
        self, data: Modalities, *, covariates: TableLike | None = None, size_factors: SizeFactors = None
    ) -> np.ndarray | pd.Series:
        """The most probable cluster of each new sample.

        Args:
            data: any of the modalities, as for `predict_proba`.
            covariates: (n, c), if the fit had any.
            size_factors: as for `fit`.

        Returns:
            (n,) clusters: a Series if the samples have names, in the order in which the tables first name them.
        """
        placement, samples = self._place(data, covariates, size_factors)
        _warn_of_unfamiliar(placement)
        return samples.label(placement.log_joint.argmax(1), "cluster")

    def factors(
        self, data: Modalities, *, covariates: TableLike | None = None, size_factors: SizeFactors = None
    ) -> pd.DataFrame:
        """Each sample's latent factors, for maps and neighbour graphs. After a search the clusters have no say.

        Args:
            data: any of the modalities, as for `predict_proba`.
            covariates: (n, c), if the fit had any. Their effects are removed.
            size_factors: as for `fit`.

        Returns:
            (n, K) factors of the continuous and count modalities, named as "rna 1", strongest first. Modalities
            count alike, and a sample that lacks one has zeros there. Without any factor K is zero.
        """
        inputs = Inputs.of(self._by_modality(data), covariates, size_factors)
        found = self._record.factors(inputs)
        names = [f"{name} {k + 1}" for name, scores in found.items() for k in range(scores.shape[1])]
        return pd.DataFrame(
            np.hstack([np.empty((inputs.n, 0), np.float32), *found.values()]), inputs.samples, names
        )

    def flag_unfamiliar(
        self, data: Modalities, *, covariates: TableLike | None = None, size_factors: SizeFactors = None
    ) -> np.ndarray | pd.Series:
        """Find the new samples that are unlike every cluster. `predict_proba` gives them nearly even odds.

        Args:
            data: any of the modalities, as for `predict_proba`. One with under half of its values is not judged.
            covariates: (n, c), if the fit had any.
            size_factors: as for `fit`.

        Returns:
            (n,) flags: a Series if the samples have names.
        """
        if self._record.assurance is None:
            raise InputError('This needs a fit with start="search". In others, look for a low score_samples.')
        placement, samples = self._place(data, covariates, size_factors)
        return samples.label(placement.unfamiliar, "unfamiliar")

    def score_samples(
        self, data: Modalities, *, covariates: TableLike | None = None, size_factors: SizeFactors = None
    ) -> np.ndarray | pd.Series:
        """The log-density of each sample's observed values, or with VB a lower bound on it. Outliers score low.

        Args:
            data: any of the modalities, as for `predict_proba`.
            covariates: (n, c), if the fit had any.
            size_factors: as for `fit`.

        Returns:
            (n,) log-densities: a Series if the samples have names.
        """
        placement, samples = self._place(data, covariates, size_factors)
        return samples.label(special.logsumexp(placement.log_joint, axis=1), "log_density")

    def score(
        self,
        data: Modalities,
        y: None = None,
        *,
        covariates: TableLike | None = None,
        size_factors: SizeFactors = None,
    ) -> float:
        """How well the model fits these samples.

        Args:
            data: any of the modalities, as for `predict_proba`.
            y: ignored.
            covariates: (n, c), if the fit had any.
            size_factors: as for `fit`.

        Returns:
            The mean of `score_samples`, so that higher is better.
        """
        return float(self.score_samples(data, covariates=covariates, size_factors=size_factors).mean())

    @available_if(lambda model: model.method == "gibbs")
    def co_clustering(self) -> pd.DataFrame:
        """How often the Gibbs chains put each two samples together.

        Returns:
            (n, n) posterior probabilities that two samples share a cluster.
        """
        n = self.assignments_.shape[-1]
        check_memory(12 * n**2, "The co-clustering matrix", "Compare columns of assignments_.")
        return pd.DataFrame(draws.co_clustering(np.concatenate(self.assignments_)), self.samples_, self.samples_)

    @available_if(lambda model: model.method == "gibbs")
    def by_cluster(self, site: str) -> pd.DataFrame:
        """The draws of a site of the nodes that has a value for each cluster, whatever a chain calls the clusters.

        Args:
            site: its name in `nodes_`.

        Returns:
            By chain and draw, a column for each cluster of `labels_`: the mean, over its members, of the value of
            the cluster that the draw puts them in.
        """
        check_choice("site", site, list(self.nodes_))
        values = np.concatenate(self.nodes_[site])
        room = self.state_.responsibilities.shape[1]
        if values.shape[1:] != (room,):
            raise InputError(f"{site!r} must have one value for each of {room} clusters; got {values.shape[1:]}.")
        counts = draws.overlaps(np.concatenate(self.assignments_), self._record.labels, room)
        return pd.DataFrame(np.einsum("dh,dhk->dk", values, counts) / counts.sum(1), self.draws_.index)

    def at_level(self, n_clusters: int) -> Self:
        """The model at another level of `levels_`, with its own markers and predictions. Nothing is fitted again.

        Args:
            n_clusters: how many clusters that level has.

        Returns:
            A fitted copy. Its results are VB's, also if this fit's are Gibbs's.
        """
        levels = self.levels_.index
        if n_clusters not in levels:
            raise InputError(
                f"This fit has the levels 1 to {levels[-1]}; got {n_clusters!r}. Fit with n_clusters= for another."
            )
        model = clone(self).set_params(n_clusters=int(n_clusters), method="vb")
        model.fitted_ = self._record.at_level(int(n_clusters))
        return model

    def markers(self, min_probability: float = 0.5, max_q_value: float = 0.05) -> pd.DataFrame:
        """The features that each cluster selects.

        Args:
            min_probability: of selection, for a feature to be listed.
            max_q_value: the false-discovery rate of the list. The published model has no q-values, and ignores it.

        Returns:
            A row for each cluster's markers, strongest first: cluster, rank, modality, feature, probability,
            direction, effect and q_value.
        """
        record = self._record
        return markers.marker_table(
            record.selection_probs, record.effects, record.q_values, min_probability, max_q_value
        )

    def pathways(self, gene_sets: Mapping[str, Iterable[str]] | str | PathLike | None = None) -> pd.DataFrame:
        """How much of each gene set every cluster selects.

        Args:
            gene_sets: a mapping of names to genes, or the path of a GMT file. By default those of the graph.

        Returns:
            A row for each cluster, modality and pathway, lowest p_value first: its set_size, its n_features there,
            their mean probability of being selected, the modality's background, the enrichment as the difference
            in standard errors, and the mean effect. The p_value and q_value are of a rank-sum test that members
            have larger absolute effects than other features. It takes features for independent.
        """
        sets = as_gene_sets(self.graph_.gene_sets if gene_sets is None else gene_sets)
        return markers.pathway_table(self._record.selection_probs, self._record.effects, sets)
