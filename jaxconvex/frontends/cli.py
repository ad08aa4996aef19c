"""The command line: `jaxconvex verify` and `jaxconvex theorems`."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import jax
from rich.console import Console
from rich.text import Text

from jaxconvex.claims import bounds
from jaxconvex.core import arguments
from jaxconvex.core.tables import Table, figure
from jaxconvex.frontends import files
from jaxconvex.maths import sets
from jaxconvex.problems import losses
from jaxconvex.problems.problem import linear_problem
from jaxconvex.studies.theorems import theorems
from jaxconvex.verdicts.report import Verdict, worst
from jaxconvex.verdicts.verify import verify

_EXIT = {Verdict.HOLDS: 0, Verdict.VIOLATED: 1, Verdict.INCONCLUSIVE: 3, Verdict.INAPPLICABLE: 3}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 all hold, 1 one is violated, 2 bad input, 3 one is undecided."""
    try:
        options = _parser().parse_args(argv)
        return _EXIT[options.command(options)]
    except (ValueError, OSError) as error:
        print("jaxconvex: error:", *str(error).splitlines(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxconvex", description="Check convergence bounds.", epilog=main.__doc__)
    commands = parser.add_subparsers(required=True, metavar="{verify,theorems}")
    about = "check the SGD bound B rho / sqrt(T) for a linear model on a data file"
    check = commands.add_parser("verify", help=about, description=about, epilog=main.__doc__)
    add = check.add_argument
    add("--loss", choices=list(losses.BY_NAME), default="hinge", metavar="NAME",
        help=f"{', '.join(losses.BY_NAME)} (default: hinge)")  # fmt: skip
    add("--radius", type=float, default=5.0, help="B, of the ball of weights (default: 5)")
    add("--intercept", action="store_true", help="add a column of ones")
    add("--steps", type=float, nargs="+", default=[100, 1000, 10_000], metavar="T",
        help="horizons (default: 100 1000 10000)")  # fmt: skip
    add("--trials", type=float, metavar="N", help="the most for each horizon (default: 20000)")
    add("--seed", type=int, default=0, metavar="S", help="from 0 to 2**32 - 1 (default: 0)")
    add("--plot", type=Path, metavar="FILE", help="draw the result, as .png, .pdf or .svg")
    files.add_arguments(check)
    check.set_defaults(command=_verify)
    about = "check every result of the theory on a small instance"
    table = commands.add_parser("theorems", help=about, description=about, epilog=main.__doc__)
    table.set_defaults(command=_theorems)
    for command in (check, table):
        command.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _verify(options: argparse.Namespace) -> Verdict:
    if not 0 <= options.seed < 2**32:  # JAX would give some larger seeds the key of a smaller one.
        raise ValueError(f"--seed must be from 0 to 2**32 - 1, got {options.seed}")
    steps = [arguments.count("--steps", T) for T in options.steps]
    n = None if options.trials is None else arguments.count("--trials", options.trials)
    domain = sets.Ball(arguments.positive("--radius", options.radius))
    canvas = options.plot and _canvas(options.plot)
    loss = losses.BY_NAME[options.loss]
    x, y, notes = files.load(options, classes=loss.margin)
    notes.append(
        f"Problem: {loss.name} loss, weights of norm at most {options.radius:g}, "
        f"{'with an' if options.intercept else 'no'} intercept."
    )
    notes.append(
        "Claim: after T steps of SGD, the averaged weights' expected loss exceeds the least "
        "possible by at most B rho / sqrt(T)."
    )
    console = Console(stderr=options.json, highlight=False)
    console.print(Text("\n".join(notes) + "\n"), soft_wrap=True)
    problem = linear_problem(loss, x, y, domain=domain, intercept=options.intercept)
    report = verify(
        bounds.sgd_lipschitz, problem, steps=steps, key=jax.random.key(options.seed), n=n
    )
    if options.json:
        print(json.dumps(report.to_dict() | {"notes": notes}, indent=2))
    else:
        console.print(report)
    if canvas and any(check.trials for check in report.checks):
        from jaxconvex.frontends import plots

        plots.excess(report, ax=canvas.subplots())
        canvas.savefig(options.plot, format=options.plot.suffix[1:], dpi=150)
    elif canvas:
        console.print("Nothing was run, so no plot was drawn.")
    return report.verdict


def _canvas(path: Path) -> Any:
    """A figure, once it is known that it can be saved: that must not fail after a long run."""
    from matplotlib.figure import Figure

    canvas = Figure(figsize=(6.4, 4.2), layout="constrained")
    if path.suffix[1:].lower() not in canvas.canvas.get_supported_filetypes():
        raise ValueError(f"--plot {path} needs an image suffix, such as .png, .pdf or .svg")
    if not path.parent.is_dir():
        raise ValueError(f"--plot {path}: there is no folder {path.parent}")
    return canvas


def _theorems(options: argparse.Namespace) -> Verdict:
    with Console(stderr=True).status("running"), jax.enable_x64():
        rows = list(theorems(jax.random.key(0)))
    verdict = worst(check.verdict for _, check in rows)
    if options.json:
        checks = [check.to_dict() | {"instance": instance} for instance, check in rows]
        print(json.dumps({"verdict": verdict, "checks": checks}, indent=2))
        return verdict
    cells = [
        [c.claim, instance, *map(figure, (c.steps, c.estimate, c.bound, c.ratio)), c.verdict]
        for instance, c in rows
    ]
    header = ["claim", "instance", "steps", "measured", "bound", "ratio", "verdict"]
    notes = ["A ratio of 1 means that the bound is attained.", *(c.note for _, c in rows if c.note)]
    console = Console()
    console.width = console.width if console.is_terminal else 110
    console.print(Table(f"{len(rows)} results: {verdict}", header, cells, notes, left=2))
    return verdict
