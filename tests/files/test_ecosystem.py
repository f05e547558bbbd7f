import pickle
from importlib.util import find_spec

import anndata
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import ctxnet
import nebula_jax
from ctxnet.cohort.simulated import varying_slopes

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


def test_set_output_and_the_names_of_features(markov, fitted, tumours):
    C, X = tumours.C, tumours.X
    assert markov.feature_names_in_.tolist() == list(C) and fitted.feature_names_in_[-1] == "dna__g19"
    unnamed = ctxnet.PopulationNetworks().fit(np.zeros((len(X), 2)), X.to_numpy())
    assert unnamed.n_features_in_ == 2 and not hasattr(unnamed, "feature_names_in_")
    assert list(unnamed.set_output(transform="pandas").transform(C=np.zeros((3, 2)))) == ["axis_0"]

    steps = StandardScaler(), ctxnet.Metagenes(3, pseudocount=None), ctxnet.ClusterNetworks(2, random_state=0)
    pipeline = make_pipeline(*steps).set_output(transform="pandas")
    points = pipeline.fit_transform(X, X)
    assert points.index.equals(X.index) and list(points) == list(pipeline.get_feature_names_out())
    assert pipeline[-1].feature_names_in_.tolist() == ["metagene_1", "metagene_2", "metagene_3"]


def test_metadata_is_routed(tumours):
    C, X = tumours.C, tumours.X
    metadata = {"groups": np.arange(len(C)) // 3, "sample_weight": np.linspace(0, 2, len(C))}
    with config_context(enable_metadata_routing=True):
        model = ctxnet.CohortNetworks("tissue", shrink=True).set_fit_request(groups=True, sample_weight=True)
        scores = cross_val_score(
            model.set_score_request(sample_weight=True), C, X, cv=GroupKFold(2), params=metadata
        )
        assert list(ctxnet.Subtypes().get_metadata_routing().fit.requests) == ["by", "reference"]
        assert "data" not in nebula_jax.Nebula().get_metadata_routing().predict.requests
    train, test = next(GroupKFold(2).split(C, groups=metadata["groups"]))
    model.fit(C.iloc[train], X.iloc[train], **{name: values[train] for name, values in metadata.items()})
    assert scores[0] == model.score(C.iloc[test], X.iloc[test], sample_weight=metadata["sample_weight"][test])


def test_the_regressor_and_the_classifier_take_one_table():
    C, X, _, y = varying_slopes(900, m=3, p=3)
    table = pd.DataFrame(np.c_[C, X], columns=[*"abc", *"xyz"])
    regressor = ctxnet.ContextualizedRegressor(context=list("abc"), ridge=0.02, random_state=0)
    classifier = ctxnet.ContextualizedClassifier(context=[0, 1, 2], ridge=0.02, random_state=0)
    assert is_regressor(regressor) and is_classifier(classifier) and not is_regressor(classifier)
    assert cross_val_score(regressor, table, y, cv=2).min() > 0.9
    assert cross_val_score(classifier, table.to_numpy(), y > 0, cv=2, scoring="roc_auc").min() > 0.9
    apart = clone(regressor).set_params(context=None).fit(C[:450], X[:450], y[:450])
    together = regressor.fit(table[:450], y[:450])
    np.testing.assert_allclose(together.predict(table.iloc[:, ::-1]), apart.predict(C, X), atol=1e-5)
    assert list(together.predict_coefficients(table)) == list("xyz")


@pytest.mark.parametrize("estimator", [ctxnet.ContextualizedMarkovNetworks, nebula_jax.Nebula])
def test_an_estimator_with_a_mesh_is_pickled_and_cloned(estimator):
    model = estimator(mesh=ctxnet.make_mesh())
    assert pickle.loads(pickle.dumps(model)).mesh == model.mesh and clone(model).mesh is model.mesh


def test_weights_and_groups_need_their_keywords(tumours):
    with pytest.raises(TypeError, match="positional"):
        ctxnet.ContextualizedMarkovNetworks().fit(tumours.C, tumours.X, tumours.X["A"])


def test_scanpy_style_functions(markov, tumours, fitted, cohort, tmp_path):
    cells = anndata.AnnData(tumours.X, obs=tumours.C)
    changed = ctxnet.tl.networks(cells, list(tumours.C), key_added="net", copy=True)
    assert not cells.obsm and changed.varp["net"].shape == (5, 5)
    np.testing.assert_allclose(changed.obsm["X_net"], markov.transform(tumours.C))

    cells = anndata.AnnData(0 * cohort[0]["rna"], layers={"log": cohort[0]["rna"]})
    assert nebula_jax.tl.nebula(cells, model=fitted, layer="log") is None
    cells.write(tmp_path / "cells.h5ad")
    assert ctxnet.agreement(cells.obs["nebula"], cohort[1])["ari"] == 1 and cells.varm["nebula"].shape == (60, 3)


def test_networks_are_stored_for_each_group_among_the_variable_genes(markov, tumours, tmp_path):
    cells = anndata.AnnData(tumours.X.assign(F=1.0)[list("ABFCDE")], obs=tumours.C.replace("gut", "gut/liver"))
    cells.var["highly_variable"] = cells.var_names != "F"
    ctxnet.tl.networks(cells, list(tumours.C))
    cells.write(tmp_path / "cells.h5ad")
    cells = anndata.read_h5ad(tmp_path / "cells.h5ad")
    model, stored = ctxnet.tl.model(cells), cells.uns["ctxnet"]
    assert list(model.genes_) == list("ABCDE") and list(stored["groups"]) == ["gut/liver", "lung", "skin"]
    for group, key in zip(stored["groups"], stored["keys"]):
        expected = model.mean_network(cells.obs[cells.obs["tissue"] == group])
        expected = expected.reindex(index=cells.var_names, columns=cells.var_names, fill_value=0)
        np.testing.assert_allclose(cells.varp[key].toarray(), expected, atol=1e-6)
    with pytest.raises(ValueError, match="no column 'chosen'"):
        ctxnet.tl.networks(cells, ["age"], mask_var="chosen")


def test_modalities_have_their_own_layers_masks_and_markers(fitted, cohort, tmp_path):
    mudata = pytest.importorskip("mudata")
    (rna, dna), truth = cohort[0].values(), cohort[1]
    genes = anndata.AnnData(0 * rna, layers={"log": rna})
    genes.var["highly_variable"] = np.arange(60) != 3
    data = mudata.MuData({"rna": genes, "dna": anndata.AnnData(dna.add_prefix("d").astype("f4"))})
    nebula_jax.tl.nebula(data, model=fitted, layer={"rna": "log"})
    data.write(tmp_path / "cells.h5mu")
    data = mudata.read_h5mu(tmp_path / "cells.h5mu")
    model, genes = nebula_jax.tl.model(data), data.mod["rna"]
    assert model.n_features_in_ == 79 and np.flatnonzero(np.isnan(genes.varm["nebula"][:, 0])).tolist() == [3]
    for cluster in genes.obs["nebula"].cat.categories:
        (block,) = set(truth[genes.obs["nebula"] == cluster])
        assert {int(name[1:]) // 10 for name in genes.uns["nebula_markers"]["names"][cluster][:9]} == {block}
    factors = data.obsm["X_nebula"]
    kept = ((rna - rna.mean()) / rna.std()).drop(columns="g3")
    leading = np.linalg.svd(kept, full_matrices=False)[0][:, :3]
    assert np.linalg.norm(leading.T @ factors[:, :3]) > 0.97 * np.linalg.norm(factors[:, :3])


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("scanpy"), reason="Scanpy needs an older NumPy than the tests install")
def test_scanpy_plots_the_markers_and_links_the_factors(fitted, cohort):
    import scanpy

    cells = anndata.AnnData(cohort[0]["rna"])
    nebula_jax.tl.nebula(cells, model=fitted)
    scanpy.pp.neighbors(cells, use_rep="X_nebula")
    first, second = cells.obsp["distances"].nonzero()
    assert np.mean(cohort[1][first] == cohort[1][second]) > 0.95
    plot = scanpy.pl.rank_genes_groups_dotplot(cells, key="nebula_markers", n_genes=3, return_fig=True)
    assert plot.dot_color_df.shape == (3, 9) and plot.dot_color_df.idxmax().nunique() == 3
