"""The ``bnn-ppl`` command: arguments and exit codes."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from bnn_ppl._version import __version__
from bnn_ppl.paper.settings import PROBLEMS, SAMPLERS


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Exit with 0, or 1 on failure, 2 on bad arguments and 130 on Ctrl-C."""
    args = _parser().parse_args(argv)
    try:
        if args.command == "demo":
            from bnn_ppl.paper.demo import demo

            demo(args.dataset, args.seed, not args.no_progress)
        else:
            from bnn_ppl.paper.reproduce import reproduce

            progress_bar = sys.stderr.isatty() and not args.no_progress
            reproduce(args.out, args.datasets, args.samplers, args.seed, args.quick, progress_bar)
    except KeyboardInterrupt:
        resume = " Repeat the command to continue." if args.command == "reproduce" else ""
        print(f"\nInterrupted.{resume}", file=sys.stderr)
        return 130
    except (ValueError, OSError, RuntimeError, MemoryError) as error:
        print(f"bnn-ppl: error: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bnn-ppl", description="Bayesian neural networks by MCMC."
    )
    parser.add_argument("--version", action="version", version=f"bnn-ppl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="fit, diagnose and score one bundled data set")
    demo.add_argument(
        "dataset", nargs="?", default="hawks", choices=PROBLEMS, help="default: hawks"
    )
    paper = commands.add_parser(
        "reproduce", help="redo the experiments of Papamarkou et al. (2022)"
    )
    paper.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="folder to write or continue"
    )
    paper.add_argument(
        "--quick", action="store_true", help="a small run, not comparable with the paper"
    )
    paper.add_argument(
        "--datasets", nargs="+", choices=PROBLEMS, default=list(PROBLEMS), help="default: all"
    )
    paper.add_argument(
        "--samplers",
        nargs="+",
        choices=SAMPLERS,
        default=SAMPLERS,
        type=str.upper,
        help="default: all",
    )
    for command in (demo, paper):
        command.add_argument("--seed", type=int, default=0, help="default: 0")
        command.add_argument("--no-progress", action="store_true", help="hide the progress bar")
    return parser
