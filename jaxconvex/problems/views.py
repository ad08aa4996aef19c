"""The attributes of a problem that are those of its source or of its constants."""

from typing import Any

from jax import Array

from jaxconvex.core.internal import internal
from jaxconvex.core.trees import PyTree
from jaxconvex.problems.constants import LossConstants
from jaxconvex.problems.draws import Drawn, Sampling
from jaxconvex.problems.linear import Linear
from jaxconvex.problems.sources import Source


def _constant(name: str, doc: str) -> Any:
    return property(lambda self: getattr(self.constants, name), doc=doc)


def _part(name: str, doc: str, absent: Any = None) -> Any:
    return property(lambda self: self.source.parts().get(name, absent), doc=doc)


def _of_linear(read: Any, doc: str) -> Any:
    return property(lambda self: read(self.linear_source), doc=doc)


class Views:
    """Mixed into `Problem`."""

    source: Source
    constants: LossConstants

    lipschitz = _constant("lipschitz", "rho, for every loss on the domain, or infinity.")
    smoothness = _constant("smoothness", "beta, for every loss on the domain, or infinity.")
    strong_convexity = _constant("strong_convexity", "mu, for every loss on the domain, or 0.")
    loss_range = _constant("loss_range", "Limits (low, high) of the loss on the domain.")
    optimum = _constant("optimum", "The declared bracket on the least risk, or None.")
    minimiser = _constant("minimiser", "The declared minimiser, or None.")
    evidence = _constant("evidence", "Whether convexity is proved, and what was only declared.")

    data = _part("data", "The rows, or None.")
    weights = _part("weights", "The probability of each row, or None if all are equal.")
    thresholds = _part("thresholds", "The weights' running sums, times 2**32.")
    sampler = _part("sampler", "The function from a key to an example, or None.")
    exact_risk = _part("exact_risk", "A sampler's declared risk, or None.")
    args = _part("args", "An objective's further arguments.", absent=())

    link = _of_linear(lambda linear: linear.loss, "A linear problem's loss.")
    rows = _of_linear(lambda linear: linear.rows, "A linear problem's matrix, as in `rows @ w`.")
    y = _of_linear(lambda linear: linear.y, "A linear problem's labels.")
    l2 = _of_linear(lambda linear: linear.l2, "A linear problem's l2 strength, or None.")
    intercept = _of_linear(lambda linear: linear.intercept, "Whether it has a column of ones.")
    squares = _of_linear(lambda linear: linear.rows.squares(), "The squared norm of each row.")

    @property
    def x(self) -> Any:
        """A linear problem's features, with the intercept's column: an array unless sparse."""
        return self.rows if self.rows.is_sparse else self.rows.values

    @property
    @internal
    def linear_source(self) -> Linear:
        if self.source.linear is None:
            raise AttributeError("only a problem from linear_problem has features and labels")
        return self.source.linear

    @property
    def loss(self) -> Any:
        """The function that the problem was built from."""
        return self.source.loss

    @property
    def size(self) -> int:
        """The number of rows: 0 for a sampler or a plain objective."""
        return self.source.size

    @property
    def estimates_risk(self) -> bool:
        """Whether the risk can only be estimated from draws."""
        return self.source.estimates_risk

    def pointwise(self, w: PyTree, z: PyTree) -> Array:
        """The loss at one example."""
        return self.source.pointwise(w, z)

    def example(self, item: PyTree) -> PyTree:
        """The z that a drawn item stands for."""
        return self.source.example(item)

    def draw(self, sampling: Sampling, key: Array, t: Array) -> Any:
        """The batches of the steps `t`, which count from 0, along a leading axis."""
        return self.source.draw(sampling, key, t)

    def draw_one(self, key: Array) -> PyTree:
        """One z from the distribution."""
        return self.source.draw_one(key)

    def losses(self, w: PyTree) -> Array:
        """The loss of each row."""
        return self.source.losses(w)

    def average(self, values: Array) -> Array:
        """The mean of one value for each row, under the weights."""
        return self.source.average(values)

    def mean_loss(self, w: PyTree, drawn: Drawn | None = None) -> Array:
        """The loss averaged over a batch, or over the whole distribution."""
        return self.source.mean_loss(w, drawn)
