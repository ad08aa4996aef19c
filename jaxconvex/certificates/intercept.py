"""The certificate of a linear model whose intercept is not penalised.

A plane under the mean loss gives a lower bound: its least value with the penalty. Nothing holds a
free intercept back, so that bound is -inf unless the plane is level along it. It is made so: the
plane at the current intercept is mixed with one from beyond the best, which slopes the other way.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.certificates.landscapes import Landscape
from jaxconvex.certificates.minorants import Minorant
from jaxconvex.maths.penalties import ElasticNet, Penalty


class ExceptIntercept(Penalty):
    """An elastic net on every entry of w but the last."""

    net: ElasticNet
    is_entrywise = True

    def _value(self, x: Array) -> Array:
        return self.net._value(x[:-1])

    def _prox(self, x: Array, step: float | Array) -> Array:
        is_intercept = jnp.arange(x.size) == x.size - 1
        return jnp.where(is_intercept, x, self.net._prox(x, step))

    def floor_with_slope(self, v: Array, cap: Array) -> Array:
        return jnp.where(v[-1] == 0, self.net.floor_with_slope(v[:-1], cap), -jnp.inf)


def levelled(land: Landscape, x: np.ndarray, width: float, budget: float) -> Minorant:
    """A minorant at `x` with slope 0 in the last entry. Its height is -inf if none was found.

    Args:
        budget: About how much height may be lost. By convexity the loss is at most the slope times
            the intercept's shift, so the shift is as long as this allows.
    """
    here = land.minorant(x, width)
    tilt = here.slope[-1]
    if tilt == 0:
        return here
    shift = np.zeros_like(x)
    shift[-1] = -np.sign(tilt) * np.fmin(budget / abs(tilt), 1)
    beyond = land.minorant(x + shift, width)
    other_height = beyond.height - beyond.slope @ shift

    share = tilt / (tilt - beyond.slope[-1])
    if not 0 <= share <= 1:
        return Minorant(np.float64(-np.inf), here.slope)
    slope = here.slope + share * (beyond.slope - here.slope)
    slope[-1] = 0
    return Minorant(here.height + share * (other_height - here.height), slope)
