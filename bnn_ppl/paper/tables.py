"""Tables 1 and 2, and the report that shows them with the figures."""

import csv
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

import bnn_ppl as bnn
from bnn_ppl.paper import settings
from bnn_ppl.paper.experiments import Result, make_model
from bnn_ppl.paper.settings import Row, Size

Table = list[dict[str, Any]]


def table1() -> Table:
    """List the data sets and their networks."""
    table = []
    for name, problem in settings.PROBLEMS.items():
        data = bnn.datasets.load(name)
        table.append(
            {
                "dataset": name,
                "train_rows": len(data.y_train),
                "test_rows": len(data.y_test),
                "network": f"MLP({', '.join(map(str, problem.layers))})",
                "parameters": make_model(problem).num_params,
            }
        )
    return table


def table2(results: Mapping[Row, Result], quick: bool) -> Table:
    """List the finished rows beside the published ones."""
    return [
        {
            "dataset": row.dataset,
            "sampler": row.sampler,
            "psrf": f"{result['psrf']:.4f}",
            "ess": f"{np.mean(result['ess']):.0f}",
            "accuracy": f"{np.mean(result['accuracy']):.2f}",
            "prior_accuracy": f"{np.mean(result['prior_accuracy']):.2f}",
            "psrf_brooks_gelman": f"{result['psrf_empirical']:.4f}",
            "acceptance_rate": f"{np.mean(result['acceptance_rate']):.3f}",
            "chains_rerun": int(result["reruns"]),
            "seconds": f"{result['seconds']:.1f}",
            "paper_psrf": row.psrf,
            "paper_ess": row.ess,
            "paper_accuracy": f"{row.accuracy:.2f}",
            "paper_prior_accuracy": settings.PROBLEMS[row.dataset].published_prior_accuracy,
            "size": "quick" if quick else "full",
        }
        for row in settings.ROWS
        if (result := results.get(row))
    ]


def as_csv(table: Table) -> str:
    """Format a table as CSV."""
    text = io.StringIO()
    writer = csv.DictWriter(text, table[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(table)
    return text.getvalue()


def report(
    rows: Table, captions: Mapping[str, str], ensemble: Result | None, size: Size, seed: int
) -> str:
    """Write the Markdown report; `captions` are by file name."""
    parts = ["# Challenges in Markov chain Monte Carlo for Bayesian neural networks, reproduced"]
    if size != settings.FULL:
        parts.append("**A quick run.** Its chains are too short to compare with the paper's.")
    parts += [
        f"Seed {seed}. Each row has {size.num_chains} chains of {size.num_samples:,} draws after "
        f"{size.burn_in:,} of burn-in. Accuracy, in percent, is the mean over chains, each "
        f"predicting from its last {size.predictive_draws:,} draws.",
        "## Table 1",
        _markdown(table1()),
        "## Table 2",
        _markdown(rows),
    ]
    if ensemble:
        parts.append(
            f"The SGD ensemble kept {len(ensemble['members']):,} of {int(ensemble['attempts']):,} "
            f"networks: those above {settings.ENSEMBLE_ACCURACY:.0f}% accuracy on the test set."
        )
    for name, caption in captions.items():
        title = name.removesuffix(".png").replace("figure", "Figure ")
        parts += [f"## {title}", f"![{title}]({name})", caption]
    if len(rows) < len(settings.ROWS):
        parts.append("Figures and panels that need rows which were not run are left out.")
    return "\n\n".join(parts) + "\n"


def _markdown(table: Table) -> str:
    header = [name.replace("_", " ") for name in table[0]]
    lines = [header, ["---"] * len(header), *(row.values() for row in table)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
