"""A table's encoding as ONNX. Columns of numbers share their nodes, since each one costs time."""

import math
from typing import Any, NamedTuple

import numpy as np

from bnn_ppl.export.graph import FLOAT, INTEGER, Graph, Value
from bnn_ppl.tables import Encoding
from bnn_ppl.tables.categories import UNSEEN, Categories
from bnn_ppl.tables.exposure import Exposure
from bnn_ppl.tables.levels import ManyLevels
from bnn_ppl.tables.quantities import PERIODS, Quantity
from bnn_ppl.tables.scaling import CLIP
from bnn_ppl.tables.spelling import BLANKS


class Encoded(NamedTuple):
    """What a `Batch` holds."""

    numbers: Value  # single precision, shaped (inputs, rows)
    codes: list[Value]
    exposure: Value | None


class _Term(NamedTuple):
    """Part of an input: ``weight * f(slope * (value - start))``, for the f that `shape` names."""

    shape: str
    start: float = 0.0
    slope: float = 1.0
    weight: float = 1.0


def encode_columns(graph: Graph, encoding: Encoding) -> Encoded:
    """Declare an input for each column that is used, and encode them as `encoding` does."""
    labels, parts, order, codes, exposure = encoding.column_labels(), [], [], [], None
    quantities: dict[int, tuple[Value, Quantity]] = {}
    for k, coder in encoding.coders.items():
        _require_exportable(coder, labels[k])
        column = graph.input(labels[k], is_text=isinstance(coder, Categories))
        if isinstance(coder, Exposure):
            exposure = _positive(column) * coder.amounts(np.ones(1))
        elif isinstance(coder, Quantity):
            quantities[k] = column, coder
        else:
            slots, every = _slots(column, coder), np.r_[: len(coder.shares), -2, -1]
            if coder.suffixes():
                table = graph.constant(np.array(coder.inputs(every), np.float32))
                parts.append(table.op("Gather", slots, axis=1))
                order.append(k)
            if isinstance(coder, ManyLevels):
                codes.append(graph.op("Gather", coder.codes(every).astype(np.int64), slots))
    if quantities:
        parts.append(_quantities(graph, list(quantities.values())).cast(FLOAT))
    if not parts:
        raise ValueError(
            "The fit takes no input from any column, so a graph would have nothing to encode. Use "
            "predict, or fit with a column that varies."
        )
    places = np.concatenate(
        [np.flatnonzero(np.equal(encoding.groups, k)) for k in [*order, *quantities]]
    )
    return Encoded(graph.stack(parts).take(places.argsort()), codes, exposure)


def _require_exportable(coder: Any, label: str) -> None:
    if isinstance(coder, Quantity) and coder.kind == "number" and coder.styles:
        raise ValueError(
            f"X column {label!r} held numbers written as text, which ONNX cannot read. Convert it "
            "with pd.to_numeric, and fit again."
        )
    if isinstance(coder, Categories) and coder.pooled and not coder.rare:
        raise ValueError(
            f"X column {label!r} has rare categories whose names this fit, by an earlier release, "
            "did not keep. Fit again."
        )


def _positive(column: Value) -> Value:
    """Make the runtime fail on an exposure that is not above 0, by an index out of range."""
    index = column.op("Greater", 0.0).op("Not").cast(INTEGER)
    return column * column.graph.op("Gather", np.ones(1), index, name="exposure must be above 0")


def _slots(column: Value, coder: Categories) -> Value:
    """Look up each level, in its usual spellings. Any other text is an unseen level."""
    texts = [*coder.levels, *coder.rare, *sorted(BLANKS), "NA", "N/A", "NaN", "NULL"]
    spelled = (str.lower, str.upper, str.title, str.capitalize, "{}.0".format)
    texts += [spell(text) for text in texts for spell in spelled] * (len(texts) < 1000)
    slots = {text: slot for text in texts if (slot := coder.slot(text)) != UNSEEN}
    return column.op(
        "LabelEncoder",
        domain="ai.onnx.ml",
        keys_strings=list(slots),
        values_int64s=list(slots.values()),
        default_int64=UNSEEN,
    )


def _quantities(graph: Graph, columns: list[tuple[Value, Quantity]]) -> Value:
    """Give the inputs of all columns of numbers, as one weighted sum of simple terms."""
    values = graph.stack([column for column, _ in columns]).reshape(len(columns), -1)
    is_missing = values.op("Equal", values).op("Not")
    values, present = is_missing.op("Where", 0.0, values), is_missing.op("Where", 0.0, 1.0)
    inputs = [(k, terms) for k, (_, coder) in enumerate(columns) for terms in _terms(coder)]
    flat = [(row, k, term) for row, (k, terms) in enumerate(inputs) for term in terms]
    total = None
    for shape in sorted({term.shape for *_, term in flat}):
        rows, sources, terms = zip(*(one for one in flat if one[2].shape == shape), strict=True)
        start, slope, weight = np.array([term[1:] for term in terms]).T
        shaped = _SHAPES[shape]((values.take(sources) - start[:, None]) * slope[:, None])
        # A missing value gives each input its training mean, which is 0.
        shaped = shaped if shape == "always" else shaped * present.take(sources)
        part = (np.equal.outer(range(len(inputs)), rows) * weight) @ shaped
        total = part if total is None else total + part
    assert total is not None
    return total


def _terms(coder: Quantity) -> list[list[_Term]]:
    """List the terms of each input that `Quantity.inputs` gives."""
    scaling, inputs = coder.scaling, []
    if scaling.low < scaling.high:
        first = _Term("line", scaling.centre, 1 / scaling.scale)
        clipped = [first._replace(shape="soft"), _Term("one", weight=-(scaling.clipped_mean or 0))]
        inputs.append([first] if scaling.clipped_mean is None else clipped)
    inputs += [_interpolation(scaling.knots, scaling.scores)] if scaling.knots else []
    for cycle, *means in coder.cycles:
        for start, mean in zip((0.0, -PERIODS[cycle] / 4), means, strict=True):
            wave = _Term("wave", start, 2 * math.pi / PERIODS[cycle])
            inputs.append([wave, _Term("one", weight=-mean)])
    if coder.missing:
        inputs.append([_Term("always", weight=1 - coder.missing), _Term("one", weight=-1.0)])
    if coder.steps:
        knots, shares = np.transpose(coder.steps)
        inputs += [_interpolation(knots, row) for row in np.eye(len(knots)) - shares[:, None]]
    # Release 0.1 gave even a constant column an input.
    return inputs or [[_Term("one", weight=0.0)]]


def _interpolation(knots: Any, heights: Any) -> list[_Term]:
    """Write ``np.interp`` as a sum of ramps."""
    ramps = zip(knots, np.diff(knots), np.diff(heights), strict=False)
    rising = [_Term("ramp", start, 1 / width, rise) for start, width, rise in ramps if rise]
    return [_Term("one", weight=heights[0]), *rising]


def _soft_clip(z: Value) -> Value:
    z = z.clip(-1e6, 1e6)
    return z / ((z / CLIP).op("Pow", 8.0) + 1.0).op("Pow", 0.125)


_SHAPES = {
    "always": lambda z: z * 0.0 + 1.0,
    "one": lambda z: z * 0.0 + 1.0,
    "line": lambda z: z,
    "ramp": lambda z: z.clip(0.0, 1.0),
    "soft": _soft_clip,
    "wave": lambda z: z.op("Sin"),
}
