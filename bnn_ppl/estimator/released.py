"""Reading the estimators that earlier releases pickled."""

import inspect
import sys
from importlib import import_module
from typing import Any

from bnn_ppl import tables
from bnn_ppl.estimator.pool import Member, Pool

# What release 0.1 did, before these were parameters.
FIRST_RELEASE = {"relevance": False, "until": "converged"}
# What only the report page needs, and earlier releases did not keep.
FOR_THE_PAGE = ("table_warnings", "num_rows", "curves_kept", "target_label")
# A pickle names each class by its module. These have moved out of bnn_ppl.estimator since.
_MOVED = {
    "table": __name__,
    "tables": "bnn_ppl.tables",
    "target_scale": "bnn_ppl.models.families.scale",
    **{
        f"tables.{name}": f"bnn_ppl.tables.{name}"
        for name in "categories cloud encoding novelty quantities released scaling".split()
    },
}
for _old, _new in _MOVED.items():
    sys.modules[f"bnn_ppl.estimator.{_old}"] = import_module(_new)


class Encoding:
    """Stands in for release 0.1's encoding, whose attributes are those that its files hold."""


def upgraded(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """Turn the attributes of an estimator that any release pickled into today's."""
    parameters = inspect.signature(cls).parameters
    defaults: dict[str, Any] = {
        name: FIRST_RELEASE.get(name, p.default) for name, p in parameters.items()
    }
    state = defaults | state
    if isinstance(state.get("_encoding"), Encoding):
        encoding = tables.Encoding.from_json(vars(state["_encoding"]))
        state.update(_encoding=encoding, _novelty=None, _effects=None)
    if "likelihood" in state and "model_" in state:
        state.setdefault("likelihood_", state["model_"].likelihood)
    if "idata_" in state:
        state = {f"_{name}": None for name in FOR_THE_PAGE} | state
        state.pop("_prepared", None)
        state["_pool"] = Pool((Member(state.pop("model_"), state.pop("idata_")),))
    return state
