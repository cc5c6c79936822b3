"""What a likelihood must tell the rest of the package."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import numpyro.distributions as dist
from jax import Array

from bnn_ppl.data.checks import check_targets
from bnn_ppl.models.sites import Site


@dataclass(frozen=True)
class Family(ABC):
    """A likelihood: the network's outputs and its own latent sites in, a distribution out."""

    num_targets: int
    heteroscedastic: bool = False

    # Whether outputs can steer the spread as well as the mean.
    has_spread: ClassVar[bool] = True
    # Whether the priors expect targets of about unit size.
    wants_standardized: ClassVar[bool] = False

    @property
    def num_outputs(self) -> int:
        """The width of the last layer: the means first, then the noise head."""
        return self.num_targets * (2 if self.heteroscedastic else 1)

    @property
    def ignores_shift(self) -> bool:
        """Whether adding one number to all outputs changes nothing, as in a softmax."""
        return False

    @property
    def target_axes(self) -> dict[str, int]:
        """The axes of one row's target."""
        return {"target": self.num_targets} if self.num_targets > 1 else {}

    def sites(self) -> list[Site]:
        """List the family's own latent sites."""
        return []

    def derived(self, latents: dict[str, Array]) -> dict[str, Array]:
        """Compute the deterministic sites that depend on `sites` alone."""
        return {}

    def check(self, y: Any, rows: int) -> Any:
        """Return the targets as an array, or name the first row that this family cannot have."""
        return check_targets(y, rows, self.num_targets)

    def check_fit(self, y: np.ndarray) -> None:
        """Refuse targets that are possible one by one, but cannot be fitted together."""
        constant = np.flatnonzero(np.ptp(y.reshape(len(y), -1), axis=0) == 0)
        if len(y) > 1 and constant.size:
            which = f"Target {constant[0]} of y" if self.num_targets > 1 else "y"
            raise ValueError(
                f"{which} is constant: {y.reshape(len(y), -1)[0, constant[0]]:g} from row 0 to row "
                f"{len(y) - 1}, so its noise would shrink to nothing. Pass a target that varies."
            )

    @abstractmethod
    def distribution(self, outputs: Array, latents: dict[str, Array]) -> dist.Distribution:
        """Give the targets' distribution, by row, for outputs shaped (outputs, rows)."""

    def prediction(self, distribution: dist.Distribution) -> tuple[str, Array]:
        """Name and compute the site that the model records when it is called without targets."""
        return "mean", distribution.mean

    def by_row(self, values: Array) -> Array:
        """Turn (targets, rows) into the shape of `y`."""
        return values[0] if self.num_targets == 1 else values.T

    def joined(self, distribution: dist.Distribution) -> dist.Distribution:
        """Make a row's several targets one observation."""
        return distribution.to_event(len(self.target_axes))
