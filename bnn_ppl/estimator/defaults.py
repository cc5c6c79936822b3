"""What "auto" means: the network, the sampler and the effort for a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpyro.infer import NUTS
from numpyro.infer.mcmc import MCMCKernel

from bnn_ppl.kernels.base import Pace
from bnn_ppl.kernels.hmc import SequentialHMC
from bnn_ppl.kernels.metropolis import RandomWalkMetropolis
from bnn_ppl.kernels.tempering import ParallelTempering
from bnn_ppl.models.generic.problem import Problem
from bnn_ppl.models.mlp.fused.gradient import covers_family
from bnn_ppl.models.mlp.model import MLP
from bnn_ppl.runtime.checks import number_between, one_of, whole_number
from bnn_ppl.sampling.checkpoint.log import stored_kernel, stored_release
from bnn_ppl.sampling.plan import Plan, make_plan
from bnn_ppl.tables import Encoding

# The samplers that suit only small networks keep a small one.
_SMALL_KERNELS: dict[str, Any] = {
    "tempering": ParallelTempering,
    "nuts": lambda model: NUTS(model, target_accept_prob=0.9, max_tree_depth=7),
    "metropolis": RandomWalkMetropolis,
}
_RUN_SETTINGS = (
    "num_warmup num_samples max_samples num_chains thinning log_likelihood progress_bar "
    "max_seconds checkpoint"
).split()
SAMPLERS = ("auto", "sequential_hmc", *_SMALL_KERNELS)
_SMALL_NETWORK = {"width": 8, "depth": 1, "activation": "relu"}
_CLASS_NETWORK = {"width": 16, "depth": 2, "activation": "smelu"}
_TARGET_NETWORK = {"width": 16, "depth": 2, "activation": "tanh"}
_SMALL_PACE = Pace(num_warmup=300, max_samples=3000)
# Up to so many weights, and rows x weights, modes matter most and tempering is quick.
_TEMPERED_WEIGHTS, _TEMPERED_WORK = 50, 30_000
# The checkpoints of these releases go on as they began.
_RELEASE_WITHOUT_STEPS, _OLDER_RELEASES = "0.2.0", ("0.1.0", "0.2.0", "0.3.0")

# The effort is counted in gradients and not by the clock, so that a seed fixes the result. These
# convert the two: the seconds that one core of a laptop takes per gradient, row and row x weight.
_PER_GRADIENT, _PER_ROW, _PER_PRODUCT = 12e-6, 3e-8, 8e-11
# A likelihood that C lacks multiplies the last two, and adds to them for each output. Levels add
# to them for each effect that is looked up or moved.
_TWO_PASSES, _PER_HEAD, _PER_LOOKUP = 1.3, 1.5e-8, 3e-9
_CORES = 2
# The wall time to aim for: this much up to so many rows, and then in proportion, up to a cap.
_SECONDS, _ROWS, _MOST_SECONDS = 38.0, 5000, 200.0
_OVERHEAD_SECONDS = 8.0
_MOST_GRADIENTS = 700_000  # more gains little, so a small table need not use its time
# The first stage costs about this many of the longest trajectories, over all of its chains.
_FIRST_STAGE = 700
_STEPS = (16, 256)
# In regression a few chains give intervals that are too narrow, so spare time buys more of them.
_TARGET_ERROR_GOAL = 0.55


def resumes_older_run(params: Mapping[str, Any]) -> bool:
    """Tell whether the fit continues a checkpoint that needs the older encoding and likelihood."""
    return stored_release(params["checkpoint"]) in _OLDER_RELEASES


def fit_encoding(
    params: Mapping[str, Any], table: pd.DataFrame, named: bool, weights: Any
) -> Encoding:
    """Learn the encoding that suits an estimator's parameters."""
    return Encoding.fit(
        table,
        named,
        weights,
        _wants_steps(params),
        categorical=params["categorical_features"],
        exposure=params.get("exposure"),
        is_linear=not np.size(params["hidden_layer_sizes"]),
        version=3 if resumes_older_run(params) else 4,
    )


def _wants_steps(params: Mapping[str, Any]) -> bool:
    """Decide whether a column of few numbers also gets an indicator for each of them."""
    # They pay where there is little noise, and need a relevance to switch them off elsewhere.
    is_suited = "likelihood" in params and _has_relevance(params)
    # A linear model was asked for by someone who means it to be linear.
    is_suited = is_suited and np.size(params["hidden_layer_sizes"]) > 0
    return is_suited and stored_release(params["checkpoint"]) != _RELEASE_WITHOUT_STEPS


def make_network(
    params: Mapping[str, Any], groups: list[int], outputs: int, levels: Any = (), **family: Any
) -> MLP:
    """Declare the network for an estimator's parameters and the groups of its inputs."""
    is_small = _is_small(params)
    usual: dict[str, Any] = (
        _SMALL_NETWORK if is_small else _TARGET_NETWORK if family else _CLASS_NETWORK
    )
    sizes, activation = params["hidden_layer_sizes"], params["activation"]
    if _is_auto(sizes):
        # A setting that is given layer by layer says how many layers there are.
        depths = [len(activation)] if np.ndim(activation) else []
        depths += [len(params["prior_variance"]) - 1] if np.ndim(params["prior_variance"]) else []
        sizes = [usual["width"]] * [*depths, usual["depth"]][0]
    hidden = [whole_number("hidden_layer_sizes", n) for n in np.ravel(np.array(sizes, object))]
    return MLP(
        [len(groups), *hidden, outputs],
        usual["activation"] if _is_auto(activation) else activation,
        params["prior_variance"],
        fan_in=params["fan_in"],
        hierarchical=params["hierarchical"],
        levels=levels,
        relevance=groups if _has_relevance(params) else False,
        exposure=params.get("exposure") is not None,
        **family,
    )


def plan_sampling(
    params: Mapping[str, Any], problem: Problem, seed: int, began: float
) -> tuple[MCMCKernel, Plan]:
    """Choose the kernel and the effort. `began` is when the fit's clock started."""
    kernel, pace, until = _choose_kernel(params, problem)
    settings = {name: params[name] for name in _RUN_SETTINGS}
    return kernel, make_plan(
        pace, seed=seed, until=until, caller="estimator", began=began, **settings
    )


def _choose_kernel(params: Mapping[str, Any], problem: Problem) -> tuple[Any, Pace, str]:
    """Give the kernel, how to pace it, and the verdict at which to stop."""
    model, sampler, until = problem.model, params["sampler"], params["until"]
    size, rows = model.num_params, problem.num_rows
    if sampler == "auto" and size <= _TEMPERED_WEIGHTS and size * rows <= _TEMPERED_WORK:
        sampler = "tempering"
    if sampler in _SMALL_KERNELS:
        return (
            _SMALL_KERNELS[sampler](model),
            _SMALL_PACE,
            "converged" if _is_auto(until) else until,
        )
    seconds = min(_SECONDS * max(1.0, rows / _ROWS), _MOST_SECONDS)
    if params["max_seconds"] is not None:
        allowed = number_between("max_seconds", params["max_seconds"])
        seconds = max(allowed - _OVERHEAD_SECONDS, allowed / 4)
    gradients = _CORES * seconds / _gradient_seconds(model, rows)
    if params["max_seconds"] is None:
        gradients = min(gradients, _MOST_GRADIENTS)
    steps = int(np.clip(gradients / _FIRST_STAGE / 1.3, *_STEPS)) // 8 * 8
    if params["checkpoint"] is not None:  # a run may be continued with more time than it began with
        steps = stored_kernel(params["checkpoint"]).get("max_num_steps", steps)
    # A length or a verdict that the user chose is not cut short by a budget that they did not.
    is_free = params["max_samples"] is None and (until != "converged" or params["max_seconds"])
    pace = SequentialHMC.pace._replace(max_gradients=gradients if is_free else np.inf)
    if is_free and model.likelihood is not None:
        pace = pace._replace(error_goal=_TARGET_ERROR_GOAL)
    return SequentialHMC(model, max_num_steps=steps), pace, until


def _gradient_seconds(model: MLP, rows: int) -> float:
    network = model.network
    each = _PER_ROW + network.num_dense * _PER_PRODUCT
    if not covers_family(model.family):
        each = _TWO_PASSES * each + _PER_HEAD * model.family.num_outputs
    lookups = sum(rows * table.shape[1] + table.size for table in network.tables)
    return _PER_GRADIENT + rows * each + lookups * _PER_LOOKUP


def _is_small(params: Mapping[str, Any]) -> bool:
    one_of("sampler", params["sampler"], SAMPLERS)
    return params["sampler"] in _SMALL_KERNELS


def _has_relevance(params: Mapping[str, Any]) -> bool:
    one_of("relevance", relevance := params["relevance"], ("auto", True, False))
    return params["hierarchical"] and not _is_small(params) if _is_auto(relevance) else relevance


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
