"""The six figures, composed from `bnn_ppl.plots`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import bnn_ppl as bnn
from bnn_ppl import plots
from bnn_ppl.data.spacing import evenly_spaced
from bnn_ppl.paper import settings
from bnn_ppl.paper.experiments import Result, make_model
from bnn_ppl.paper.settings import Row, Size
from bnn_ppl.plots.style import BELOW, legend

Results = Mapping[tuple[str, str], Result]

CAPTIONS = {
    1: "Traces. On noisy XOR, the two chains whose means lie furthest apart; elsewhere, the "
    "chains in which the parameter varies most.",
    2: "Noisy XOR; SGD solutions; and one parameter under SGD, under the first MH chain, and "
    "under MH on the four exact XOR points.",
    3: "Test accuracy of each chain, and of as many sets of prior draws. The samplers "
    "are shown again underneath, on a scale of their own.",
    4: "Predictive probability of class 1 on noisy XOR: the truth, the two HMC chains that "
    "disagree most, and the first PP chain.",
    5: "The noisy XOR test rows, and the first MH chain's probability of their true class. The "
    "most and the least confident right predictions of class 1 are marked.",
    6: "The same for hawks, with two red-tailed hawks (RT) marked. CH is Cooper's hawk and SS the "
    "sharp-shinned hawk.",
}

_HAWKS_SHOWN = 100


def draw_all(
    rows: Mapping[Row, Result], ensemble: Result | None, size: Size
) -> Iterator[tuple[int, Figure]]:
    """Yield every figure that the results allow, with its number."""
    results = {(row.dataset, row.sampler): result for row, result in rows.items()}
    if traced := {row: result for row, result in rows.items() if row.traced}:
        yield 1, _traces(traced, size)
    if ensemble:
        yield 2, _ensemble(ensemble, results.get(("noisy_xor", "MH")))
    yield 3, _accuracies(results)
    if results.keys() & {("noisy_xor", "HMC"), ("noisy_xor", "PP")}:
        yield 4, _heatmaps(results)
    for number, dataset in ((5, "noisy_xor"), (6, "hawks")):
        if result := results.get((dataset, "MH")):
            yield number, _uncertainty(dataset, result)


def _panels(count: int, columns: int, width: float = 5.2) -> tuple[Figure, list[Any]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(width * columns, 4 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, k + 1) for k in range(count)]


def _traces(rows: Mapping[Row, Result], size: Size) -> Figure:
    figure, axes = _panels(len(rows), 2, width=6)
    for ax, (row, result) in zip(axes, rows.items(), strict=True):
        kept = result["traces"][:, size.burn_in :]
        chains = np.argsort(-kept.var(axis=1))[: 2 if row.sampler == "MH" else 1]
        if row.dataset == "noisy_xor":
            chains = np.argsort(kept.mean(axis=1))[[0, -1]]
        plots.trace(
            result["traces"][..., None], 1, chains=chains.tolist(), burn_in=size.burn_in, ax=ax
        )
        ax.set(title=f"{row.dataset}, {row.sampler}", ylabel=rf"$\theta_{{{row.traced}}}$")
        for line in legend(ax, [], **BELOW).get_lines():
            line.set_linewidth(1.5)
    return figure


def _ensemble(ensemble: Result, metropolis: Result | None) -> Figure:
    data = bnn.datasets.load("noisy_xor")
    figure, (left, middle, right) = _panels(3, 3)
    labels = [f"train, y = {y}" for y in data.y_train] + [f"test, y = {y}" for y in data.y_test]
    plots.points(np.concatenate([data.x_train, data.x_test]), labels, ax=left)
    plots.parallel_coordinates(ensemble["members"], num_lines=100, ax=middle)
    draws = {"MH, exact XOR": ensemble["exact_xor_chain"]}
    draws |= {"MH, noisy XOR": metropolis["first_chain"]} if metropolis else {}
    draws |= {"SGD ensemble": ensemble["members"]}
    parameter, variance = settings.HISTOGRAM_PARAMETER, settings.PRIOR_VARIANCE
    plots.histograms(draws, parameter, prior_variance=variance, ax=right)
    legend(right, [], **BELOW | {"ncols": 2})
    titles = ("(a) noisy XOR", "(b) SGD solutions", "(c) marginal distributions")
    for ax, title in zip((left, middle, right), titles, strict=True):
        ax.set_title(title)
    return figure


def _accuracies(results: Results) -> Figure:
    datasets = list(dict.fromkeys(dataset for dataset, _ in results))
    figure, axes = _panels(2 * len(datasets), len(datasets), width=3.4)
    for name, whole, close in zip(datasets, axes, axes[len(datasets) :], strict=False):
        own = {sampler: result for (dataset, sampler), result in results.items() if dataset == name}
        boxes = {sampler: result["accuracy"] for sampler, result in own.items()}
        # Beside the prior's wide range, samplers that differ by a point or two look alike.
        plots.accuracy_boxplot(boxes, ax=close).set_title(f"{name}, samplers only")
        values = np.concatenate(list(boxes.values()))
        span = max(np.ptp(values), 1)  # at least one point, should all chains agree
        close.set_ylim(values.max() - 1.05 * span, values.max() + 0.05 * span)
        boxes["prior"] = next(iter(own.values()))["prior_accuracy"]
        plots.accuracy_boxplot(boxes, ax=whole).set(title=name, ylim=(-2, 102))
    return figure


def _heatmaps(results: Results) -> Figure:
    data, model = bnn.datasets.load("noisy_xor"), make_model(settings.PROBLEMS["noisy_xor"])
    shown: dict[str, Any] = {}
    if hmc := results.get(("noisy_xor", "HMC")):
        chains = [model.unflatten(chain) for chain in hmc["tail"]]
        probs = np.array([bnn.predict_proba(model, chain, data.x_test) for chain in chains])
        distance = np.abs(probs[:, None] - probs).mean(axis=(2, 3))
        pair = np.unravel_index(distance.argmax(), distance.shape)
        shown |= {f"HMC, chain {k}": chains[k] for k in pair}
    if population := results.get(("noisy_xor", "PP")):
        shown["PP, chain 0"] = model.unflatten(population["tail"][0])
    figure, (first, *axes) = _panels(1 + len(shown), 2)
    plots.heatmap(lambda x: (x[:, 0] > 0.5) ^ (x[:, 1] > 0.5), ax=first).set_title("truth")
    for ax, (title, draws) in zip(axes, shown.items(), strict=True):
        plots.heatmap(model, draws, ax=ax).set_title(title)
    return figure


def _uncertainty(dataset: str, result: Result) -> Figure:
    data, model = bnn.datasets.load(dataset), make_model(settings.PROBLEMS[dataset])
    y, names = data.y_test, np.array(data.class_names)
    probs = bnn.predict_proba(model, model.unflatten(result["tail"][0]), data.x_test)
    candidates = np.flatnonzero((y == 1) & (probs.argmax(axis=1) == 1))
    ends: Any = candidates[np.argsort(probs[candidates, 1])[[-1, 0]]] if candidates.size else []
    marked = {
        f"{word} ({probs[row, 1]:.3f})": int(row)
        for word, row in zip(("confident", "uncertain"), ends, strict=False)
    }
    figure, (left, right) = _panels(2, 2, width=6)
    rows = np.arange(len(y))
    if dataset == "hawks":
        columns = [data.feature_names.index(name) for name in ("Tail", "Weight")]
        x = bnn.datasets.load(dataset, standardize=False).x_test[:, columns]
        plots.points(x, names[y], feature_names=("tail (mm)", "weight (g)"), marked=marked, ax=left)
        others = np.setdiff1d(rows, ends)
        others = others[np.argsort(probs[others, y[others]])]
        spaced = evenly_spaced(len(others), _HAWKS_SHOWN - len(ends))
        rows = np.union1d(others[spaced], ends).astype(int)
    else:
        plots.points(data.x_test, [f"y = {label}" for label in y], marked=marked, ax=left)
    within = {label: int(np.searchsorted(rows, row)) for label, row in marked.items()}
    plots.true_class_probabilities(
        probs[rows], y[rows], class_names=data.class_names, marked=within, ax=right
    )
    left.set_title("(a) test rows")
    right.set_title(f"(b) predictions for {len(rows)} of them")
    return figure
