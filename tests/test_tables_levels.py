"""Columns of many levels, declared categories, and exposure."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bnn_ppl.tables import Encoding, Novelty

pytestmark = pytest.mark.filterwarnings("error")
SITES = pd.DataFrame(
    {
        "x": np.random.default_rng(0).normal(size=1800),
        "site": np.arange(1800) % 300,
        "years": np.linspace(0.1, 2, 1800),
    }
)


def fit(table, **options):
    encoding = Encoding.fit(table, True, **options)
    loaded = Encoding.from_json(json.loads(json.dumps(encoding.to_json(), allow_nan=False)))
    assert loaded == encoding
    return loaded


def test_each_of_many_levels_has_a_code_and_the_rest_share_a_spare():
    encoding = fit(SITES, categorical=["Site "], exposure="years")
    assert encoding.feature_names() == encoding.scale_labels() == ["x"]
    assert (encoding.level_columns(), encoding.level_counts) == (["site"], (301,))
    with pytest.warns(UserWarning, match="unseen in training"):
        rows = encoding.batch(SITES[:4].assign(site=[7, 299, 300, None]), True)
    codes = rows.extras["codes"]
    assert codes.dtype == np.int32 and rows.numbers.shape == (1, 4)
    assert [encoding.level_names()[0][k] for k in codes[:, 0]] == ["7", "299", *["(unseen)"] * 2]
    assert_array_equal(rows.extras["exposure"], SITES.years[:4])


def test_common_levels_counts_and_gaps_are_inputs():
    table = pd.DataFrame({"v": ["big"] * 50 + [None] * 9 + [f"s{k // 2}" for k in range(400)]})
    encoding = fit(table)
    assert encoding.feature_names() == ["v=big", "v (count)", "v (missing)"]
    rows = encoding.batch(table, True)
    assert_allclose(rows.x.mean(axis=0), 0, atol=1e-12)
    assert rows.x[table.v.notna(), 1].std() == pytest.approx(1)
    assert encoding.level_names()[0][rows.extras["codes"][50, 0]] == "(missing)"
    assert rows.extras["codes"].max() == encoding.level_counts[0] - 2
    with pytest.warns(UserWarning, match="unseen"):
        assert encoding.transform(pd.DataFrame({"v": ["new"]}), True)[0, 1] == rows.x[-1, 1]


def test_patients_are_kept_and_identifiers_only_if_declared():
    patients = pd.DataFrame({"v": [f"p{k // 2}" for k in range(400)]}).sample(300, random_state=0)
    assert fit(patients).level_counts == (patients.v.nunique() + 1,)
    with pytest.warns(UserWarning, match="identifier.*categorical_features"):
        assert fit(patients.drop_duplicates()).level_counts == ()
    assert fit(patients.drop_duplicates(), categorical="v").level_columns() == ["v"]


@pytest.mark.parametrize("marked", [[1], [-2], "site", {"site"}, np.array([False, True, False])])
def test_ways_to_declare_categories(marked):
    assert fit(SITES, categorical=marked).level_columns() == ["site"]


@pytest.mark.parametrize("marked", [["shop"], [3], [1.5], [True, False], True])
def test_bad_categorical_features(marked):
    with pytest.raises(ValueError, match="categorical_features"):
        fit(SITES, categorical=marked)


@pytest.mark.parametrize(("value", "cause"), [(0, "zero"), (-1, "negative"), (None, "missing")])
def test_an_exposure_must_be_positive(value, cause):
    bad = SITES.assign(years=SITES.years.mask(SITES.index == 5, value))
    message = f"exposure column 'years' is {cause} at row 5.*correct or drop"
    with pytest.raises(ValueError, match=message):
        fit(bad, exposure=2, weights=SITES.index > 0)
    with pytest.raises(ValueError, match=message):
        fit(SITES, exposure=2).batch(bad, True)


def test_a_duration_is_an_exposure():
    table = SITES.assign(years=pd.to_timedelta(SITES.years, "D"))
    ratios = fit(table, exposure="years").batch(table, True).extras["exposure"] / SITES.years
    assert_allclose(ratios, ratios[0])
    with pytest.raises(ValueError, match="exposure 'days' does not name"):
        fit(table, exposure="days")


def test_novelty_sees_codes_and_exposure():
    table = SITES.assign(years=np.exp(SITES.x / 3))
    encoding = fit(table, categorical=["site"], exposure="years")
    novelty = Novelty.fit(encoding, table)
    rows = pd.DataFrame({"x": 0, "site": [1, 300, 1, 1], "years": [1, 1, 50, 1.8]})
    usual, *unusual = novelty.score(encoding, rows, True)
    assert usual < 1 and min(unusual) >= 3
