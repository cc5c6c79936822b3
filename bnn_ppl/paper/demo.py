"""One default fit of one of the paper's problems, narrated."""

import time

import bnn_ppl as bnn
from bnn_ppl.paper.experiments import make_model
from bnn_ppl.paper.settings import PROBLEMS
from bnn_ppl.runtime.checks import seed_number


def demo(dataset: str, seed: int, progress_bar: bool) -> None:
    """Fit, diagnose and predict, and print each result."""
    seed = seed_number(seed, "--seed")
    data, model = bnn.datasets.load(dataset), make_model(PROBLEMS[dataset])
    print(
        f"Fitting MLP({list(model.layers)}), {model.num_params} parameters, to "
        f"{len(data.y_train)} rows of {dataset} by parallel tempering.",
        flush=True,
    )
    began = time.perf_counter()
    idata = bnn.sample(model, data.x_train, data.y_train, seed=seed, progress_bar=progress_bar)
    print(f"Sampled in {time.perf_counter() - began:.1f} s, compilation included.\n")
    print(bnn.convergence_report(idata), end="\n\n")
    evidence = bnn.log_evidence(idata)
    print(f"Log evidence: {evidence.estimate:.2f} (standard error {evidence.standard_error:.2f})")
    accuracy = (bnn.predict(model, idata, data.x_test) == data.y_test).mean()
    print(f"Test accuracy: {accuracy:.1%} on {len(data.y_test)} rows")
