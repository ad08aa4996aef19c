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

from jaxconvex.analysis import subgradient
from jaxconvex.core import arguments
from jaxconvex.core.control import standard_modes
from jaxconvex.core.internal import internal
from jaxconvex.core.struct import documented
from jaxconvex.core.trees import floating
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
    """A non-negative function of a score s and a label y, with its constants as a function of s.

    Call it as `loss(score, y)`. The constants of a loss of your own count as declared, so `verify`
    searches for a counterexample to each.

    Attributes:
        name: What reports call it.
        formula: The elementwise function.
        margin: Whether the labels must be -1 and +1.
        lipschitz: A bound on the slope, or infinity.
        smoothness: A bound on the second derivative, or infinity.
        convex: Whether it is convex.
        kink: For a loss made of two lines that meet at height 0, a function from the label to the
            score where they meet.

    >>> def formula(s, y):
    ...     return jnp.maximum(y - s, (s - y) / 4)
    >>> pinball = jc.losses.Loss("pinball", formula, lipschitz=1.0)
    >>> float(pinball(3.0, 1.0))
    0.5
    """

    name: str
    formula: Callable[[Array, Array], Array] = dataclasses.field(repr=False)
    margin: bool = False
    lipschitz: float = math.inf
    smoothness: float = math.inf
    convex: bool = True
    kink: Callable[[Array], Array] | None = dataclasses.field(default=None, repr=False)

    @standard_modes()
    def __call__(self, score: ArrayLike, y: ArrayLike) -> Array:
        shapes = np.shape(score), np.shape(y)
        if np.broadcast_shapes(*shapes) not in shapes:
            raise ValueError(
                f"scores of shape {shapes[0]} do not match labels of shape {shapes[1]}"
            )
        self.check_labels(y)
        return self.formula(floating(score), jnp.asarray(y))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """The library's losses are pickled and copied by name, since their formulas cannot be."""
        if self in _HUBERS:
            return huber_with, (self.lipschitz,)
        return self.name if self.is_built_in else super().__reduce_ex__(protocol)

    @property
    @internal
    def is_built_in(self) -> bool:
        """Whether its constants are the library's own, not a user's declarations."""
        return self in _HUBERS or self == BY_NAME.get(self.name)

    def slope(self, score: Array, y: Array) -> Array:
        """The subgradient in the score, elementwise."""
        derivative = jax.grad if self.is_built_in else subgradient
        return derivative(lambda s: jnp.sum(self.formula(s, y)))(score)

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
    """The Huber loss of r = s - y: r^2 / 2 up to abs(r) = delta, then delta (abs(r) - delta / 2).

    Args:
        delta: Where the loss turns linear, and so its greatest slope. It is 1 for `huber`.

    >>> float(jc.losses.huber_with(1.0)(3.0, 0.0))
    2.5
    """
    delta = arguments.positive("delta", delta)

    @jax.custom_jvp
    def of_residual(r: Array) -> Array:
        size = jnp.abs(r)
        return jnp.where(size <= delta, r**2 / 2, delta * (size - delta / 2))

    of_residual.defjvps(lambda dr, _, r: jnp.clip(r, -delta, delta) * dr)
    loss = Loss("huber", lambda s, y: of_residual(s - y), lipschitz=delta, smoothness=1.0)
    _HUBERS.add(loss)
    return documented(loss, huber_with.__doc__)


def _loss(**constants: Any) -> Callable[[Callable[[Array, Array], Array]], Loss]:
    """Turns a formula into a `Loss` with the same name and docstring."""
    return lambda formula: documented(Loss(formula.__name__, formula, **constants), formula.__doc__)


_LN2 = math.log(2)


@_loss(margin=True, convex=False)
def zero_one(s: Array, y: Array) -> Array:
    """1 if y s <= 0, else 0: a score of 0 is a mistake. It is not convex.

    >>> float(jc.losses.zero_one(0.0, 1))
    1.0
    """
    return jnp.where(jnp.isnan(s), s, (y * s <= 0).astype(s.dtype))


@_loss(margin=True, lipschitz=1.0, kink=jnp.asarray)
def hinge(s: Array, y: Array) -> Array:
    """max(0, 1 - y s), the loss of a support vector machine.

    >>> float(jc.losses.hinge(0.25, 1))
    0.75
    """
    return kinks.positive_part(1 - y * s)


@_loss(margin=True, smoothness=2.0)
def squared_hinge(s: Array, y: Array) -> Array:
    """max(0, 1 - y s)^2.

    >>> float(jc.losses.squared_hinge(-1.0, 1))
    4.0
    """
    return kinks.positive_part(1 - y * s) ** 2


@_loss(margin=True, lipschitz=1.0, kink=jnp.zeros_like)
def perceptron(s: Array, y: Array) -> Array:
    """max(0, -y s), with slope -y at 0, so that SGD from 0 takes a whole step.

    >>> float(jc.losses.perceptron(2.0, -1))
    2.0
    """
    return kinks.positive_part(-y * s)


@_loss(margin=True, lipschitz=1.0, smoothness=0.25)
def logistic(s: Array, y: Array) -> Array:
    """ln(1 + exp(-y s)). It dips below the zero-one loss; `logistic2` does not.

    >>> round(float(jc.losses.logistic(0.0, 1)), 3)
    0.693
    """
    return _softplus(-y * s)


@_loss(margin=True, lipschitz=1 / _LN2, smoothness=0.25 / _LN2)
def logistic2(s: Array, y: Array) -> Array:
    """log2(1 + exp(-y s)), which lies above the zero-one loss.

    >>> round(float(jc.losses.logistic2(0.0, 1)), 3)
    1.0
    """
    return _softplus(-y * s) / _LN2


@_loss(margin=True)
def exponential(s: Array, y: Array) -> Array:
    """exp(-y s), the loss of boosting.

    >>> float(jc.losses.exponential(0.0, 1))
    1.0
    """
    return _saturating_exp(-y * s)


@_loss(margin=True, lipschitz=2 / _LN2, smoothness=1 / _LN2)
def deviance(s: Array, y: Array) -> Array:
    """The binomial deviance, log2(1 + exp(-2 y s)).

    >>> round(float(jc.losses.deviance(0.0, 1)), 3)
    1.0
    """
    return _softplus(-2 * y * s) / _LN2


@_loss(smoothness=2.0)
def squared(s: Array, y: Array) -> Array:
    """(s - y)^2, the loss of least squares.

    >>> float(jc.losses.squared(3.0, 1.0))
    4.0
    """
    return (s - y) ** 2


@_loss(lipschitz=1.0, kink=jnp.asarray)
def absolute(s: Array, y: Array) -> Array:
    """abs(s - y).

    >>> float(jc.losses.absolute(3.0, 1.0))
    2.0
    """
    return kinks.absolute(s - y)


huber = huber_with(1.0)

BY_NAME = {loss.name: loss for loss in list(globals().values()) if isinstance(loss, Loss)}
