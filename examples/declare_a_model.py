"""Declare a network, and sample it with our kernels and with NumPyro's."""

from numpyro.infer import HMC

import bnn_ppl as bnn

data = bnn.datasets.load("penguins")
model = bnn.MLP([6, 3, 3], activation="tanh", prior_variance=4.0)

kernels = {
    "random walk": bnn.RandomWalkMetropolis(model),
    "power posterior": bnn.PowerPosterior(model, temperatures=[0.3, 0.6, 1.0]),
    "HMC": HMC(model, trajectory_length=1.0),
}
for name, kernel in kernels.items():
    idata = bnn.sample(kernel, data.x_train, data.y_train, num_warmup=1000, num_samples=2000)
    accuracy = (bnn.predict(model, idata, data.x_test) == data.y_test).mean()
    psrf, ess = bnn.multi_rhat(idata), bnn.multi_ess(idata).mean()
    print(f"{name}: PSRF {psrf:.3f}, ESS per chain {ess:.0f}, test accuracy {accuracy:.1%}")
