"""Which rows a step sees. A draw is a function of the key and the step's number alone."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree

ORDERS = ("independent", "shuffled", "cyclic")

FOR_RISK, FOR_METHOD, FOR_OPTIMUM = 2**32 - 1, 2**32 - 2, 2**32 - 3
"""Numbers that no step has. Folded into a run's key, they give streams apart from its rows'."""

MOST_UNIFORM = 10
"""With up to this many rows, every order is equally likely. More are only well mixed."""


class Drawn(NamedTuple):
    """A step's batch: row indices, or a sampler's values. `scale` weights rows taken in turn."""

    items: PyTree
    scale: Array | None = None


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How a method takes its rows: their order, and how many at a step."""

    order: str = "independent"
    batch: int = 1

    def __post_init__(self) -> None:
        arguments.choice("order", self.order, ORDERS)
        object.__setattr__(self, "batch", arguments.count("batch", self.batch))

    def options(self) -> dict[str, int | str]:
        """The keywords that ask for it, where they are not the defaults."""
        given = dataclasses.asdict(self).items()
        return {name: value for name, value in given if value != getattr(Sampling, name)}

    def indices(self, key: Array, t: Array, n: int, thresholds: Array | None = None) -> Array:
        """The rows, of shape (len(t), batch), for the steps `t`, which count from 0.

        `thresholds` are the cumulative probabilities of all rows but the last, times 2**32.
        """
        t = t.astype(jnp.uint32)[:, None]
        slot = jnp.arange(self.batch, dtype=jnp.uint32)
        if self.order == "independent":
            high, low = _threefry(_words(key), t, slot)
            if thresholds is not None:
                return jnp.searchsorted(thresholds, high, side="right").astype(jnp.int32)
            return _below(high, low, n).astype(jnp.int32)
        if n * self.batch >= 2**32:
            raise ValueError(f"batches of {self.batch} are too large for passes over {n} rows")
        # t * batch + slot = lap * n + place, in pieces that cannot overflow.
        rest = t % n * self.batch + slot
        lap = t // n * self.batch + rest // n
        place = rest % n
        if self.order == "shuffled":
            permute = _permute_uniformly if n <= MOST_UNIFORM else _permute
            place = permute(_threefry(_words(key), lap, jnp.uint32(0)), place, n)
        return place.astype(jnp.int32)


def distribution(weights: ArrayLike | None, n: int) -> tuple[Array | None, Array | None]:
    """Probabilities, and their running sums as 32-bit integers, which float32 would blur."""
    if weights is None:
        return None, None
    if np.shape(weights) != (n,) or not n:
        raise ValueError(f"weights must have one entry for each of {n} rows: {np.shape(weights)}")
    if arguments.is_traced(weights):
        weights = jnp.asarray(weights)
        traced = jnp.where(weights >= 0, weights, jnp.nan) / jnp.sum(weights)
        sums = jnp.cumsum(lax.stop_gradient(traced))[:-1] * 2.0**32
        return traced, sums.astype(jnp.uint32)
    given = np.asarray(weights, float)
    arguments.finite("weights", given)
    if given.min() < 0 or not given.any():
        raise ValueError("weights must be non-negative and not all zero")
    chances = given / given.sum()
    last = np.flatnonzero(chances)[-1]
    ends = np.full(n - 1, 2**32 - 1, np.uint32)
    running = np.cumsum(chances)[:last]
    ends[:last] = np.minimum(running * 2.0**32, 2**32 - 1)
    return arguments.arrays("weights", chances), arguments.owned(ends)


def _words(key: Array) -> Array:
    return jax.random.bits(key, (2,), jnp.uint32)


@jax.jit  # So that its hundred operations are traced once.
def _threefry(key: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Threefry-2x32 of the counter (a, b). JAX's own is a loop on a CPU; unrolled it vectorises."""
    parity = key[0] ^ key[1] ^ jnp.uint32(0x1BD11BDA)
    keys = (key[0], key[1], parity)
    a = a + keys[0]
    b = b + keys[1]
    for group in range(1, 6):
        turns = (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24)
        for turn in turns:
            a = a + b
            rotated = b << turn | b >> (32 - turn)
            b = a ^ rotated
        a = a + keys[group % 3]
        b = b + keys[(group + 1) % 3] + group
    return a, b


@jax.jit(static_argnums=2)
def _below(high: Array, low: Array, n: int) -> Array:
    """floor(n * bits / 2**64) for 64 random bits: each chance is within 2**-64 of 1 / n."""
    middle = high * jnp.uint32(n)
    overflows = middle + _high_product(low, n) < middle
    carry = overflows.astype(jnp.uint32)
    return _high_product(high, n) + carry


def _high_product(a: Array, n: int) -> Array:
    """The upper half of a 32-bit product, without the 64-bit type that JAX may have turned off."""
    a1, a0 = a >> 16, a & 0xFFFF
    n1, n0 = n >> 16, n & 0xFFFF
    cross = a1 * n0 + (a0 * n0 >> 16)
    other_cross = a0 * n1 + (cross & 0xFFFF)
    return a1 * n1 + (cross >> 16) + (other_cross >> 16)


def _permute_uniformly(key: tuple[Array, Array], place: Array, n: int) -> Array:
    """One of the n! orders is drawn by its number, and read at this place by its Lehmer code.

    Digit i is the rank of entry i among those that come after it.
    """
    number = _below(*key, math.factorial(n))
    entry = jnp.zeros_like(place)
    for i in reversed(range(n)):
        digit = number // math.factorial(n - 1 - i) % (n - i)
        is_pushed_up = (i < place) & (entry >= digit)
        entry = jnp.where(i == place, digit, jnp.where(is_pushed_up, entry + 1, entry))
    return entry


def _permute(key: tuple[Array, Array], place: Array, n: int) -> Array:
    """A keyed permutation of range(n) that stores no table.

    It is a Feistel network on the cells of a grid just larger than n, applied again to any result
    that falls past n.
    """
    height = math.isqrt(n - 1) + 1
    width = -(-n // height)

    def noise(x: Array, turn: int, size: int) -> Array:
        x = (x + jnp.uint32(turn << 20) ^ key[0]) * jnp.uint32(0x85EBCA6B)
        x = ((x ^ x >> 15) + key[1]) * jnp.uint32(0xC2B2AE35)
        return _high_product((x ^ x >> 13) * jnp.uint32(0x9E3779B1), size)

    def mix(cell: Array) -> Array:
        a, b = cell // width, cell % width
        for turn in range(0, 8, 2):
            a = (a + noise(b, turn, height)) % height
            b = (b + noise(a, turn + 1, width)) % width
        return a * width + b

    def walk(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        cell, is_pending = carry
        cell = jnp.where(is_pending, mix(cell), cell)
        return cell, cell >= n

    def any_pending(carry: tuple[Array, Array]) -> Array:
        return carry[1].any()

    all_pending = jnp.ones(place.shape, bool)
    cell, _ = lax.while_loop(any_pending, walk, (place, all_pending))
    return cell
