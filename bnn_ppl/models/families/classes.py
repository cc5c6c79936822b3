"""NumPyro's Bernoulli and Categorical, with log densities that fuse with the forward pass."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from bnn_ppl.data.batch import Array, Batch
from bnn_ppl.data.checks import check_labels
from bnn_ppl.models.families.base import Family, Head, Heads
from bnn_ppl.models.families.sites import Sites

# With more classes than this, a reduction beats an unrolled loop.
_FEW_CLASSES = 12


class Classes(Family):
    """Bernoulli labels for one output, and Categorical labels for several."""

    has_spread = False

    @property
    def heads(self) -> list[Head]:
        """The logits, which count as one head with a target for each class."""
        return [Head("logits")]

    @property
    def ignores_shift(self) -> bool:
        """Whether the outputs go through a softmax."""
        return self.num_targets > 1

    @property
    def target_axes(self) -> dict[str, int]:
        """No axes: a row has one label, however many outputs there are."""
        return {}

    def check(self, y: Any, rows: int) -> Any:
        """Return one label in 0..K-1 per row."""
        return check_labels(y, rows, max(2, self.num_targets))

    def check_fit(self, rows: Batch) -> None:
        """Accept any labels: even a single class has a proper posterior."""

    def distribution(self, heads: Heads, latents: Sites, rows: Batch) -> dist.Distribution:
        """Give the labels' distribution."""
        kind = _Bernoulli if self.num_targets == 1 else _Categorical
        return kind(heads["logits"], validate_args=False)

    def prediction(self, distribution: dist.Distribution) -> tuple[str, Array]:
        """Give the class probabilities."""
        return "probs", class_probabilities(distribution)


def class_probabilities(distribution: dist.Distribution) -> Array:
    """Give a Bernoulli's or a Categorical's probabilities, with the classes on a last axis."""
    if isinstance(distribution, dist.BernoulliLogits):
        return jax.nn.sigmoid(jnp.stack([-distribution.logits, distribution.logits], axis=-1))
    if isinstance(distribution, dist.BernoulliProbs):
        return jnp.stack([1 - distribution.probs, distribution.probs], axis=-1)
    if isinstance(distribution, dist.CategoricalLogits):
        _, scaled, total = _softmax_parts(jnp.moveaxis(distribution.logits, -1, 0))
        return jnp.moveaxis(scaled / total[None], 0, -1)
    return distribution.probs


class _Bernoulli(dist.BernoulliLogits):
    def log_prob(self, value: Any) -> Array:
        logits, labels = jnp.broadcast_arrays(self.logits, value)
        return _within_support(_bernoulli(logits, labels), labels, 2)


class _Categorical(dist.CategoricalLogits):
    def log_prob(self, value: Any) -> Array:
        shape = jnp.broadcast_shapes(jnp.shape(value), self.batch_shape)
        classes = jnp.shape(self.logits)[-1]
        logits = jnp.moveaxis(jnp.broadcast_to(self.logits, (*shape, classes)), -1, 0)
        labels = jnp.broadcast_to(value, shape)
        return _within_support(_categorical(logits, labels), labels, classes)


def _within_support(log_prob: Array, labels: Array, classes: int) -> Array:
    # Traced labels cannot be checked beforehand; a wrong one must not pass for a class.
    valid = (labels >= 0) & (labels < classes) & (labels == jnp.round(labels))
    return log_prob + jnp.where(valid, 0.0, -jnp.inf)


@jax.custom_jvp
def _bernoulli(logits: Array, labels: Array) -> Array:
    margin = jnp.where(labels == 1, logits, -logits)
    return jnp.minimum(margin, 0.0) - jnp.log(1.0 + jnp.exp(-jnp.abs(logits)))


@_bernoulli.defjvp
def _bernoulli_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    logits, labels = primals
    residual = (labels == 1) - jax.nn.sigmoid(logits)
    return _bernoulli(logits, labels), residual * tangents[0]


@jax.custom_jvp
def _categorical(logits: Array, labels: Array) -> Array:
    largest, _, total = _softmax_parts(logits)
    chosen = _over_classes(jnp.add, jnp.where(_one_hot(labels, len(logits)), logits, 0.0))
    return chosen - largest - jnp.log(total)


@_categorical.defjvp
def _categorical_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    logits, labels = primals
    _, scaled, total = _softmax_parts(logits)
    residual = _one_hot(labels, len(logits)) - scaled / total[None]
    return _categorical(logits, labels), (residual * tangents[0]).sum(0)


def _softmax_parts(logits: Array) -> tuple[Array, Array, Array]:
    largest = _over_classes(jnp.maximum, logits)
    scaled = jnp.exp(logits - largest[None])
    return largest, scaled, _over_classes(jnp.add, scaled)


def _one_hot(labels: Array, classes: int) -> Array:
    return jax.nn.one_hot(labels.astype(int), classes, dtype=bool, axis=0)


def _over_classes(operation: Any, values: Array) -> Array:
    if len(values) <= _FEW_CLASSES:
        return reduce(operation, [values[k] for k in range(len(values))])
    return operation.reduce(values, axis=0)
