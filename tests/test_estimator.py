import datetime
import pickle
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import load_wine
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import bnn_ppl as bnn

pytestmark = pytest.mark.filterwarnings("ignore::bnn_ppl.ConvergenceWarning")


def small(**options):
    """An estimator that compiles fast: the table handling does not depend on the sampler."""
    cheap = {"sampler": "metropolis", "num_warmup": 1000, "num_samples": 400, "thinning": 10}
    cheap |= {"hierarchical": False, "num_chains": 1, "random_state": 0}
    return bnn.BNNClassifier((), **cheap | options)


def make_table():
    rng = np.random.default_rng(0)
    size = rng.normal(size=60)
    table = pd.DataFrame(
        {
            "größe/cm": 170 + 10 * size,
            "count": pd.array(rng.integers(5, size=60), dtype="Int64"),
            "flag": pd.array(rng.random(60) < 0.5, dtype="boolean"),
            "島": rng.choice(["a/b", "ü", "100%"], 60),
            "code": pd.Categorical(rng.choice([10, 20], 60)),
            "constant": 0.1,
        }
    )
    return table.set_axis(range(100, 160)), np.where(size > 0, "tall/大", "short é")


TABLE, LABELS = make_table()


@pytest.fixture(scope="module")
def fitted():
    return small().fit(TABLE, LABELS)


@pytest.mark.usefixtures("quick_compiles")
@parametrize_with_checks([small()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_scikit_learn_check_of_column_names():
    check_dataframe_column_names_consistency("BNNClassifier", small())


@pytest.mark.filterwarnings("error::bnn_ppl.ConvergenceWarning")
def test_the_defaults_on_wine():
    x, y = load_wine(return_X_y=True, as_frame=True)
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.33, random_state=0, stratify=y)
    classifier = bnn.BNNClassifier(random_state=0).fit(x, y)
    assert log_loss(y_test, classifier.predict_proba(x_test)) <= 0.075
    assert classifier.convergence_report().converged


def test_a_mixed_table(fitted):
    assert fitted.classes_.tolist() == ["short é", "tall/大"]
    assert fitted.score(TABLE, LABELS) > 0.85
    assert "島=a/b" in fitted.idata_.posterior["feature"]
    probs = fitted.predict_proba(TABLE)
    retyped = TABLE.astype({"count": float, "flag": bool, "島": "category", "code": float})
    for same in (retyped, TABLE.astype(object), TABLE.assign(constant=99)):
        np.testing.assert_array_equal(fitted.predict_proba(same), probs)
    np.testing.assert_allclose(fitted.predict_proba(TABLE[7:8]), probs[7:8], atol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(TABLE), probs)
    uncertainty = fitted.predictive_uncertainty(TABLE).to_dataframe()
    assert uncertainty.loc[(103, "tall/大"), "probability"] == pytest.approx(probs[3, 1])
    left, _ = bnn.plots.decision_surface(fitted, x=TABLE, y=LABELS, axes=Figure().subplots(1, 2))
    assert left.get_xlabel() == "größe/cm"
    assert left.get_title().startswith("predicted class\nat ")


@pytest.mark.parametrize(
    "classes",
    [
        pd.array([False, True], dtype="boolean"),
        pd.array([-1, 7], dtype="Int64"),
        pd.Categorical(["x", "y"], categories=["z", "y", "x"]),
        pd.to_datetime(["2020-01-01", "2021-01-01"]),
        pd.array([1, "one"], dtype=object),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_of_any_type_come_back_after_saving(classes, tmp_path):
    y = pd.Series(classes[(LABELS == "tall/大").astype(int)])
    bnn.save(small().fit(TABLE, y), tmp_path / "fit.nc")
    assert (bnn.load(tmp_path / "fit.nc").predict(TABLE) == y).mean() > 0.85


def test_labels_sorted_apart_from_their_rows_warn():
    y = pd.Series(LABELS, TABLE.index)
    with pytest.warns(UserWarning, match=r"different order.*y\.loc\[X\.index\]"):
        small().fit(TABLE, y.sort_values())
    with warnings.catch_warnings(record=True, action="always") as caught:
        small().fit(TABLE, y)
    assert not any("order" in str(warning.message) for warning in caught)


def test_pipelines_and_searches():
    x, y = TABLE[["größe/cm", "count"]].astype(float), LABELS
    x.iloc[0, 1] = np.nan
    pipeline = make_pipeline(SimpleImputer(), small())
    assert cross_val_score(pipeline, x, y, cv=2).min() > 0.8
    grid = {"bnnclassifier__prior_variance": [1e-4, 1.0]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(x, y)
    assert search.best_params_ == {"bnnclassifier__prior_variance": 1.0}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.0] * 59 + [np.nan], "missing value .* row 59.*dropna"),
        (["a"] * 59 + [None], "missing value"),
        ([1.0] * 59 + [np.inf], "infinite at row 59"),
        (["3,5", "2,1"] * 30, "numbers as text, such as '3,5'.*to_numeric"),
        (["1.5", "n/a", "n/a"] * 20, "numbers as text, such as 'n/a'"),
        ([1.5, 2.5, "?"] * 20, "numbers as text"),
        (pd.date_range("2020-01-01", periods=60), "dates"),
        ([datetime.date(2020, 1, 1)] * 60, "dates"),
        (["2020-01-31", "2021-02-01"] * 30, "dates"),
        ([f"case {k}" for k in range(60)], "identifier"),
    ],
)
def test_unreadable_columns_are_named(values, message, no_compiling):
    with pytest.raises(ValueError, match=f"column 'extra' .*{message}"):
        small().fit(TABLE.assign(extra=values), LABELS)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(島="new"), "'島' has categories unseen in training: .'new'"),
        (TABLE.assign(count="3"), "'count' held numbers in training"),
        (TABLE.assign(count=np.nan), "'count' has a missing value"),
        (TABLE.drop(columns="flag"), "now missing:\n- flag"),
        (TABLE.iloc[:, ::-1], "same order.*\nPass exactly"),
    ],
)
def test_new_rows_are_checked(fitted, table, message):
    with pytest.raises(ValueError, match=message):
        fitted.predict(table)


def test_rows_in_other_units_warn(fitted):
    with pytest.warns(UserWarning, match="'größe/cm' is 1.7 at row 0, far outside"):
        fitted.predict(TABLE.assign(**{"größe/cm": 1.7}))


def test_bad_labels_leave_an_earlier_fit_whole(fitted):
    before = fitted.predict(TABLE)
    for y, message in ((["a"] * 60, "one class"), (["a", "b", np.nan] * 20, "missing label")):
        with pytest.raises(ValueError, match=message):
            fitted.fit(TABLE[["count"]], y)
    np.testing.assert_array_equal(fitted.predict(TABLE), before)


def test_a_short_fit_warns():
    with pytest.warns(bnn.ConvergenceWarning, match="R-hat"):
        small(num_chains=2).fit(TABLE, LABELS)


def test_saving_keeps_everything(fitted, tmp_path):
    bnn.save(fitted, tmp_path / "fit.nc")
    loaded = bnn.load(tmp_path / "fit.nc")
    assert loaded.get_params() == fitted.get_params() and loaded.model_ == fitted.model_
    assert loaded.feature_names_in_.tolist() == list(TABLE)
    np.testing.assert_array_equal(loaded.predict_proba(TABLE), fitted.predict_proba(TABLE))
    np.testing.assert_array_equal(loaded.predict(TABLE), fitted.predict(TABLE))


def test_a_callable_activation_is_refused_at_save_time(tmp_path):
    classifier = small(activation=jnp.sin).set_params(hidden_layer_sizes=2).fit(TABLE, LABELS)
    with pytest.raises(ValueError, match="callable activation"):
        bnn.save(classifier, tmp_path / "fit.nc")
    with pytest.warns(UserWarning, match="callable activation"):
        bnn.save(classifier.idata_, tmp_path / "draws.nc")
    assert [file.name for file in tmp_path.iterdir()] == ["draws.nc"]
