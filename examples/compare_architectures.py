"""Is a hidden layer worth it? Compare two networks by evidence, PSIS-LOO and cross-validation."""

import warnings

import arviz as az
from sklearn.datasets import make_moons
from sklearn.model_selection import cross_val_score

import bnn_ppl as bnn

x, y = make_moons(90, noise=0.2, random_state=0)
options = {"activation": "tanh", "prior_variance": 9.0, "hierarchical": False, "random_state": 0}

for hidden in [(), (3,)]:
    classifier = bnn.BNNClassifier(hidden, log_likelihood=True, **options)
    idata = classifier.fit(x, y).idata_
    evidence = bnn.log_evidence(idata)
    with warnings.catch_warnings(action="ignore"):  # the share of bad rows is printed below
        loo = az.loo(idata, pointwise=True)
    elpd = loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo  # ArviZ 1.x or 0.x
    folds = cross_val_score(classifier, x, y, cv=3, scoring="neg_log_loss")
    print(
        f"hidden {hidden}: log evidence {evidence.estimate:.1f} +- {evidence.standard_error:.2f}, "
        f"LOO elpd {elpd:.1f} ({float((loo.pareto_k > 0.7).mean()):.0%} of rows with k > 0.7), "
        f"cross-validated elpd {folds.mean() * len(y):.1f}"
    )
