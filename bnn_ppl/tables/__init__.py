"""From a user's table and targets to the arrays that a network takes. See docs/tables.md."""

from bnn_ppl.tables.encoding import Encoding
from bnn_ppl.tables.frames import as_table, empty_rows, has_names, warn_if_misaligned
from bnn_ppl.tables.novelty import Novelty
from bnn_ppl.tables.saved_labels import labels_from_json, labels_to_json
from bnn_ppl.tables.targets import encode_labels, match_labels, read_targets

__all__ = [
    "Encoding",
    "Novelty",
    "as_table",
    "empty_rows",
    "encode_labels",
    "has_names",
    "labels_from_json",
    "labels_to_json",
    "match_labels",
    "read_targets",
    "warn_if_misaligned",
]
