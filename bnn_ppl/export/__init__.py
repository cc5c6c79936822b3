"""A fitted estimator as one ONNX graph. Only this package imports onnx."""

from pathlib import Path
from typing import Any

try:
    import onnx  # noqa: F401
except ImportError as error:
    raise ImportError("to_onnx needs the onnx package. Install it: pip install onnx") from error

from bnn_ppl.export.columns import encode_columns
from bnn_ppl.export.graph import Graph
from bnn_ppl.export.scoring import Scorer, add_outputs
from bnn_ppl.runtime.process import replacing
from bnn_ppl.tables import Encoding

__all__ = ["Scorer", "write_onnx"]


def write_onnx(path: Any, encoding: Encoding, scorer: Scorer, metadata: dict[str, str]) -> None:
    """Write the graph from a table's columns to the pooled prediction."""
    graph = Graph()
    add_outputs(graph, encode_columns(graph, encoding), scorer)
    content = graph.model(metadata).SerializeToString()
    with replacing(Path(path)) as temporary:
        temporary.write_bytes(content)
