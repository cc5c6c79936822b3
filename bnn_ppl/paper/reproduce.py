"""Run the experiments that a folder lacks, then write its tables, figures and report."""

import time
from collections.abc import Collection
from pathlib import Path

from bnn_ppl.paper import experiments, figures, settings, tables
from bnn_ppl.paper.folder import Folder
from bnn_ppl.runtime.checks import seed_number
from bnn_ppl.runtime.process import release_memory, replacing

_LINE = (
    "{dataset:10}{sampler:4} PSRF {psrf:>7}  ESS {ess:>6}  accuracy {accuracy:>6}% {seconds:>5} s"
)


def reproduce(
    out: Path,
    datasets: Collection[str],
    samplers: Collection[str],
    seed: int,
    quick: bool,
    progress_bar: bool,
) -> None:
    """Reproduce the chosen rows. Rows that `out` already holds stay in its tables."""
    began = time.perf_counter()
    chosen = [row for row in settings.ROWS if row.dataset in datasets and row.sampler in samplers]
    if not chosen:
        raise ValueError("--samplers PP runs on noisy_xor only. Add it to --datasets.")
    folder = Folder(out, seed_number(seed, "--seed"), quick)
    size = settings.QUICK if quick else settings.FULL
    print(f"{'Quick run (not comparable with the paper)' if quick else 'Full run'}, seed {seed}")
    folder.write_text("table1.csv", tables.as_csv(tables.table1()))
    names = {row: f"{row.dataset}-{row.sampler}" for row in settings.ROWS}
    results = {row: result for row, name in names.items() if (result := folder.read(name))}
    for row in chosen:
        note = ", already done" if row in results else ""
        if row not in results:
            results[row] = experiments.table_row(row, size, seed, progress_bar)
            folder.write(names[row], results[row])
            release_memory()
        folder.write_text("table2.csv", tables.as_csv(tables.table2(results, quick)))
        print(_LINE.format(**tables.table2({row: results[row]}, quick)[0]) + note, flush=True)
    print(f"Table 2 done after {time.perf_counter() - began:.0f} s", flush=True)

    ensemble = folder.read("ensemble")
    if ensemble is None and "noisy_xor" in datasets:
        ensemble = experiments.ensemble(size, seed, progress_bar)
        folder.write("ensemble", ensemble)
    results = {row: results[row] for row in settings.ROWS if row in results}
    captions = {}
    for number, figure in figures.draw_all(results, ensemble, size):
        if quick:
            figure.suptitle("Quick run: not comparable with the paper")
        with replacing(out / f"figure{number}.png") as temporary:
            figure.savefig(temporary, format="png", dpi=90)
        captions[f"figure{number}.png"] = figures.CAPTIONS[number]
    rows = tables.table2(results, quick)
    folder.write_text("report.md", tables.report(rows, captions, ensemble, size, seed))
    print(f"Wrote {out / 'report.md'} after {time.perf_counter() - began:.0f} s")
