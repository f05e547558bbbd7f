import pickle

import anndata
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import ctxnet
import nebula_jax

ESTIMATORS = [
    getattr(ctxnet, name)()
    for name in ctxnet.__all__
    if name.endswith(("Networks", "Regressor", "Classifier", "Correlation"))
] + [ctxnet.Metagenes(), ctxnet.Subtypes(), nebula_jax.Nebula()]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_parameters_follow_scikit_learns_rules(estimator):
    for check in (
        "estimator_cloneable",
        "estimator_repr",
        "no_attributes_set_in_init",
        "get_params_invariance",
        "set_params",
    ):
        getattr(estimator_checks, f"check_{check}")(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [ctxnet.Metagenes(1, pseudocount=None), ctxnet.Subtypes(), nebula_jax.Nebula.paper(max_clusters=3)],
    ids=["Metagenes", "Subtypes", "Nebula"],
)
def test_scikit_learns_checks_of_fitting(estimator):
    """The other estimators need several genes as y, or three tables, which these checks do not supply."""
    worded = ("n_features_in_after_fitting", "dtype_object", "estimators_empty_data_messages", "fit2d_predict1d")
    reasons = {f"check_{name}": "refused, but in our own words" for name in worded}
    if hasattr(estimator, "predict_proba"):
        reasons |= {f"check_estimator_sparse_{kind}": "takes it for a classifier" for kind in ("array", "matrix")}
    estimator_checks.check_estimator(estimator, expected_failed_checks=reasons)


def test_pipelines_searches_and_pickles(markov, tumours):
    C, X = tumours.C[["age"]], tumours.X
    model = ctxnet.ContextualizedMarkovNetworks(penalty=None, n_archetypes=2, random_state=0)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), model), {"contextualizedmarkovnetworks__l1": [10.0, 0.0]}, cv=2
    ).fit(C, X)
    assert list(search.best_params_.values()) == [0]
    assert search.best_score_ > cross_val_score(ctxnet.PopulationNetworks(), C, X, cv=2).mean()
    assert pickle.loads(pickle.dumps(markov)).score(*tumours[:2]) == markov.score(*tumours[:2])


def test_scanpy_style_functions(markov, tumours, fitted, cohort, tmp_path):
    cells = anndata.AnnData(tumours.X, obs=tumours.C)
    changed = ctxnet.tl.networks(cells, list(tumours.C), key_added="net", copy=True)
    assert not cells.obsm and changed.varp["net"].shape == (5, 5)
    np.testing.assert_allclose(changed.obsm["X_net"], markov.transform(tumours.C))

    cells = anndata.AnnData(0 * cohort[0]["rna"], layers={"log": cohort[0]["rna"]})
    assert nebula_jax.tl.nebula(cells, model=fitted, layer="log") is None
    cells.write(tmp_path / "cells.h5ad")
    assert ctxnet.agreement(cells.obs["nebula"], cohort[1])["ari"] == 1 and cells.varm["nebula"].shape == (60, 3)
