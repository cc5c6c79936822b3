"""The novelty score."""

import json

import numpy as np
import pandas as pd
import pytest

from bnn_ppl.tables import Encoding, Novelty

pytestmark = pytest.mark.filterwarnings("error")


def people(rows, seed):
    rng = np.random.default_rng(seed)
    height, job = rng.normal(size=rows), rng.choice(["cook", "pilot", "none"], rows)
    columns = {
        "height": 170 + 10 * height,
        "weight": 70 + 10 * height + 3 * rng.normal(size=rows),
        "income": rng.lognormal(5, 0.8, rows),
        "job": job,
        "flies": job == "pilot",
    }
    return pd.DataFrame(columns | {f"noise{k}": rng.normal(size=rows) for k in range(8)})


def scorer(table, weights=None):
    encoding = Encoding.fit(table, True, weights)
    text = json.dumps(Novelty.fit(encoding, table, weights).to_json(), allow_nan=False)
    assert len(text) < 100_000
    return lambda rows: Novelty.from_json(json.loads(text)).score(encoding, rows, True)


@pytest.fixture(scope="module")
def score():
    return scorer(people(2000, 0))


NEW = people(2000, 1)


def test_the_score_is_a_rarity(score):
    assert np.mean(score(NEW) > 1) == pytest.approx(0.1, abs=0.03)
    assert np.mean(score(NEW) > 2) == pytest.approx(0.015, abs=0.012)


@pytest.mark.parametrize(
    "change",
    [
        {"income": -500},
        {"income": 1e200},
        {"job": "diver"},
        {"height": np.nan},
        {"height": 180, "weight": 60},
        {"job": "cook", "flies": True},
    ],
    ids=str,
)
def test_unusual_rows_stand_out(score, change):
    assert np.mean(score(NEW.assign(**change)) > np.quantile(score(NEW), 0.95)) > 0.98


def test_a_change_in_a_constant_or_empty_column_stands_out():
    usual = {"country": "US", "rate": 0.1, "day": pd.Timestamp("2024-01-01"), "note": None}
    score, rows = scorer(people(300, 0).assign(**usual)), NEW[:20].assign(**usual)
    np.testing.assert_array_equal(score(rows.astype({"rate": "float32"})), score(NEW[:20]))
    for change in ({"country": "FR"}, {"rate": 0.11}, {"day": "2024-01-02"}, {"note": "late"}):
        assert score(rows.assign(**change)).min() >= 3 > np.median(score(rows))


def test_the_hole_in_a_ring_stands_out():
    rng = np.random.default_rng(0)
    points = np.exp(2j * np.pi * rng.random(1000)) * rng.normal(1, 0.05, 1000)
    score = scorer(pd.DataFrame({"x": points.real, "y": points.imag}))
    assert score(pd.DataFrame({"x": [0.0], "y": [0.0]})) > 3


def test_weights_are_repeats():
    table, weights = people(300, 0), np.arange(300) % 3
    repeated = table.loc[table.index.repeat(weights)[::-1]]
    np.testing.assert_allclose(scorer(table, weights)(NEW), scorer(repeated)(NEW))


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (400, 70), (400, 500)])
def test_any_shape_is_small_and_finite(shape):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=shape))
    assert np.isfinite(scorer(table)(table)).all()
