"""When a check has had enough trials, and when it needs no closer look at rounding."""

import math

from jaxconvex.verdicts.judging import Judge
from jaxconvex.verdicts.report import Check, Verdict

_MOST_TRIALS = 20_000

_FIRST_LOOK = 32

_NEGLIGIBLE_SHARE = 1e-6
"""With an allowance this small a part of the bound, a tie needs no closer look."""


def looks(judge: Judge, n: int | None, *, stop_early: bool) -> list[int]:
    """The numbers of trials at which to judge, of which the last is at most the caller's `n`.

    They do not depend on how the trials are split into chunks, so neither does the report.
    """
    most = _most_trials(judge, n, stop_early=stop_early)
    if not (stop_early and judge.is_sequential):
        return [most]
    earlier = []
    size = _FIRST_LOOK
    while size < most:
        earlier.append(size)
        size += size // 4
    return [*earlier, most]


def _most_trials(judge: Judge, n: int | None, *, stop_early: bool) -> int:
    if not judge.is_random:
        return 1
    if judge.is_sequential:
        return n or _MOST_TRIALS
    if delta := judge.bound.delta:  # Four times what a run of no exceedances would need.
        enough = math.ceil(-4 * math.log(judge.error) / delta)
        allowed = n or _MOST_TRIALS
        return min(allowed, enough) if stop_early else allowed
    if judge.bound.kind == "always":
        return n or 256
    if judge.may_approximate:
        return n or 1024
    return min(n or 256, 256)


def is_hopeless(judge: Judge, check: Check) -> bool:
    """Whether the limit that the estimate calls for is infinite at any number of trials."""
    if check.estimate is None or check.trials < 256:
        return False
    return math.isinf(judge.end_needed(check.estimate))


def is_decided(check: Check) -> bool:
    """Whether it has a verdict that more trials need not improve on."""
    return check.verdict != Verdict.INCONCLUSIVE


def is_settled_roughly(check: Check) -> bool:
    """Whether more trials in the problem's own precision would be wasted."""
    if check.lower is None or check.upper is None or check.bound is None:
        return True
    if check.verdict == Verdict.INAPPLICABLE or check.lower > check.bound:
        return True
    if check.upper > check.bound:
        return False
    measured = check.lower if check.estimate is None else check.estimate
    room = check.bound - measured
    return stands(check) or check.allowance > room / 2


def stands(check: Check) -> bool:
    """Whether no closer look at rounding could change a first verdict."""
    if check.lower is None or check.upper is None or check.bound is None:
        return True
    if check.verdict == Verdict.INAPPLICABLE:
        return True
    if check.verdict == Verdict.HOLDS:
        is_clear = check.upper + check.allowance <= check.bound
        return is_clear or check.allowance <= _NEGLIGIBLE_SHARE * abs(check.bound)
    return check.lower <= check.bound < check.upper
