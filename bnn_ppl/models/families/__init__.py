"""The likelihoods of an MLP, by the name that ``likelihood=`` takes."""

from collections.abc import Callable
from typing import Any

from bnn_ppl.models.families.base import Family
from bnn_ppl.models.families.beta import Beta
from bnn_ppl.models.families.classes import Classes
from bnn_ppl.models.families.composed import Inflated, Mixture
from bnn_ppl.models.families.counts import NegativeBinomial, Poisson
from bnn_ppl.models.families.gamma import Gamma
from bnn_ppl.models.families.ordinal import Ordinal
from bnn_ppl.models.families.real import Normal, StudentT
from bnn_ppl.models.families.rounded import RoundedNormal
from bnn_ppl.models.families.survival import Survival

# Makes a family from the fields of `Family` and from its own options.
Maker = Callable[..., Family]


def _mixture(base: Maker) -> Maker:
    return lambda *fields, **options: Mixture(base(*fields, **options))


def _inflated(base: Maker, *atoms: Any) -> Maker:
    return lambda *fields, **options: Inflated(base(*fields, **options), atoms)


_SIMPLE: dict[str, Maker] = {
    "normal": Normal,
    "student_t": StudentT,
    "rounded_normal": RoundedNormal,
    "gamma": Gamma,
    "beta": Beta,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "ordinal": Ordinal,
    "survival": Survival,
}
_MIXED = ("normal", "rounded_normal", "gamma", "beta", "negative_binomial")
_WITH_MIXTURES = _SIMPLE | {f"{name}_mixture": _mixture(_SIMPLE[name]) for name in _MIXED}
_WITH_ZEROS = ("normal_mixture", "gamma", "gamma_mixture", "poisson", "negative_binomial")

FAMILIES: dict[str | None, Maker] = {
    None: Classes,
    **_WITH_MIXTURES,  # type: ignore[dict-item]
    **{f"zero_inflated_{name}": _inflated(_WITH_MIXTURES[name], 0.0) for name in _WITH_ZEROS},
    **{
        f"inflated_{name}": _inflated(_WITH_MIXTURES[name], 0.0, 1.0)
        for name in ("beta", "beta_mixture")
    },
}
