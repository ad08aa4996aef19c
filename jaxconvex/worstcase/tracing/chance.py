"""Every way in which a step's rows and coins can fall."""

import dataclasses
import math
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeVar

import jax
from jax.extend import core

from jaxconvex.problems.draws import Sampling
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.tracing.recording import TooLarge

T = TypeVar("T")

MOST_RUNS = 2000
"""The largest tree of runs that is read."""

KeyPath = tuple[int, ...]
"""The number of the step whose key it comes from, and then each split or fold."""

_COINS = ("_bernoulli", "_randint")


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

    def toss(self, key: KeyPath, options: Sequence[tuple[T, Fraction]]) -> T:
        """The same key gives the same outcome again."""
        coins, kind = self.luck.coins, tuple(options)
        if key in coins and coins[key][0] == kind:
            return coins[key][1]
        if any(key[: len(other)] == other[: len(key)] for other in coins):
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
