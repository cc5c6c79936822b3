"""The estimators behind the files in tests/reference/releases.

Run with a release on the path, this writes that release's files to the folder that is named.
"""

import gzip
import pickle
import struct
import sys
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd

import bnn_ppl as bnn

GENERATION = f"arviz{az.__version__[0]}"
_ROW = np.arange(160)
_NOISE = np.sin(_ROW**2)
TABLE = pd.DataFrame(
    {
        "size": np.cos(_ROW),
        "income": np.exp(3 * np.sin(_ROW * 0.37)),
        "colour": np.array(["red", "green", "blue"])[_ROW % 3],
    }
)
SHOPS = TABLE[["size", "income"]].assign(shop=[f"shop {k % 40}" for k in _ROW])
LABELS = np.array(["no", "maybe", "yes"])[np.digitize(TABLE["size"] + _NOISE / 2, [-0.4, 0.4])]
PRICES = 100 * np.exp(2 * TABLE["size"] + _NOISE).to_numpy()
COUNTS = np.round(np.exp(1 + TABLE["size"] + _NOISE / 2)).to_numpy()
# By name: the class, its arguments, the table and the target.
FITS = {
    "classifier": ("BNNClassifier", {}, TABLE, LABELS),
    "regressor": ("BNNRegressor", {}, SHOPS, PRICES),
    "poisson": ("BNNRegressor", {"likelihood": "poisson"}, TABLE, COUNTS),
}
XOR = bnn.datasets.load("noisy_xor")
STORED_DRAWS = 3  # of 8, in a cut checkpoint


def fit(name, **options):
    kind, arguments, table, target = FITS[name]
    lengths = {"num_warmup": 10, "num_samples": 8, "num_chains": 1}
    options = {"sampler": "sequential_hmc", "random_state": 0} | lengths | arguments | options
    return getattr(bnn, kind)(2, **options).fit(table, target)


def answers(estimator, name):
    rows = FITS[name][2][:12]
    if name == "classifier":
        return estimator.predict_proba(rows)
    mean, std = estimator.predict(rows, return_std=True)
    return np.column_stack([mean, std, estimator.predict_interval(rows)])


def kernels():
    model = bnn.MLP([2, 2, 1], "tanh", 1.0, fan_in=True)
    made = [
        bnn.RandomWalkMetropolis(model, 0.1),
        bnn.PowerPosterior(model, [0.5, 1.0], 0.3),
        bnn.ParallelTempering(model, num_rungs=3),
    ]
    return made + ([bnn.SequentialHMC(model)] if hasattr(bnn, "SequentialHMC") else [])


def _cut(path):
    """End a checkpoint within its last record."""
    content, start = path.read_bytes(), len(b"bnn_ppl checkpoint\n")
    while (end := start + 12 + struct.unpack_from("<Q", content, start)[0]) < len(content):
        start = end
    path.write_bytes(content[: start + 40])


def _write(folder):
    if bnn.__version__ == "0.1.0":
        fitted = {"classifier": fit("classifier", sampler="metropolis")}
    else:
        from bnn_ppl.sampling import runner, segment

        runner._LOCAL_SECONDS, segment._GROWTH, segment._BLOCK_SECONDS = 0, 3, 1e9
        paths = {name: folder / f"{name}-{GENERATION}.ckpt" for name in FITS}
        fitted = {name: fit(name, checkpoint=path) for name, path in paths.items()}
        for name, path in paths.items():
            _cut(path)
            fitted[name].set_params(checkpoint=None)
        fitted["regressor-compact"] = fitted["regressor"].compact(4)
    known = {name: answers(one, name.split("-")[0]) for name, one in fitted.items()}
    for name, one in fitted.items():
        known[f"{name}/W1"] = one.idata_.posterior["W1"].values
        if GENERATION == "arviz0":
            bnn.save(one, folder / f"{name}.nc")
    np.savez(folder / f"answers-{GENERATION}.npz", **known)
    others = {
        "unfitted": bnn.BNNClassifier(3, activation="tanh"),
        "kernels": kernels(),
        "data": XOR,
        "report": fitted["classifier"].convergence_report(),
    }
    content = gzip.compress(pickle.dumps(fitted | others), mtime=0)
    (folder / f"pickles-{GENERATION}.pkl.gz").write_bytes(content)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bnn.ConvergenceWarning)
    _write(Path(sys.argv[1]))
