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

from jaxconvex.core.jaxprs import CALLS, Term, input_types, source_line, walk
from jaxconvex.core.loops import Loop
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
    even = np.linspace(1, last, _SAMPLES)
    geometric = np.geomspace(1, last, _SAMPLES)
    last_but_one = max(last - 1, 1)
    return np.unique(np.round([*even, *geometric, last_but_one]))


def counting_state(
    first: Sequence[Counter], step: Callable[[list[Counter]], list[Counter]], steps: np.ndarray
) -> list[Counter]:
    """Each entry of a state before these steps, if a step only adds a known number to it."""
    from_zero = step([_like(x, 0.0) for x in first])
    from_one = step([_like(x, 1.0) for x in first])

    def summed(start: Counter, change: Counter, other: Counter) -> Counter:
        unknown = dataclasses.replace(start, exact=None)
        if start.exact is None or change.exact is None or other.exact is None:
            return unknown
        if not np.array_equal(other.exact, change.exact + 1):
            return unknown
        # Between two steps that are tried, the change is taken to be linear in the step.
        changes = np.broadcast_to(change.exact, steps.shape)
        gaps = np.diff(steps)
        growth = (gaps - 1) * np.diff(changes) / 2
        between = gaps * changes[:-1] + growth
        added = np.append(0, between.cumsum())
        return dataclasses.replace(start, exact=start.exact + added)

    return list(map(summed, first, from_zero, from_one))


def _like(counter: Counter, value: float) -> Counter:
    return Counter() if counter.exact is None else Counter(np.array(value))


def run(program: Any, arguments: Sequence[Counter]) -> list[Counter]:
    """The outputs of an open or closed jaxpr. Nothing is known of any further arguments."""
    types = input_types(program)
    unknown = [Counter()] * (len(types) - len(arguments))
    terms = [Term(x, aval) for x, aval in zip([*arguments, *unknown], types, strict=True)]
    outputs = walk(program, terms, _apply, _CALLS, merge=False)
    return list(map(_read, outputs))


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
    name = eqn.primitive.name
    inputs = list(map(_read, terms))
    if IN_LOSS in str(eqn.source_info.name_stack):
        return [_resting_on(inputs)] * len(eqn.outvars)
    if name == "select_n":
        index, *cases = inputs
        return [_chosen(index, cases)]
    if name == "cond":
        index, *operands = inputs
        sides = [run(branch, operands) for branch in eqn.params["branches"]]
        return [_chosen(index, outputs) for outputs in zip(*sides, strict=True)]
    if name in ("scan", "while"):
        loop = Loop.of(eqn, inputs)
        inside = run(loop.body, loop.constants)  # Nothing is known of the carry.
        return [_resting_on(inputs + inside)] * len(eqn.outvars)
    if name in _RULES:
        return [_computed(eqn, inputs)]
    return [_resting_on(inputs)] * len(eqn.outvars)


def _computed(eqn: core.JaxprEqn, inputs: list[Counter]) -> Counter:
    """The result of an operation that has a rule, which is exact if it is on known integers."""
    inherited = _resting_on(inputs)
    aval: Any = eqn.outvars[0].aval
    values = [x.exact for x in inputs]
    if any(value is None for value in values) or not _is_whole(aval.dtype):
        return inherited
    rule = _RULES[eqn.primitive.name]
    with np.errstate(all="ignore"):
        exact = np.asarray(rule(eqn, *values), float)
    if aval.dtype == bool:
        return dataclasses.replace(inherited, exact=np.where(exact != 0, 1.0, 0.0))
    limits = jnp.iinfo(aval.dtype)
    overflows = (exact < limits.min) | (exact > limits.max)
    own = Counter(wrapped=overflows, origin=eqn)
    return dataclasses.replace(_resting_on([inherited, own]), exact=exact)


def _resting_on(inputs: Sequence[Counter]) -> Counter:
    spoilt = [x for x in inputs if np.any(x.wrapped)]
    if not spoilt:
        return Counter()
    flags = np.broadcast_arrays(*(x.wrapped for x in spoilt))
    return Counter(wrapped=np.any(flags, axis=0), origin=spoilt[0].origin)


def _chosen(index: Counter, cases: Sequence[Counter]) -> Counter:
    """An overflow in a case that is not taken does no harm."""
    if index.exact is None:
        return _resting_on([index, *cases])
    taken = [index.exact == i for i in range(len(cases))]
    used = []
    for case, is_taken in zip(cases, taken, strict=True):
        used.append(dataclasses.replace(case, wrapped=case.wrapped & is_taken))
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


def _not(eqn: Any, x: np.ndarray) -> np.ndarray:
    if eqn.outvars[0].aval.dtype == bool:
        return np.logical_not(x)
    return -1 - x


_OPERATORS = ["abs", "add", "mul", "neg", "sub", "eq", "ge", "gt", "le", "lt", "ne"]

_RULES: dict[str, Callable[..., Any]] = {
    **{name: _plain(getattr(operator, name)) for name in _OPERATORS},
    "and": _bitwise(operator.and_),
    "clamp": _plain(lambda low, x, high: np.clip(x, low, high)),
    "convert_element_type": _plain(np.asarray),
    "div": _plain(lambda a, b: np.trunc(a / b)),
    "integer_pow": lambda eqn, x: x ** eqn.params["y"],
    "max": _plain(np.maximum),
    "min": _plain(np.minimum),
    "not": _not,
    "or": _bitwise(operator.or_),
    "rem": _plain(np.fmod),
    "shift_left": _plain(lambda a, b: a * 2**b),
    "shift_right_arithmetic": _plain(lambda a, b: np.floor(a / 2**b)),
    "shift_right_logical": _plain(lambda a, b: np.floor(a % 2**32 / 2**b)),
    "sign": _plain(np.sign),
    "square": _plain(np.square),
}
