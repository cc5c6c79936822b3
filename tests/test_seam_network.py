"""A new architecture needs one class, and takes no shortcut that would be wrong for it."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import Z_LIMIT, quiet_sample, z_score
from scipy import special

import bnn_ppl as bnn
from bnn_ppl.models.dispatch import make_target
from bnn_ppl.models.families.sites import Site
from bnn_ppl.models.mlp.fused.gradient import can_fuse
from bnn_ppl.models.mlp.network import Network

pytestmark = [
    pytest.mark.filterwarnings("ignore::bnn_ppl.ConvergenceWarning"),
    pytest.mark.usefixtures("no_search", "exact_products"),
]


class SkipNetwork(Network):
    def weight_sites(self):
        axes = {"output": self.family.num_outputs, "feature": self.model.layers[0]}
        return [*super().weight_sites(), Site("skip", axes, scale=1.0)]

    def outputs(self, sites, rows):
        return super().outputs(sites, rows) + sites["skip"] @ rows.numbers


class SkipMLP(bnn.MLP):
    @property
    def network(self):
        return SkipNetwork(self)


def by_hand(x, y=None):
    shapes = {"W1": (30, 2), "b1": (30,), "W2": (1, 30), "b2": (1,), "skip": (1, 2)}
    scales = dict.fromkeys(shapes, 0.1) | {"skip": 1.0}
    w = {
        k: numpyro.sample(k, dist.Normal(0, scales[k]).expand(s).to_event())
        for k, s in shapes.items()
    }
    logits = jnp.tanh(x @ w["W1"].T + w["b1"][None]) @ w["W2"][0] + w["b2"][0] + x @ w["skip"][0]
    numpyro.sample("y", dist.Bernoulli(logits=logits), obs=y)


RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2)).astype("f4")
Y = (X @ [2.0, -1.0] + RNG.logistic(size=60) > 0).astype(int)
ARGUMENTS = ([2, 30, 1], "tanh", 0.01)


@pytest.mark.slow
def test_its_posterior_is_that_of_plain_numpyro():
    def probabilities(model):
        idata = quiet_sample(bnn.SequentialHMC(model, max_num_steps=16), X, Y, num_samples=400)
        sites = bnn.get_samples(idata, True)
        hidden = np.tanh(sites["W1"] @ X[0] + sites["b1"])
        logits = (sites["W2"][..., 0, :] * hidden).sum(-1) + sites["b2"][..., 0]
        probs = special.expit(logits + (sites.get("skip", np.zeros((1, 2))) @ X[0])[..., 0])
        assert bnn.predict_proba(model, idata, X[:1])[0, 1] == pytest.approx(probs.mean(), abs=1e-5)
        return probs

    # The network without the skip goes first, so that a program wrongly shared would show.
    without, ours, theirs = map(probabilities, (bnn.MLP(*ARGUMENTS), SkipMLP(*ARGUMENTS), by_hand))
    assert z_score(ours - theirs, 0) < Z_LIMIT < z_score(without - theirs, 0)
    assert z_score((ours - ours.mean()) ** 2 - (theirs - theirs.mean()) ** 2, 0) < Z_LIMIT


def test_it_takes_the_general_path():
    model = SkipMLP(*ARGUMENTS)
    assert not can_fuse(model.network) and model.network.key is None
    assert not make_target(model, (X, Y), {}).num_mirror_noise
    assert not bnn.ParallelTempering(model).spec()["symmetry_moves"]
    with pytest.raises(ValueError, match="symmetries are not known"):
        bnn.canonicalize(model, model.sample_prior(2))
