"""Losses of a score and a label, elementwise and pure. Class labels are -1 and +1."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxconvex.analysis import safe
from jaxconvex.core import arguments
from jaxconvex.maths import kinks

__all__ = [
    "Loss",
    "absolute",
    "deviance",
    "exponential",
    "hinge",
    "huber",
    "huber_with",
    "logistic",
    "logistic2",
    "perceptron",
    "squared",
    "squared_hinge",
    "zero_one",
]


@dataclasses.dataclass(frozen=True)
class Loss:
    """A non-negative function of (score, y) with its constants as a function of the score.

    Attributes:
        name: What reports call it.
        formula: The elementwise function.
        margin: Whether the labels must be -1 and +1.
        lipschitz: A bound on the slope, or infinity.
        smoothness: A bound on the second derivative, or infinity.
        convex: Whether it is convex.
        kink: For a loss made of two lines that meet at height 0, a function from the label to the
            score where they meet.
    """

    name: str
    formula: Callable[[Array, Array], Array] = dataclasses.field(repr=False)
    margin: bool = False
    lipschitz: float = math.inf
    smoothness: float = math.inf
    convex: bool = True
    kink: Callable[[Array], Array] | None = dataclasses.field(default=None, repr=False)

    def __call__(self, score: ArrayLike, y: ArrayLike) -> Array:
        shapes = np.shape(score), np.shape(y)
        if np.broadcast_shapes(*shapes) not in shapes:
            raise ValueError(
                f"scores of shape {shapes[0]} do not match labels of shape {shapes[1]}"
            )
        self.check_labels(y)
        score = jnp.asarray(score, jnp.result_type(score, 0.0))
        return self.formula(score, jnp.asarray(y))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """The library's losses are pickled and copied by name, since their formulas cannot be."""
        if self in _HUBERS:
            return huber_with, (self.lipschitz,)
        return self.name if self._proved else super().__reduce_ex__(protocol)

    @property
    def _proved(self) -> bool:
        """Whether its constants are the library's own, not a user's declarations."""
        return self in _HUBERS or self == BY_NAME.get(self.name)

    def slope(self, score: Array, y: Array) -> Array:
        """The subgradient in the score, elementwise."""
        formula = self.formula if self._proved else safe(self.formula)
        return jax.grad(lambda s: jnp.sum(formula(s, y)))(score)

    def check_labels(self, y: ArrayLike) -> None:
        """Refuse labels other than -1 and +1 for a margin loss, unless they are traced."""
        if self.margin and not arguments.is_traced(y) and (np.abs(np.asarray(y)) != 1).any():
            found = np.unique(np.asarray(y)).tolist()
            hint = "; map 0/1 labels with 2 * y - 1" if set(found) <= {0, 1} else ""
            raise ValueError(
                f"the {self.name} loss needs two classes labelled -1 and +1, got "
                f"{len(found)} distinct labels: {found[:5]}{hint}"
            )


@jax.custom_jvp
def _softplus(x: Array) -> Array:
    return jnp.logaddexp(x, 0)


_softplus.defjvps(lambda dx, _, x: jax.nn.sigmoid(x) * dx)


@jax.custom_jvp
def _saturating_exp(x: Array) -> Array:
    return jnp.exp(x)


@_saturating_exp.defjvp
def _saturating_exp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Past overflow the value stays infinite, so that it is reported, and the slope stays finite,
    # so that a zero feature does not turn it into NaN.
    value = _saturating_exp(primals[0])
    return value, jnp.minimum(value, jnp.finfo(value.dtype).max) * tangents[0]


_HUBERS: set[Loss] = set()


@functools.cache
def huber_with(delta: float) -> Loss:
    """The Huber loss of r = s - y: r^2 / 2 up to |r| = delta, then delta (|r| - delta / 2)."""
    delta = arguments.positive("delta", delta)

    @jax.custom_jvp
    def of_residual(r: Array) -> Array:
        size = jnp.abs(r)
        return jnp.where(size <= delta, r**2 / 2, delta * (size - delta / 2))

    of_residual.defjvps(lambda dr, _, r: jnp.clip(r, -delta, delta) * dr)
    loss = Loss("huber", lambda s, y: of_residual(s - y), lipschitz=delta, smoothness=1.0)
    _HUBERS.add(loss)
    return loss


_LN2 = math.log(2)

zero_one = Loss(
    "zero_one",
    lambda s, y: jnp.where(jnp.isnan(s), s, (y * s <= 0).astype(s.dtype)),
    margin=True,
    convex=False,
)
"""1 if y s <= 0, else 0: a score of 0 is a mistake."""

hinge = Loss("hinge", lambda s, y: kinks.positive_part(1 - y * s), True, 1.0, kink=jnp.asarray)
"""max(0, 1 - y s)."""

squared_hinge = Loss(
    "squared_hinge", lambda s, y: kinks.positive_part(1 - y * s) ** 2, True, smoothness=2.0
)
"""max(0, 1 - y s)^2."""

perceptron = Loss(
    "perceptron", lambda s, y: kinks.positive_part(-y * s), True, 1.0, kink=jnp.zeros_like
)
"""max(0, -y s), with slope -y at 0."""

logistic = Loss("logistic", lambda s, y: _softplus(-y * s), True, 1.0, 0.25)
"""ln(1 + exp(-y s)). It dips below the zero-one loss; `logistic2` does not."""

logistic2 = Loss("logistic2", lambda s, y: _softplus(-y * s) / _LN2, True, 1 / _LN2, 0.25 / _LN2)
"""log2(1 + exp(-y s))."""

exponential = Loss("exponential", lambda s, y: _saturating_exp(-y * s), True)
"""exp(-y s)."""

deviance = Loss("deviance", lambda s, y: _softplus(-2 * y * s) / _LN2, True, 2 / _LN2, 1 / _LN2)
"""The binomial deviance, log2(1 + exp(-2 y s))."""

squared = Loss("squared", lambda s, y: (s - y) ** 2, smoothness=2.0)
"""(s - y)^2."""

absolute = Loss("absolute", lambda s, y: kinks.absolute(s - y), lipschitz=1.0, kink=jnp.asarray)
"""|s - y|."""

huber = huber_with(1.0)
"""The Huber loss with delta = 1."""

BY_NAME = {loss.name: loss for loss in list(globals().values()) if isinstance(loss, Loss)}
