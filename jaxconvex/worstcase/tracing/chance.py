"""Every way in which a step's rows and coins can fall."""

import dataclasses
import math
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxconvex.problems.draws import Sampling
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.reading.values import Fixed
from jaxconvex.worstcase.sdp.numbers import fraction
from jaxconvex.worstcase.tracing.recording import TooLarge

T = TypeVar("T")

MOST_RUNS = 2000
"""The largest tree of runs that is read."""

_COINS = ("_bernoulli", "_randint")

_SAME_CHANCE = 1e-6
"""A coin has the chance that was written if rounding changes neither side's by a larger part."""


class KeyPath(NamedTuple):
    """How a random key was derived.

    Attributes:
        places: The number of the step whose key it comes from, and of each part that was taken.
        calls: The split or fold that made each part. Two of those may give one key, or may not.
    """

    places: tuple[Any, ...]
    calls: tuple[Hashable, ...] = ()

    def part(self, place: int, call: Hashable) -> "KeyPath":
        return KeyPath((*self.places, place), (*self.calls, call))

    def overlaps(self, other: "KeyPath") -> bool:
        """Whether one may be the other, or be derived from it."""
        return all(mine == theirs for mine, theirs in zip(self.places, other.places, strict=False))


class TooManyRuns(TooLarge):
    """The tree of runs is too large to read."""

    def __init__(self, log10_count: float, detail: str) -> None:
        count = f"{round(10**log10_count):,}" if log10_count < 12 else f"1e{log10_count:.0f}"
        super().__init__(
            f"the rows and coins of this run make a tree of {count} runs, {detail}: take fewer "
            "steps or fewer losses"
        )


def log10_orders(sampling: Sampling | None, losses: int, steps: int) -> float:
    """The logarithm of the number of ways in which rows can be drawn."""
    if not (sampling and losses) or sampling.order == "cyclic":
        return 0.0
    draws = steps * sampling.batch
    if sampling.order == "independent":
        return draws * math.log10(losses)
    laps, rest = divmod(draws, losses)
    return laps * math.log10(math.factorial(losses)) + math.log10(math.perm(losses, rest))


def coin_of(eqn: core.JaxprEqn) -> str | None:
    """The name of the function of `jax.random` that this call is, if its outcomes are known."""
    if eqn.primitive.name != "jit" or eqn.params["name"] not in _COINS:
        return None
    filename = eqn.params["jaxpr"].jaxpr.debug_info.func_filename or ""
    is_of_jax = filename.startswith(os.path.dirname(jax.__file__) + os.sep)
    return eqn.params["name"] if is_of_jax else None


def sides(eqn: core.JaxprEqn, given: Sequence[Fixed]) -> list[tuple[Any, Fraction]]:
    """The outcomes of a coin and their chances. There are none if they would be too many."""
    if coin_of(eqn) == "_bernoulli":
        heads = _chance_of_heads(eqn, *given)
        return [(False, 1 - heads), (True, heads)] if 0 <= heads <= 1 else []
    low, high = (int(number.as_run.item()) for number in given)
    count = high - low
    fits = count <= MOST_RUNS and high <= jnp.iinfo(eqn.outvars[0].aval.dtype).max  # type: ignore[attr-defined]
    return [(number, Fraction(1, count)) for number in range(low, high)] if fits else []


def _chance_of_heads(eqn: core.JaxprEqn, p: Fixed) -> Fraction:
    """`bernoulli` asks whether a uniform multiple of epsilon is under p, which rounds p up.

    In float32, a chance of 1e-10 so becomes 1.2e-7.
    """
    if not math.isfinite(as_run := float(p.as_run.item())):
        return Fraction(-1)
    spacing = Fraction(float(jnp.finfo(p.as_run.dtype).eps))
    if any(inner.primitive.name == "sub" for inner in eqn.params["jaxpr"].jaxpr.eqns):
        spacing **= 2  # With mode="high", a second number fills the gaps.
    real = spacing * math.ceil(Fraction(min(max(as_run, 0), 1)) / spacing)
    written = fraction(min(max(float(p.precise.item()), 0), 1))
    return written if abs(real - written) <= _SAME_CHANCE * min(real, 1 - real) else real


@dataclasses.dataclass(frozen=True)
class Luck:
    """How a run's rows and coins have fallen so far, and the chance of that."""

    chance: Fraction = Fraction(1)
    rows: tuple[int, ...] = ()
    coins: Mapping[KeyPath, tuple[Hashable, Any]] = dataclasses.field(default_factory=dict)


class Dice:
    """Makes the choices of a script, and after those takes each first option.

    Attributes:
        untried: Scripts for the options that it has passed over.
    """

    def __init__(self, luck: Luck, script: tuple[int, ...] = ()) -> None:
        self.luck = luck
        self.untried: list[tuple[int, ...]] = []
        self._script = script
        self._made: tuple[int, ...] = ()

    def _choose(self, options: Sequence[tuple[T, Fraction]]) -> T:
        options = [option for option in options if option[1]]
        place = len(self._made)
        taken = self._script[place] % len(options) if place < len(self._script) else 0
        if place >= len(self._script):
            self.untried += [(*self._made, other) for other in range(len(options) - 1, 0, -1)]
        self._made += (taken,)
        outcome, chance = options[taken]
        self.luck = dataclasses.replace(self.luck, chance=self.luck.chance * chance)
        return outcome

    def rows(self, sampling: Sampling, losses: int) -> tuple[int, ...]:
        """Those of the next step."""
        for _ in range(sampling.batch):
            so_far = self.luck.rows
            place = len(so_far) % losses
            options: Sequence[int] = range(losses)
            if sampling.order == "cyclic":
                options = [place]
            elif sampling.order == "shuffled":
                options = [row for row in options if row not in so_far[len(so_far) - place :]]
            row = self._choose([(row, Fraction(1, len(options))) for row in options])
            self.luck = dataclasses.replace(self.luck, rows=(*so_far, row))
        return self.luck.rows[-sampling.batch :]

    def toss(self, key: KeyPath, call: Hashable, options: Sequence[tuple[T, Fraction]]) -> T:
        """The same call with the same key gives the same outcome again."""
        coins, kind = self.luck.coins, (call, *options)
        if key in coins and coins[key][0] == kind:
            return coins[key][1]
        if any(map(key.overlaps, coins)):
            raise Obstacle("two coins come from one key, and so are not independent: split it")
        outcome = self._choose(options)
        self.luck = dataclasses.replace(self.luck, coins={**coins, key: (kind, outcome)})
        return outcome


def outcomes(luck: Luck, work: Callable[[Dice], T]) -> Iterator[tuple[Luck, T]]:
    """The result of `work`, for each way in which its dice can fall."""
    scripts: list[tuple[int, ...]] = [()]
    while scripts:
        dice = Dice(luck, scripts.pop())
        result = work(dice)
        scripts += dice.untried
        yield dice.luck, result
