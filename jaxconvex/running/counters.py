"""Whether a user's step does integer arithmetic that wraps round within a run.

`oracle.t` and `oracle.horizon` are 32-bit integers, and so are most counters in a state. Their
arithmetic is repeated on the host, with no limit on its size, at steps from the whole run.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxconvex.core.jaxprs import CALLS, Term, input_types, is_reused, source_line, walk
from jaxconvex.core.loops import Loop
from jaxconvex.core.randomness import IN_LOSS
from jaxconvex.running.integers import ENTRYWISE, RULES

_SAMPLES = 512

_CALLS = CALLS | {"checkpoint", "custom_jvp_call", "remat2"}

_LARGEST = 256
"""The most entries of an array that is followed."""

_TURNS = 48
"""How many times a loop's body or a step is run, to follow a counter that does not only add."""

_WHILE_TURNS = 8

_FOLLOWED = 2**16
"""The most steps for which a state's counter that does not only add is followed."""

_HASHING = 2**14
"""A state that is multiplied by this much at each step is a generator of random bits."""

_OF_BITS = {"and", "bitcast_convert_type", "random_fold_in", "random_seed", "xor"}

_OF_FLOATS = {"exp", "log", "log1p", "pow", "rsqrt", "sqrt"}


@dataclasses.dataclass(frozen=True)
class Counter:
    """A value at each of the steps that are tried, which run along the last axis of its arrays.

    Attributes:
        exact: For a few whole numbers or truth values that depend on the step alone, or else None.
        wrapped: At which of the steps it rests on an integer that overflowed, perhaps by entry.
        origin: The operation that overflowed.
    """

    exact: np.ndarray | None = None
    wrapped: Any = False
    origin: core.JaxprEqn | None = None

    @classmethod
    def of(cls, value: Any) -> "Counter":
        """A known value, if it is a few whole numbers."""
        is_known = isinstance(value, int | np.generic | np.ndarray) or _is_concrete(value)
        if not (is_known and np.size(value) <= _LARGEST and _is_whole(jnp.result_type(value))):
            return cls()
        return cls(np.array(value, float)[..., None])


def _steps_to_try(last: int) -> np.ndarray:
    """Whole numbers from 1 to `last`: all of the first, then spread evenly and geometrically."""
    even = np.linspace(1, last, _SAMPLES)
    geometric = np.geomspace(1, last, _SAMPLES)
    last_but_one = max(last - 1, 1)
    return np.unique(np.round([*even, *geometric, last_but_one]))


Hook = Callable[[list[Counter], np.ndarray], list[Counter]]
"""From the entries of a state at some steps, and the numbers of those, to some results."""


def refuse_overflow(first: list[Counter], step: Hook, answer: Hook, last: int) -> None:
    """Raise if a state or the answer rests on an overflow, in a run from `first` to step `last`.

    Counters to which a step only adds are known throughout. Others are followed from the first step
    for as long as that is cheap. Those may be hashes, so only what is made from them is refused.
    """
    steps = _steps_to_try(last)
    from_zero, from_one = (step([_like(x, value) for x in first], steps) for value in (0, 1))
    followed = list(map(_if_followed, first, from_zero, from_one))
    guess = [_summed(x, change, steps) for x, change in zip(followed, from_zero, strict=True)]
    adds = list(map(_has_added, guess, from_zero, step(guess, steps)))
    counting = [x if is_right else _unknown(x) for x, is_right in zip(guess, adds, strict=True)]
    after = step(counting, steps)
    _refuse([*first, *after, *answer(after, steps)], steps)
    if all(adds):
        return

    def refuse_uses(state: list[Counter], steps: np.ndarray) -> list[Counter]:
        after = step(state, steps)
        _refuse([*itertools.compress(after, adds), *answer(after, steps)], steps)
        return after

    reads_t = any(x.exact is not None and x.exact.shape[-1] > 1 for x in from_zero)
    early, state = _simulated(followed, step, min(last, _FOLLOWED), reads_t=reads_t)
    after = refuse_uses(state, early)
    for i, counter in enumerate(after):
        if np.any(counter.wrapped):
            since = early[np.argmax(_by_step(counter.wrapped))]
            counting[i] = Counter(wrapped=steps > since, origin=counter.origin)
    refuse_uses(counting, steps)


def _if_followed(start: Counter, from_zero: Counter, from_one: Counter) -> Counter:
    if start.exact is None or from_zero.exact is None or from_one.exact is None:
        return _unknown(start)
    is_generator = np.any(np.abs(from_one.exact - from_zero.exact) >= _HASHING)
    return _unknown(start) if is_generator else start


def _summed(start: Counter, change: Counter, steps: np.ndarray) -> Counter:
    """Between two steps that are tried, the change is taken to be linear in the step."""
    if start.exact is None or change.exact is None:
        return start
    changes = change.exact + np.zeros_like(steps)
    gaps = np.diff(steps)
    growth = (gaps - 1) * np.diff(changes) / 2
    between = gaps * changes[..., :-1] + growth
    added = np.insert(between.cumsum(-1), 0, 0, axis=-1)
    return dataclasses.replace(start, exact=start.exact + np.round(added))


def _has_added(before: Counter, change: Counter, after: Counter) -> bool:
    if before.exact is None:
        return True
    if after.exact is None or change.exact is None:
        return False
    return np.allclose(after.exact, before.exact + change.exact, rtol=1e-12, atol=0)


def _simulated(
    first: list[Counter], step: Hook, last: int, *, reads_t: bool
) -> tuple[np.ndarray, list[Counter]]:
    """Steps from the first on, and the exact state before each.

    Each round guesses that the counters go on changing as they just did, and keeps the steps up
    to the first at which one does otherwise. Unless the step `reads_t`, a state that comes back
    closes a cycle.
    """
    now = {i: x.exact for i, x in enumerate(first) if x.exact is not None}
    rates = {i: np.zeros_like(x) for i, x in now.items()}
    most_ahead = _FOLLOWED // max(1, *(x.size for x in now.values()))
    numbers: list[np.ndarray] = []
    found: dict[int, list[np.ndarray]] = {i: [] for i in now}
    seen: set[bytes] = set()
    t, length = 1, 2
    for _ in range(_TURNS):
        ahead = np.arange(min(length, most_ahead, last + 1 - t), dtype=float)
        guess = {i: now[i] + rates[i] * ahead for i in now}
        after = step([Counter(guess.get(i)) for i in range(len(first))], t + ahead)
        changes = {i: after[i].exact - guess[i] for i in now if after[i].exact is not None}
        differs = np.zeros(len(ahead), bool)
        for i, change in changes.items():
            differs |= _by_step(change != rates[i])
            differs |= _by_step(after[i].wrapped)
        count = int(np.argmax(differs)) + 1 if differs.any() else len(ahead)
        kept = np.unique([0, count - 1])
        numbers.append(t + ahead[kept])
        for i in now:
            found[i].append(guess[i][..., kept])
        t += count
        length = length if differs.any() else 64 * length
        wrapped = np.broadcast_to(_resting_on([after[i] for i in now]).wrapped, ahead.shape)
        if t > last or len(changes) < len(now) or wrapped[count - 1]:
            break
        rates = {i: change[..., count - 1 : count] for i, change in changes.items()}
        now = {i: guess[i][..., count - 1 : count] + rates[i] for i in now}
        state = b"".join(x.tobytes() for x in now.values())
        if state in seen and not reads_t:
            break
        seen.add(state)
    exact = {i: np.concatenate(parts, -1) for i, parts in found.items()}
    return np.concatenate(numbers), [Counter(exact.get(i)) for i in range(len(first))]


def _like(counter: Counter, value: float) -> Counter:
    return Counter() if counter.exact is None else Counter(np.full_like(counter.exact, value))


def _unknown(counter: Counter) -> Counter:
    return dataclasses.replace(counter, exact=None)


def _by_step(flags: Any) -> np.ndarray:
    """At each step, whether the flag of any entry is set."""
    return np.any(flags, tuple(range(np.ndim(flags) - 1)))


def run(program: Any, arguments: Sequence[Counter]) -> list[Counter]:
    """The outputs of an open or closed jaxpr. Nothing is known of any further arguments."""
    types = input_types(program)
    unknown = [Counter()] * (len(types) - len(arguments))
    terms = [Term(x, aval) for x, aval in zip([*arguments, *unknown], types, strict=True)]
    outputs = walk(program, terms, _apply, _CALLS, merge=False, is_opaque=is_reused)
    return list(map(_read, outputs))


def _refuse(results: Sequence[Counter], steps: np.ndarray) -> None:
    """Raise if any of these rests on an overflow."""
    for result in results:
        if result.origin and np.any(result.wrapped):
            step = steps[np.argmax(np.broadcast_to(_by_step(result.wrapped), steps.shape))]
            aval: Any = result.origin.outvars[0].aval
            raise OverflowError(
                f"an integer at {source_line(result.origin)} is too large for "
                f"{aval.dtype} by step {step:,.0f} of this run, and would "
                "wrap round: compute with floats, as in 1.0 * oracle.t, or with "
                "uint32 if it is meant to wrap"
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
    if name == "scan":
        return _scanned(Loop.of(eqn, inputs))
    if name == "while":
        return _repeated(Loop.of(eqn, inputs))
    if _resting_on(inputs).origin and _reads_bits(eqn, inputs):
        return [Counter()]
    if name in RULES:
        return [_computed(eqn, inputs)]
    return [_resting_on(inputs, by_entry=name in _OF_FLOATS)] * len(eqn.outvars)


def _reads_bits(eqn: Any, inputs: list[Counter]) -> bool:
    """Whether its result is the one that was meant, though an integer input has wrapped."""
    if eqn.primitive.name == "rem" and (divisor := inputs[1].exact) is not None:
        fractions, _ = np.frexp(divisor)
        return bool(np.all(fractions == 0.5))  # A power of two.
    return eqn.primitive.name in _OF_BITS and jnp.issubdtype(eqn.invars[-1].aval.dtype, jnp.integer)


def _computed(eqn: core.JaxprEqn, inputs: list[Counter]) -> Counter:
    """The result of an operation that has a rule, which is exact if it is on known integers."""
    name = eqn.primitive.name
    inherited = _resting_on(inputs, by_entry=name in ENTRYWISE)
    aval: Any = eqn.outvars[0].aval
    values = [x.exact for x in inputs]
    if any(value is None for value in values) or not _is_whole(aval.dtype) or aval.size > _LARGEST:
        return inherited
    with np.errstate(all="ignore"):
        result = RULES[name](eqn, *values)
    if result is None:
        return inherited
    exact = np.asarray(result, float)
    if aval.dtype == bool:
        return dataclasses.replace(inherited, exact=np.where(exact != 0, 1.0, 0.0))
    limits = jnp.iinfo(aval.dtype)
    overflows = (exact < limits.min) | (exact > limits.max)
    own = Counter(wrapped=overflows, origin=eqn)
    return dataclasses.replace(_resting_on([inherited, own], by_entry=True), exact=exact)


def _scanned(loop: Loop[Counter]) -> list[Counter]:
    """The outputs of a `scan`. Once its counters change evenly, it skips to its last turn."""
    length, count = loop.eqn.params["length"], len(loop.carry)
    order = range(length)[:: -1 if loop.eqn.params["reverse"] else 1]
    stacked = [Counter()] * (len(loop.eqn.outvars) - count)

    def turn(carry: list[Counter], i: int) -> tuple[list[Counter], list[Counter]]:
        slices = [_entry(x, order[i]) for x in loop.sliced]
        outputs = run(loop.body, [*loop.constants, *carry, *slices])
        return outputs[:count], list(map(_resting_on, zip(stacked, outputs[count:], strict=True)))

    carry = loop.carry
    for i in range(min(length, _TURNS)):
        before = carry
        carry, stacked = turn(before, i)
        if i > 1 or i + 2 >= length:
            continue
        changes = list(map(_change, before, carry))
        guess = [_moved(x, y, length - i - 2) for x, y in zip(carry, changes, strict=True)]
        last, last_stacked = turn(guess, length - 1)
        if all(map(_has_added, guess, changes, last)):
            return [*last, *last_stacked]
    if length > _TURNS:
        carry, stacked = turn(list(map(_unknown, carry)), length - 1)
    return [*carry, *stacked]


def _entry(counter: Counter, i: int) -> Counter:
    exact = None if counter.exact is None else counter.exact[i]
    return dataclasses.replace(_resting_on([counter]), exact=exact)


def _change(before: Counter, after: Counter) -> Counter:
    if before.exact is None or after.exact is None:
        return Counter()
    return Counter(after.exact - before.exact)


def _moved(counter: Counter, change: Counter, times: int) -> Counter:
    if counter.exact is None or change.exact is None:
        return _unknown(counter)
    return dataclasses.replace(counter, exact=counter.exact + times * change.exact)


def _repeated(loop: Loop[Counter]) -> list[Counter]:
    """The outputs of a `while`, whose turns are followed for as long as its test is known."""
    carry = loop.carry
    for _ in range(_WHILE_TURNS):
        (goes_on,) = run(loop.test, [*loop.test_constants, *carry])
        if goes_on.exact is not None and not goes_on.exact.any():
            return [dataclasses.replace(_resting_on([x, goes_on]), exact=x.exact) for x in carry]
        after = run(loop.body, [*loop.constants, *carry])
        carry = [_chosen(goes_on, pair) for pair in zip(carry, after, strict=True)]
        if goes_on.exact is None:
            break
    return [_resting_on(carry)] * len(carry)


def _resting_on(inputs: Sequence[Counter], *, by_entry: bool = False) -> Counter:
    spoilt = [x for x in inputs if x.origin and np.any(x.wrapped)]
    if not spoilt:
        return Counter()
    flags = np.broadcast_arrays(*(x.wrapped if by_entry else _by_step(x.wrapped) for x in spoilt))
    return Counter(wrapped=np.any(flags, axis=0), origin=spoilt[0].origin)


def _chosen(index: Counter, cases: Sequence[Counter]) -> Counter:
    """An overflow in a case that is not taken does no harm."""
    if index.exact is None:
        return _resting_on([index, *cases])
    taken = [index.exact == i for i in range(len(cases))]
    used = []
    for case, is_taken in zip(cases, taken, strict=True):
        used.append(dataclasses.replace(case, wrapped=case.wrapped & is_taken))
    result = _resting_on([index, *used], by_entry=True)
    values = [x.exact for x in cases if x.exact is not None]
    if len(values) < len(cases):
        return result
    return dataclasses.replace(result, exact=np.select(taken, values))


def _is_concrete(value: Any) -> bool:
    return isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)


def _is_whole(dtype: Any) -> bool:
    """Unsigned integers are left out, since hashes make them wrap on purpose."""
    return dtype == np.bool_ or jnp.issubdtype(dtype, jnp.signedinteger)
