"""The experiments themselves. Each returns plain arrays, which the table and figures read."""

import time
import zlib
from typing import Any

import numpy as np
from numpyro.infer import HMC, init_to_sample

import bnn_ppl as bnn
from bnn_ppl.paper import settings
from bnn_ppl.paper.settings import Problem, Row, Size

Result = dict[str, Any]

_MOST_RERUN_ROUNDS = 20


def make_model(problem: Problem) -> bnn.MLP:
    """Declare a problem's network."""
    return bnn.MLP(problem.layers, prior_variance=settings.PRIOR_VARIANCE)


def make_kernel(problem: Problem, sampler: str) -> Any:
    """Set up one of the paper's samplers, with no adaptation and prior draws for a start."""
    model, scale = make_model(problem), problem.mh_variance**0.5
    if sampler == "MH":
        return bnn.RandomWalkMetropolis(model, scale)
    if sampler == "PP":
        return bnn.PowerPosterior(model, [1.0] * settings.POPULATION, scale, shared_start=True)
    return HMC(
        model,
        step_size=problem.hmc_step,
        num_steps=problem.hmc_num_steps,
        trajectory_length=None,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        init_strategy=init_to_sample,
    )


def table_row(row: Row, size: Size, seed: int, progress_bar: bool) -> Result:
    """Sample, diagnose and score one row of Table 2."""
    began = time.perf_counter()
    problem, data = settings.PROBLEMS[row.dataset], bnn.datasets.load(row.dataset)
    model = make_model(problem)
    theta, rates, reruns = _chains(problem, row.sampler, row.dataset, size, seed, progress_bar)
    kept, tail = theta[:, size.burn_in :], theta[:, -size.predictive_draws :]
    rng = _generator(seed, row.dataset, "prior")
    priors = (model.sample_prior(size.predictive_draws, _seed(rng)) for _ in tail)
    result = {
        "psrf": bnn.multi_rhat(kept),
        "psrf_empirical": bnn.multi_rhat(kept, "empirical"),
        "ess": bnn.multi_ess(kept),
        "accuracy": [_accuracy(model, model.unflatten(chain), data) for chain in tail],
        "prior_accuracy": [_accuracy(model, draws, data) for draws in priors],
        "acceptance_rate": rates,
        "reruns": reruns,
        "tail": tail if row.dataset == "noisy_xor" else tail[:1],
    }
    if row.traced:
        result["traces"] = theta[..., row.traced - 1]
    if (row.dataset, row.sampler) == ("noisy_xor", "MH"):
        result["first_chain"] = kept[0]
    result["seconds"] = time.perf_counter() - began
    return {name: np.array(value) for name, value in result.items()}  # a view would keep all chains


def ensemble(size: Size, seed: int, progress_bar: bool) -> Result:
    """Train the SGD ensemble on noisy XOR, and run the exact XOR chain shown beside it."""
    data, model = bnn.datasets.load("noisy_xor"), make_model(settings.PROBLEMS["noisy_xor"])
    verdicts = []

    def accept(member: dict[str, np.ndarray]) -> bool:
        verdicts.append(_accuracy(model, member, data) > settings.ENSEMBLE_ACCURACY)
        return verdicts[-1]

    members = bnn.sgd_ensemble(
        model,
        data.x_train,
        data.y_train,
        num_members=size.num_members,
        num_epochs=size.num_epochs,
        accept=accept,
        seed=_seed(_generator(seed, "ensemble")),
        progress_bar=progress_bar,
    )
    one = size._replace(num_chains=1)
    exact, _, _ = _chains(settings.EXACT_XOR, "MH", "exact_xor", one, seed, progress_bar)
    return {
        "members": model.flatten(members),
        "attempts": len(verdicts),
        "exact_xor_chain": exact[0, size.burn_in :],
    }


def _chains(
    problem: Problem, sampler: str, dataset: str, size: Size, seed: int, progress_bar: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """Run chains, burn-in included, until all have an acceptance rate that the authors keep."""
    data, model = bnn.datasets.load(dataset), make_model(problem)
    bands = {"MH": problem.mh_acceptance, "HMC": settings.HMC_ACCEPTANCE, "PP": (0.0, 1.0)}
    low, high = bands[sampler]
    theta = np.empty((size.num_chains, size.burn_in + size.num_samples, model.num_params), "f4")
    rates, todo, runs = np.empty(size.num_chains), np.arange(size.num_chains), 0
    rng = _generator(seed, dataset, sampler)
    for _ in range(_MOST_RERUN_ROUNDS):
        idata = bnn.sample(
            make_kernel(problem, sampler),
            data.x_train,
            data.y_train,
            num_warmup=size.burn_in,
            num_samples=size.num_samples,
            num_chains=len(todo),
            seed=_seed(rng),
            save_warmup=True,
            progress_bar=progress_bar,
        )
        theta[todo, : size.burn_in] = model.flatten(idata.warmup_posterior)
        theta[todo, size.burn_in :] = model.flatten(idata.posterior)
        rates[todo] = idata.sample_stats["acceptance_rate"].values.mean(axis=1, dtype=float)
        runs += len(todo)
        todo = np.flatnonzero((rates < low) | (rates > high))
        if not todo.size:
            return theta, rates, runs - size.num_chains
    raise RuntimeError(
        f"{sampler} on {dataset}: after {runs} runs, some chains still accept outside "
        f"{low}-{high} of their proposals. Try another --seed."
    )


def _accuracy(model: bnn.MLP, draws: Any, data: Any) -> float:
    # In whole rows first, so that 102 of 120 is exactly 85.
    right = int((bnn.predict(model, draws, data.x_test) == data.y_test).sum())
    return 100 * right / len(data.y_test)


def _generator(seed: int, *names: str) -> np.random.Generator:
    """Give an experiment its own stream, whichever others are run."""
    return np.random.default_rng([seed, *(zlib.crc32(name.encode()) for name in names)])


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**32))
