"""The likelihoods of an MLP, by the name that ``likelihood=`` takes."""

from collections.abc import Callable

from bnn_ppl.models.families.base import Family
from bnn_ppl.models.families.classes import Classes
from bnn_ppl.models.families.counts import NegativeBinomial, Poisson
from bnn_ppl.models.families.real import Normal, StudentT

FAMILIES: dict[str | None, Callable[..., Family]] = {
    None: Classes,
    "normal": Normal,
    "student_t": StudentT,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
}
