"""The command line: `jaxconvex verify` and `jaxconvex theorems`."""

import argparse
import gc
import io
import json
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import jax
from rich.console import Console
from rich.text import Text

from jaxconvex.claims import bounds
from jaxconvex.core import arguments
from jaxconvex.datafiles import options as file_options
from jaxconvex.datafiles import reading
from jaxconvex.frontends import cache, posing, writing
from jaxconvex.problems import losses
from jaxconvex.problems.problem import linear_problem
from jaxconvex.studies.table import TheoremTable
from jaxconvex.studies.theorems import results
from jaxconvex.verdicts.report import Report, Verdict
from jaxconvex.verdicts.verify import verify

_EXIT = {Verdict.HOLDS: 0, Verdict.VIOLATED: 1, Verdict.INCONCLUSIVE: 3, Verdict.INAPPLICABLE: 3}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


class _Console(Console):
    def on_broken_pipe(self) -> NoReturn:
        raise BrokenPipeError  # rich would exit with 1, which is a verdict's status.


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 all hold, 1 one is violated, 2 bad input, 3 one is undecided, 4 a crash."""
    if argv is None:  # The process is ours, and Python would spend a tenth of it seeking garbage.
        gc.set_threshold(200_000)
    try:
        return _status(argv)
    except BrokenPipeError:
        for stream in (sys.stdout, sys.stderr):  # Python flushes them again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except OSError:  # Not even the error could be written.
        return 2


def _status(argv: Sequence[str] | None) -> int:
    """Run the command. No failure gets 1, which Python gives to any that is not caught."""
    try:
        options = _parser().parse_args(argv)
        with cache.keeping_programs(not options.no_cache):
            return _EXIT[options.command(options)]
    except BrokenPipeError:
        raise
    except (ValueError, OSError) as error:
        print("jaxconvex: error:", *str(error).splitlines(), file=sys.stderr)
        return 2
    except Exception:
        traceback.print_exc()
        return 4


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxconvex", description="Check convergence bounds.", epilog=main.__doc__)
    commands = parser.add_subparsers(required=True, metavar="{verify,theorems}")

    def command(name: str, run: Any, about: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=about, description=about, epilog=main.__doc__)
        added.set_defaults(command=run)
        added.add_argument("--json", action="store_true", help="print one JSON object")
        added.add_argument(
            "--no-cache", action="store_true", help="neither keep nor reuse compiled programs"
        )
        return added

    check = command("verify", _verify, "check a bound for a linear model on a data file")
    command("theorems", _theorems, "check every result of the theory on a small instance")
    posing.add_arguments(check)
    add = check.add_argument
    add(
        "--steps",
        type=float,
        nargs="+",
        default=[100, 1000, 10_000],
        metavar="T",
        help="horizons (default: 100 1000 10000)",
    )
    add("--trials", type=float, metavar="N", help="the most for each horizon (default: 20000)")
    add("--seed", type=int, default=0, metavar="S", help="from 0 to 2**32 - 1 (default: 0)")
    add("--plot", type=Path, metavar="FILE", help="draw the result, as .png, .pdf or .svg")
    file_options.add_arguments(check)
    return parser


def _verify(options: argparse.Namespace) -> Verdict:
    if not 0 <= options.seed < 2**32:  # JAX would give some larger seeds the key of a smaller one.
        raise ValueError(f"--seed must be from 0 to 2**32 - 1, got {options.seed}")
    steps = [arguments.count("--steps", T) for T in options.steps]
    n = None if options.trials is None else arguments.count("--trials", options.trials)
    l2 = arguments.positive("--l2", options.l2 or 0.0, or_zero=True)
    bound, loss = getattr(bounds, options.bound), losses.BY_NAME[options.loss]
    domain, allowed = posing.domain(bound, options.radius)
    canvas = options.plot and _canvas(options.plot)

    x, y, notes = reading.load(options, classes=loss.margin)
    if not (loss.margin or options.intercept):
        notes += posing.suggest_intercept(y)
    ridge = f" plus {l2:g} / 2 * norm(w)^2" if l2 else ""
    intercept = "with an intercept" if options.intercept else "no intercept"
    notes.append(f"Problem: {loss.name} loss{ridge}, {allowed}, {intercept}.")
    notes.append(f"Claim: {posing.statement(bound)}")
    console = _Console(stderr=options.json, highlight=False)
    console.print(Text("\n".join(notes) + "\n"), soft_wrap=True)

    problem = linear_problem(loss, x, y, domain=domain, intercept=options.intercept, l2=l2)

    def show(report: Report) -> None:
        advice = posing.advice(report)
        if options.json:
            print(json.dumps(report.to_dict() | {"notes": notes + advice}, indent=2), flush=True)
        else:
            console.print(report)
        for sentence in advice:
            console.print(Text(sentence))

    try:
        report = verify(bound, problem, steps=steps, key=jax.random.key(options.seed), n=n)
    except KeyboardInterrupt as interrupt:
        if finished := getattr(interrupt, "report", None):
            show(finished)
        raise
    show(report)
    if canvas and any(check.trials for check in report.checks):
        from jaxconvex.frontends import plots

        plots.excess(report, ax=canvas.subplots())
        image = io.BytesIO()
        canvas.savefig(image, format=options.plot.suffix[1:], dpi=150)
        writing.replace(options.plot, image.getvalue())
    elif canvas:
        console.print("Nothing was run, so no plot was drawn.")
    return report.verdict


def _canvas(path: Path) -> Any:
    """A figure, once it is known that it can be saved: that must not fail after a long run."""
    from matplotlib.figure import Figure

    canvas = Figure(figsize=(6.4, 4.2), layout="constrained")
    if path.suffix[1:].lower() not in canvas.canvas.get_supported_filetypes():
        raise ValueError(f"--plot {path} needs an image suffix, such as .png, .pdf or .svg")
    writing.check_writable(path)
    return canvas


def _theorems(options: argparse.Namespace) -> Verdict:
    with _Console(stderr=True).status("running"), jax.enable_x64():
        table = TheoremTable(tuple(results(jax.random.key(0))))
    if options.json:
        print(json.dumps(table.to_dict(), indent=2), flush=True)
    else:
        console = _Console()
        console.width = console.width if console.is_terminal else 120
        console.print(table)
    return table.verdict
