"""Whether a program draws random numbers, and whether they all descend from the key it is given."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jax.extend import core

from jaxconvex.core.jaxprs import opened, source_line

IN_LOSS = "jaxconvex_loss"
"""The name of the scope in which the oracle evaluates losses, which tells them from the method."""

_DRAWS = {"random_bits", "random_gamma", "rng_bit_generator", "rng_uniform", "threefry2x32"}


@dataclasses.dataclass
class Noise:
    """A method's own randomness, apart from the rows that it is given.

    Attributes:
        seeded: Whether its result depends on `oracle.key`.
        fixed: A source line that draws from another key, and so draws the same in every trial.
        calls_back: Whether it calls code outside JAX, which may do anything.
        frozen: The hook, "init" or "step", that draws from a generator outside JAX as it is traced.
    """

    seeded: bool = False
    fixed: str | None = None
    calls_back: bool = False
    frozen: str | None = None


def noise_of(program: Any, *, key_at: int) -> Noise:
    """Follow the key, which is this one of its inputs, through a closed jaxpr."""
    noise = Noise()
    is_key = [i == key_at for i in range(len(program.in_avals))]
    noise.seeded = any(_follow(program, is_key, noise))
    return noise


def trace_noise(init: Any, step: Any, answer: Any, *, seeded: bool) -> Noise:
    """Follow the seed through three jaxprs. It is their first input, and the state comes next."""
    noise = Noise()

    def follow(program: Any, state: Sequence[bool]) -> list[bool]:
        known = [True, *state] if seeded else list(state)
        others = [False] * (len(program.in_avals) - len(known))
        return _follow(program, known + others, noise)

    first = follow(init, [])
    second = follow(step, first)
    noise.seeded = any([*first, *second, *follow(answer, second)])
    return noise


def _follow(
    program: Any, inputs: Sequence[bool], noise: Noise, caller: core.JaxprEqn | None = None
) -> list[bool]:
    """Which outputs depend on the seed, given which inputs do. `caller` is the outermost call."""
    jaxpr = opened(program)
    descended = {v for v, flag in zip(jaxpr.invars, inputs, strict=True) if flag}

    def descends(atom: Any) -> bool:
        return not isinstance(atom, core.Literal) and atom in descended

    for eqn in jaxpr.eqns:
        name, flags = eqn.primitive.name, list(map(descends, eqn.invars))
        results = [any(flags)] * len(eqn.outvars)
        if IN_LOSS not in str(eqn.source_info.name_stack):
            if name in _DRAWS and not any(flags):
                noise.fixed = noise.fixed or source_line(caller or eqn) or "an unknown line"
            noise.calls_back |= name in ("io_callback", "pure_callback")
            for inner in core.jaxprs_in_params(eqn.params):
                # A body's inputs are the last of its equation's.
                padded = [any(flags)] * len(inner.invars) + flags
                given = padded[len(padded) - len(inner.invars) :]
                outputs = _follow(inner, given, noise, caller or eqn)
                results = outputs if name == "jit" else results
        descended.update(v for v, flag in zip(eqn.outvars, results, strict=True) if flag)
    return list(map(descends, jaxpr.outvars))
