"""Whether a user's step does integer arithmetic that wraps round within a run.

`oracle.t` and `oracle.horizon` are 32-bit integers, and so are most counters in a state. Their
arithmetic is repeated on the host, with no limit on its size, at steps from the whole run.
"""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxconvex.core.jaxprs import CALLS, Term, carried, source_line, walk
from jaxconvex.core.randomness import IN_LOSS

_SAMPLES = 512

_CALLS = CALLS | {"checkpoint", "custom_jvp_call", "remat2"}


@dataclasses.dataclass(frozen=True)
class Counter:
    """A value at each of the steps that are tried.

    Attributes:
        exact: For one whole number or truth value that depends on the step alone; otherwise None.
        wrapped: At which of the steps it rests on an integer that overflowed.
        origin: The operation that overflowed.
    """

    exact: np.ndarray | None = None
    wrapped: Any = False
    origin: core.JaxprEqn | None = None

    @classmethod
    def of(cls, value: Any) -> "Counter":
        """A known value, if it is one whole number."""
        is_known = isinstance(value, int | np.generic | np.ndarray) or _is_concrete(value)
        if not (is_known and np.ndim(value) == 0 and _is_whole(jnp.result_type(value))):
            return cls()
        return cls(np.array(value, float))


def steps_to_try(last: int) -> np.ndarray:
    """Whole numbers from 1 to `last`: all of the first, then spread evenly and geometrically."""
    spread = np.linspace(1, last, _SAMPLES), np.geomspace(1, last, _SAMPLES), [max(last - 1, 1)]
    return np.unique(np.concatenate(spread).round())


def counting_state(
    first: Sequence[Counter], step: Callable[[list[Counter]], list[Counter]], steps: np.ndarray
) -> list[Counter]:
    """Each entry of a state before these steps, if a step only adds a known number to it."""
    from_zero, from_one = (step([_like(x, start) for x in first]) for start in (0.0, 1.0))

    def summed(start: Counter, change: Counter, other: Counter) -> Counter:
        if start.exact is None or change.exact is None or other.exact is None:
            return dataclasses.replace(start, exact=None)
        if np.array_equal(other.exact, change.exact + 1):
            changes = np.broadcast_to(change.exact, steps.shape)
            gaps = np.diff(steps)
            between = gaps * changes[:-1] + (gaps - 1) * np.diff(changes) / 2
            return dataclasses.replace(start, exact=start.exact + np.append(0, between.cumsum()))
        return dataclasses.replace(start, exact=None)

    return list(map(summed, first, from_zero, from_one))


def _like(counter: Counter, value: float) -> Counter:
    return Counter() if counter.exact is None else Counter(np.array(value))


def run(program: Any, arguments: Sequence[Counter]) -> list[Counter]:
    """The outputs of an open or closed jaxpr."""
    variables = getattr(program, "jaxpr", program).invars
    terms = [Term(x, v.aval) for x, v in zip(arguments, variables, strict=True)]
    return list(map(_read, walk(program, terms, _apply, _CALLS, merge=False)))


def refuse_overflow(results: Sequence[Counter], steps: np.ndarray) -> None:
    """Raise if any of these rests on an overflow."""
    for result in results:
        if result.origin and np.any(result.wrapped):
            step = steps[np.argmax(np.broadcast_to(result.wrapped, steps.shape))]
            aval: Any = result.origin.outvars[0].aval
            raise OverflowError(
                f"an integer at {source_line(result.origin)} is too large for "
                f"{aval.dtype} by step {step:,.0f} of this run, and would "
                "wrap round: compute with floats, as in 1.0 * oracle.t"
            )


def _read(term: Term) -> Counter:
    return term.value if isinstance(term.value, Counter) else Counter.of(term.value)


def _apply(eqn: core.JaxprEqn, terms: tuple[Term, ...]) -> list[Counter]:
    inputs, name = list(map(_read, terms)), eqn.primitive.name
    if IN_LOSS in str(eqn.source_info.name_stack):
        return [_resting_on(inputs)] * len(eqn.outvars)
    if name == "select_n":
        return [_chosen(inputs[0], inputs[1:])]
    if name == "cond":
        sides = [run(branch, inputs[1:]) for branch in eqn.params["branches"]]
        return [_chosen(inputs[0], cases) for cases in zip(*sides, strict=True)]
    if name in ("scan", "while"):
        return [_resting_on([*inputs, *_inside_loop(eqn, inputs)])] * len(eqn.outvars)
    result = _resting_on(inputs)
    aval: Any = eqn.outvars[0].aval if eqn.outvars else None
    if name not in _RULES or any(x.exact is None for x in inputs) or not _is_whole(aval.dtype):
        return [result] * len(eqn.outvars)
    with np.errstate(all="ignore"):
        exact = np.asarray(_RULES[name](eqn, *(x.exact for x in inputs)), float)
    if aval.dtype == bool:
        return [dataclasses.replace(result, exact=1.0 * (exact != 0))]
    limits = jnp.iinfo(aval.dtype)
    overflows = (exact < limits.min) | (exact > limits.max)
    own = Counter(None, overflows, eqn)
    return [dataclasses.replace(_resting_on([result, own]), exact=exact)]


def _inside_loop(eqn: core.JaxprEqn, inputs: list[Counter]) -> list[Counter]:
    """The results of a loop's body, of whose carry nothing is known."""
    if eqn.primitive.name == "scan":
        body, constants = eqn.params["jaxpr"], inputs[: carried(eqn).start]
    else:
        body = eqn.params["body_jaxpr"]
        constants = inputs[eqn.params["cond_nconsts"] :][: eqn.params["body_nconsts"]]
    return run(body, constants + [Counter()] * (len(body.in_avals) - len(constants)))


def _resting_on(inputs: Sequence[Counter]) -> Counter:
    spoilt = [x for x in inputs if np.any(x.wrapped)]
    if not spoilt:
        return Counter()
    return Counter(
        None, np.any(np.broadcast_arrays(*(x.wrapped for x in spoilt)), 0), spoilt[0].origin
    )


def _chosen(index: Counter, cases: Sequence[Counter]) -> Counter:
    """An overflow in a case that is not taken does no harm."""
    if index.exact is None:
        return _resting_on([index, *cases])
    taken = [index.exact == i for i in range(len(cases))]
    used = [
        dataclasses.replace(x, wrapped=x.wrapped & i) for x, i in zip(cases, taken, strict=True)
    ]
    result = _resting_on([index, *used])
    values = [x.exact for x in cases if x.exact is not None]
    if len(values) < len(cases):
        return result
    return dataclasses.replace(result, exact=np.select(taken, values))


def _is_concrete(value: Any) -> bool:
    return isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)


def _is_whole(dtype: Any) -> bool:
    """Unsigned integers are left out, since hashes make them wrap on purpose."""
    return dtype == np.bool_ or jnp.issubdtype(dtype, jnp.signedinteger)


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *values: function(*values)


def _bitwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *values: function(*(x.astype(np.int64) for x in values))


_RULES: dict[str, Callable[..., Any]] = {
    **{name: _plain(getattr(operator, name)) for name in ["abs", "add", "mul", "neg", "sub"]},
    **{name: _plain(getattr(operator, name)) for name in ["eq", "ge", "gt", "le", "lt", "ne"]},
    "and": _bitwise(operator.and_),
    "clamp": _plain(lambda low, x, high: np.clip(x, low, high)),
    "convert_element_type": _plain(np.asarray),
    "div": _plain(lambda a, b: np.trunc(a / b)),
    "integer_pow": lambda eqn, x: x ** eqn.params["y"],
    "max": _plain(np.maximum),
    "min": _plain(np.minimum),
    "not": lambda eqn, x: 1 - x if eqn.outvars[0].aval.dtype == bool else -1 - x,
    "or": _bitwise(operator.or_),
    "rem": _plain(np.fmod),
    "shift_left": _plain(lambda a, b: a * 2**b),
    "shift_right_arithmetic": _plain(lambda a, b: np.floor(a / 2**b)),
    "shift_right_logical": _plain(lambda a, b: np.floor(a % 2**32 / 2**b)),
    "sign": _plain(np.sign),
    "square": _plain(np.square),
}
