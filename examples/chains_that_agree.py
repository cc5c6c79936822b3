"""The README's picture: on noisy XOR, HMC chains disagree and tempered chains agree."""

import matplotlib.pyplot as plt
from numpyro.infer import HMC, init_to_sample

import bnn_ppl as bnn

data, model = bnn.datasets.load("noisy_xor"), bnn.MLP([2, 2, 1])
fixed = {"trajectory_length": None, "adapt_step_size": False, "adapt_mass_matrix": False}
hmc = HMC(model, step_size=0.11, num_steps=10, init_strategy=init_to_sample, **fixed)
fits = {
    "HMC": bnn.sample(hmc, data.x_train, data.y_train, num_samples=4000),
    "tempering": bnn.sample(model, data.x_train, data.y_train),
}

figure, axes = plt.subplots(2, 4, figsize=(11, 5), layout="constrained", sharex=True, sharey=True)
for row, (name, idata) in zip(axes, fits.items(), strict=True):
    print(name, bnn.convergence_report(idata), sep="\n")
    for chain, (ax, theta) in enumerate(zip(row, model.flatten(idata.posterior), strict=True)):
        draws = model.unflatten(theta[::8])  # plenty for a picture
        bnn.plots.heatmap(model, draws, resolution=44, colorbar=False, ax=ax)
        ax.set_title(f"{name}, chain {chain}")
        ax.label_outer()
figure.colorbar(axes[0, 0].images[0], ax=axes, label="probability of class 1")
figure.savefig("chains.png", dpi=90)
