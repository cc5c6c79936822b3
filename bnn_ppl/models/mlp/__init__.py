"""The `MLP`: its network, priors and exact moves, and its quick paths."""

# Released pickles name the class by this path.
from bnn_ppl.models.mlp.model import MLP

__all__ = ["MLP"]
