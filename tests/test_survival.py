import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone

import bnn_ppl as bnn
from bnn_ppl.estimator.concordance import concordance
from bnn_ppl.tables.outcomes import read_outcomes

pytestmark = [
    pytest.mark.filterwarnings("ignore::bnn_ppl.ConvergenceWarning"),
    pytest.mark.usefixtures("no_search"),
]

RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.normal(size=600), "arm": RNG.choice(["$a$", "b"], 600)})
RISK = np.exp(0.7 * X["age"] - 0.5 * (X["arm"] == "b"))


def censored(times):
    """Follow rows for a random time, and round, so that there are ties and zeros."""
    followed = RNG.uniform(0, 300, len(times))
    return pd.DataFrame({"time": np.minimum(times, followed).round(), "event": times <= followed})


Y = censored(100 * (RNG.exponential(size=600) / RISK) ** (1 / 1.5))
Y.loc[Y["time"].idxmin(), "time"] = 0


@pytest.fixture(scope="module")
def cox():
    return bnn.BNNSurvival((), hierarchical=False, sampler="sequential_hmc", random_state=0).fit(
        X, Y
    )


def test_without_a_hidden_layer_it_is_coxs_model(cox):
    from statsmodels.duration.hazard_regression import PHReg

    known = PHReg(
        Y["time"], np.column_stack([X["age"], X["arm"] == "b"]), Y["event"], ties="efron"
    ).fit()
    rows = pd.DataFrame({"age": [0, 1, 0], "arm": ["$a$", "$a$", "b"]})
    logs = np.log(-np.log(cox.predict_survival(rows, [30, 90])))
    for at_one_time in logs.T:
        assert (abs(at_one_time[1:] - at_one_time[0] - known.params) < 0.35 * known.bse).all()
    assert not cox.convergence_report().misfits


def test_curves_bands_and_the_mean_are_one_distribution(cox, tmp_path):
    assert cox.horizon_ == Y["time"][Y["event"]].max() and (Y["time"] == 0).any()
    times = np.linspace(0, cox.horizon_, 400)
    curves, lower, upper = cox.predict_survival(X[:20], times, prob=0.9)
    assert curves.shape == (20, 400) and (curves[:, 0] == 1).all() and (np.diff(curves) <= 0).all()
    assert (lower <= upper).all() and (upper - lower)[:, 100].min() > 0.01
    np.testing.assert_allclose(np.trapezoid(curves, times), cox.predict(X[:20]), 1e-3)
    np.testing.assert_allclose(cox.predict_survival(X[:20], times, average=True)[0], curves.mean(0))
    truth = np.exp(-np.outer(RISK[:20], (times / 100) ** 1.5))
    assert abs(curves - truth).mean() < 0.03
    assert cox.predict_survival(X[:1], cox.predict_quantiles(X[:1], 0.3)) == pytest.approx(
        0.7, 1e-3
    )
    lost = pd.DataFrame({"time": [times[100]], "event": [0]})
    density, kinds = cox.log_predictive_density(X[:1], lost, return_kind=True)
    assert np.exp(density) == pytest.approx(curves[0, 100], 1e-4) and kinds == "probability"
    with pytest.warns(UserWarning, match="past the last event"):
        cox.predict_survival(X[:1], 1e4)

    bnn.save(cox.compact(), tmp_path / "fit.nc")
    loaded = bnn.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(loaded.predict_survival(X[:20], times), curves, atol=0.01)
    assert loaded.feature_relevance().index[0] == "age" and loaded.score(X, Y) > 0.65
    assert np.diff(loaded.effect(X, "arm")["mean"]) > 0 and clone(loaded).hidden_layer_sizes == ()


def test_the_plot_follows_kaplan_meier(cox):
    ax = bnn.plots.survival(cox, X, Y, by="arm", ax=Figure().subplots())
    (times, model), steps = ax.lines[0].get_data(), ax.lines[1].get_data()
    assert abs(model - np.interp(times, *steps)).max() < 0.08
    assert ax.get_legend().get_texts()[0].get_text() == r"arm = \$a\$"


@pytest.mark.slow
@pytest.mark.long
def test_hazards_may_cross():
    shape = np.where(X["arm"] == "b", 3.0, 0.6)
    y = censored(100 * RNG.exponential(size=600) ** (1 / shape))
    fitted = bnn.BNNSurvival(pool=False, random_state=0).fit(X, y)
    rows, times = pd.DataFrame({"age": 0.0, "arm": ["$a$", "b"]}), np.array([40, 150])
    truth = np.exp(-((times / 100) ** np.array([[0.6], [3.0]])))
    np.testing.assert_allclose(fitted.predict_survival(rows, times), truth, atol=0.08)


def test_the_concordance_counts_every_pair():
    times, events, predicted, weights = RNG.integers([6, 2, 5, 4], size=(70, 4)).T
    is_later = (times[:, None] < times) | ((times[:, None] == times) & (events == 0))
    pairs = is_later * np.outer(events * weights, weights)
    right = (np.sign(predicted - predicted[:, None]) + 1) / 2
    expected = (pairs * right).sum() / pairs.sum()
    assert concordance(times, events, predicted, weights) == pytest.approx(expected)


def test_every_form_of_y_reads_alike():
    for y in (
        Y[["event", "time"]].assign(note="x").rename(columns=str.upper),
        Y.to_numpy(float),
        Y.to_numpy().tolist(),
        Y[["event", "time"]].set_axis(["Status", "Days"], axis=1).to_records(index=False),
        Y.assign(
            time=pd.to_timedelta(Y["time"], unit="D"), event=np.where(Y["event"], "Yes", "no")
        ),
    ):
        np.testing.assert_array_equal(read_outcomes(y), Y.to_numpy(float).T)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y.assign(time=Y["time"].mask(Y.index == 4, -2)), "time -2 at row 4"),
        (Y.assign(time=Y["time"].mask(Y.index == 4)), "missing value.*row 4"),
        (Y.assign(event=np.arange(600) % 3), "event 2 at row 2.*two values"),
        (Y.assign(event=np.where(Y.index == 5, np.nan, 1)), "event nan at row 5"),
        (Y.assign(event=0), "no event"),
        (Y["time"], "'time' and 'event'"),
    ],
)
def test_bad_outcomes_are_named(y, message, no_compiling):
    with pytest.raises(ValueError, match=message):
        bnn.BNNSurvival().fit(X, y)
