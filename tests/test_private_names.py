"""Names of other libraries that we read with a fallback, so that a rename would go unnoticed."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from dateutil import tz
from helpers import conjugate
from numpyro.infer import AIES, HMC, NUTS, SA, BarkerMH
from numpyro.infer.barker import BarkerMHState
from numpyro.infer.hmc import HMCState
from numpyro.infer.util import ParamInfo

from bnn_ppl.data import labels
from bnn_ppl.results import specs
from bnn_ppl.runtime import compile, tracing


def test_jax_tells_that_it_has_started():
    jax.devices()
    assert tracing._jax_has_started()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        jax.jit,
        lambda f: lambda a: jax.lax.cond(a > 0, f, lambda a: jnp.zeros(500), a),
        lambda f: lambda a: jax.lax.map(f, a[None]),
    ],
    ids=["plain", "jit", "cond", "scan"],
)
@pytest.mark.parametrize("is_returned", [False, True])
def test_a_jaxpr_shows_the_arrays_that_it_captured(wrap, is_returned):
    held = np.arange(500, dtype=np.float32)
    jaxpr = jax.jit(wrap(lambda a: held if is_returned else a * held)).trace(jnp.ones(())).jaxpr
    assert any(np.array_equal(found, held) for found in compile._captured(jaxpr))


def test_numpy_lists_the_processors_features():
    assert any(np._core._multiarray_umath.__cpu_features__.values())


@pytest.mark.parametrize("kernel", [HMC, NUTS, SA, BarkerMH, AIES])
def test_numpyros_kernels_hold_their_model(kernel):
    assert specs.kernel_model(kernel(conjugate)) is conjugate


def test_numpyros_kernels_hold_their_settings():
    assert set(specs.kernel_settings(NUTS(conjugate))) == set(specs._HMC_SETTINGS)
    assert specs.kernel_settings(SA(conjugate, adapt_state_size=7))["adapt_state_size"] == 7


def test_numpyros_states_have_the_fields_that_we_read():
    assert "z" in ParamInfo._fields
    for state in (HMCState, BarkerMHState):
        assert {"i", "z_grad", "potential_energy"} <= set(state._fields)


def test_numpyros_wrappers_show_the_distribution_inside():
    masked = dist.Normal(jnp.zeros(2)).mask(False)
    assert masked.to_event(1).base_dist is masked and masked.expand([3, 2]).base_dist is masked


def test_a_process_pool_shows_its_start_method():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool._mp_context.get_start_method() == "spawn"


def test_dateutil_names_its_zones():
    assert labels._encode_zone(tz.gettz("Europe/Paris")).endswith("Europe/Paris")
