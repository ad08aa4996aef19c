"""The loops and branches of a jaxpr, for a walk that runs their bodies in a way of its own."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from jax import Array, lax
from jax.extend import core

from jaxconvex.core.jaxprs import carried

V = TypeVar("V")
"""What a walk holds for one input."""

S = TypeVar("S")
"""What a walk passes along a loop for its own ends."""


@dataclasses.dataclass(frozen=True)
class Loop(Generic[V]):
    """A `scan` or a `while`, with its inputs sorted by the part that they play.

    Attributes:
        body: Takes the constants, the carry and one slice of each sliced input, in that order.
        test_constants: Those of a `while`'s test, which takes them and then the carry.
        carry: As it is before the first step.
    """

    eqn: core.JaxprEqn
    body: core.ClosedJaxpr
    test_constants: list[V]
    constants: list[V]
    carry: list[V]
    sliced: list[V]

    @classmethod
    def of(cls, eqn: core.JaxprEqn, inputs: Sequence[V]) -> "Loop[V]":
        is_scan = eqn.primitive.name == "scan"
        for_test = 0 if is_scan else eqn.params["cond_nconsts"]
        passed = carried(eqn)
        return cls(
            eqn=eqn,
            body=eqn.params["jaxpr" if is_scan else "body_jaxpr"],
            test_constants=list(inputs[:for_test]),
            constants=list(inputs[for_test : passed.start]),
            carry=list(inputs[passed.start : passed.stop]),
            sliced=list(inputs[passed.stop :]),
        )

    @property
    def test(self) -> core.ClosedJaxpr:
        """The program that says whether a `while` goes on."""
        return self.eqn.params["cond_jaxpr"]

    def scan(self, step: Callable[[S, list[V]], tuple[S, list[V]]], state: S) -> tuple[S, list[V]]:
        """The last state and a `scan`'s outputs, with `step(state, inputs)` for its body."""
        count = len(self.carry)

        def turn(before: tuple[S, list[V]], slices: list[V]) -> tuple[tuple[S, list[V]], list[V]]:
            state, carry = before
            state, outputs = step(state, [*self.constants, *carry, *slices])
            return (state, outputs[:count]), outputs[count:]

        (state, last), stacked = lax.scan(
            turn,
            init=(state, self.carry),
            xs=self.sliced,
            length=self.eqn.params["length"],
            reverse=self.eqn.params["reverse"],
        )
        return state, [*last, *stacked]


def switch(
    eqn: core.JaxprEqn, run: Callable[..., Any], index: Array, operands: Sequence[Any]
) -> Any:
    """The outputs of a `cond`, with `run(branch, *operands)` for each of its branches."""
    branches = [functools.partial(run, branch) for branch in eqn.params["branches"]]
    return lax.switch(index, branches, *operands)
