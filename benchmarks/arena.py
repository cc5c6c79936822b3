"""The default estimators on tables of TabArena, beside the published errors of other methods.

    python benchmarks/arena.py FOLDER [--tables NAME ...] [--plot FILE]

FOLDER holds index.csv, published.csv and a Parquet file a table, whose is_test marks the split.
Each table is fitted in a new process with no cache, so its time includes compiling. Results are
kept in build/benchmarks, and a second run goes on from them.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import print_machine
from records import recorded, serve
from sklearn.metrics import log_loss, roc_auc_score

DEFAULT, TUNED = "CAT (default)", "CAT (tuned + ensemble)"
PEERS = [DEFAULT, TUNED, "REALMLP_GPU (tuned + ensemble)", "TA-TABPFN-3 (default)"]


def error(task: str, y: np.ndarray, prediction: np.ndarray, classes: Any) -> float:
    if task == "regression":
        return float(np.sqrt(np.mean((y - prediction) ** 2)))
    if task == "binary":
        return 1 - roc_auc_score(y == classes[1], prediction[:, 1])
    return log_loss(y, prediction, labels=classes)


def fit_table(path: str, target: str, task: str, max_seconds: float | None) -> dict[str, Any]:
    import bnn_ppl as bnn

    warnings.simplefilter("ignore")
    x = pd.read_parquet(path)
    is_test, y = x.pop("is_test").to_numpy(), x.pop(target).to_numpy()
    kind = bnn.BNNRegressor if task == "regression" else bnn.BNNClassifier
    began = time.perf_counter()
    fit = kind(random_state=0, max_seconds=max_seconds).fit(x[~is_test], y[~is_test])
    seconds, x, y = time.perf_counter() - began, x[is_test], y[is_test]
    method, classes = (
        "predict" if task == "regression" else "predict_proba",
        getattr(fit, "classes_", None),
    )
    each = np.array([getattr(member, method)(x) for member in fit.members_])
    report = fit.convergence_report()
    result = {
        "rows": int((~is_test).sum()),
        # The pool's prediction is this weighted mean, so the rows need not be predicted again.
        "error": error(task, y, np.tensordot(fit.member_weights_, each, 1), classes),
        "equal weights": error(task, y, each.mean(axis=0), classes),
        "members": [error(task, y, own, classes) for own in each],
        "weights": fit.member_weights_.round(2).tolist(),
        "seconds": seconds,
        "verdict": report.outcome,
        "mcse": report.prediction_error,
    }
    if task == "regression":
        lower, upper = fit.predict_interval(x[:2000]).T
        result["coverage"] = float(np.mean((lower <= y[:2000]) & (y[:2000] <= upper)))
    return result


def ratings(errors: pd.Series, published: pd.DataFrame) -> pd.Series:
    """Fit Bradley-Terry strengths to all pairs on all tables; a default random forest is 1000."""
    table = pd.concat([published[errors.index], errors.rename("ours").to_frame().T])
    values = table.to_numpy(float)
    wins = (np.sign(values[None] - values[:, None]) + 1) / 2
    wins = (np.nansum(wins, axis=-1) + 0.01) * (1 - np.eye(len(table)))
    strengths = np.ones(len(table))
    for _ in range(300):
        strengths = wins.sum(1) / ((wins + wins.T) / np.add.outer(strengths, strengths)).sum(1)
    elo = pd.Series(400 * np.log10(strengths), table.index)
    return elo + 1000 - elo["RF (default)"]


def plot(results: dict[str, Any], published: pd.DataFrame, path: Path) -> None:
    from matplotlib import pyplot

    _, ax = pyplot.subplots(figsize=(7, 4.2), layout="constrained")
    for name, (seconds, errors) in results.items():
        elo = ratings(errors, published)
        ax.plot(seconds, elo["ours"], "o", color="#0072B2")
        ax.annotate(name, (seconds, elo["ours"]), (6, -3), textcoords="offset points")
    for name in PEERS:
        ax.axhline(elo[name], color="#555555", lw=0.8, ls=":")
        ax.annotate(name, (0.01, elo[name] + 4), xycoords=("axes fraction", "data"), size="small")
    ax.set(
        xlabel="median seconds a fit, on two cores", ylabel="Elo rating", xlim=(0, 1.6 * seconds)
    )
    pyplot.savefig(path, dpi=110)


if __name__ == "__main__":
    serve(fit_table)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", default=[""], help="the start of each name")
    parser.add_argument("--limits", nargs="+", type=float, default=[], help="other max_seconds")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    print_machine()
    index = pd.read_csv(arguments.folder / "index.csv", index_col="table")
    index = index[index.index.str.startswith(tuple(arguments.tables))]
    published, points = pd.read_csv(arguments.folder / "published.csv", index_col="method"), {}
    for limit in [*arguments.limits, None]:
        found = {}
        for name, (target, task) in index[["target", "task"]].iterrows():
            path = str(arguments.folder / f"{name}.parquet")
            own = found[name] = recorded(__file__, path, target, task, limit)
            peer = published.loc[DEFAULT, name]
            print(
                f"{name[:24]:24} error {own['error']:<9.4g} CatBoost {peer:<9.4g} ratio "
                f"{own['error'] / peer:.3f} {own['seconds']:4.0f} s  {own['verdict']} "
                f"({own['mcse']:.3f})  members {np.round(np.divide(own['members'], peer), 3)} "
                f"weights {own['weights']}  coverage {own.get('coverage', '-')}",
                flush=True,
            )
        table = pd.DataFrame(found).T
        label = f"max_seconds={limit:g}" if limit else "the defaults"
        points[label] = table["seconds"].median(), table["error"]
    print(f"Median of up to 7,500 rows: {table['seconds'][table['rows'] <= 7500].median():.0f} s")
    print(f"90% intervals cover {table.get('coverage', pd.Series([np.nan])).mean():.1%}")
    print(f"With equal weights: {ratings(table['equal weights'], published)['ours']:.0f}")
    first = ratings(table["members"].str[0], published)["ours"]
    print(f"The first member alone: {first:.0f}")
    elo = ratings(table["error"], published)
    print(elo[["ours", *PEERS]].round().to_string())
    print("Above ours:", ", ".join(elo.index[elo > elo["ours"]]))
    if arguments.plot:
        plot(points, published, arguments.plot)
