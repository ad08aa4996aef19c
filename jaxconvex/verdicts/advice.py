"""What a report says when it cannot decide: the cause, and what would help."""

import math

from jaxconvex.verdicts.measuring import Experiment

APPROXIMATE = "The interval is Student's, an approximation: a rare disaster can escape it."

HEAVY_TAIL = (
    "A few runs carry nearly all of the spread, so the mean may be far from their average, and no "
    "normal interval is given."
)

TWO_RUNS = (
    "The run breaks the bound, but in float64 it does not, and differs by more than rounding would "
    "explain. If the step compares floats that may tie, compare whole numbers such as oracle.t."
)

NO_SUBGRADIENT = "No finite subgradient was found at the start: see jaxconvex.subgradient there."

NO_DISTANCE = (
    "The step reads oracle.problem.distance, which is infinite here: give the Problem its "
    "minimiser=, or pass c.B in params."
)

WIDE_BRACKET = (
    "The bracket on the optimum is too wide: give the Problem its optimum= or minimiser=."
)

INTERRUPTED = "Ctrl-C came before this check was finished."

REPORT_IS_KEPT = "That is this exception's .report. At a prompt, it is sys.last_value.report."


def rounding(eps: float) -> str:
    """`eps` is that of the problem's own precision."""
    if eps > 1e-10:
        remedy = "build the problem with jax.enable_x64, so that its numbers are stored in float64"
    else:
        remedy = "take fewer steps, or centre the problem near 0"
    return f"Rounding is not small beside the bound: {remedy}."


def no_range(experiment: Experiment) -> str:
    """Why no range was proved for the quantity."""
    metric, problem = experiment.metric, experiment.problem
    if not metric.is_ours:
        remedy = "Give the Quantity its limits="
    elif not math.isfinite(problem.radius) and problem.domain.is_users_own:
        remedy = f"If {type(problem.domain).__name__} is bounded, give it a _farthest method"
    elif not math.isfinite(problem.radius):
        remedy = "Bound the domain"
    elif not experiment.method.feasible:
        remedy = "The method can leave the domain: project its steps"
    else:
        remedy = f"No limit is known on the domain: give the Problem its {metric.range_needs}"
    return (
        f"No range could be proved, and a rare disaster escapes any sample. {remedy}, or accept "
        "approximate=True."
    )


def more_trials(needed: float, *, is_tie: bool) -> str:
    """`is_tie` says that the estimate is within two standard errors of the bound."""
    count = f"{float(f'{needed:.1g}'):,.0f}" if needed < 1e15 else f"{needed:.0e}"
    if is_tie:
        return f"The estimate is too close to the bound to tell. It would take n={count} or more."
    return f"The interval still holds the bound. About n={count} trials would decide."


def every_run(trials: int, error: float) -> str:
    """What so many runs that all kept the bound do show of the others."""
    share = -math.expm1(math.log(error) / trials)
    return (
        f"None of {trials:,} runs broke the bound, but no sample shows that every run keeps it: up "
        f'to {100 * share:.2g}% of runs may break it. A claim with kind="probability" can hold.'
    )


def too_few_for_quantile(delta: float | None, error: float, trials: int) -> str:
    """A limit on the 1 - delta quantile needs ln(1 / error) / delta trials to exist at all."""
    least = math.ceil(-math.log(error) / (delta or 1))
    if trials < least:
        return f"A claim with this probability needs at least n={least:,} trials."
    return (
        "The bound lies within the interval for that quantile. To narrow it, pass stop_early=False "
        f"and an n above {trials:,}."
    )
