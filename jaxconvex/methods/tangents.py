"""The tangents that certificates rest on: where to take one, and how far to believe it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.analysis import value_and_subgradient
from jaxconvex.analysis.roundoff import SAFETY, allowance
from jaxconvex.core.precision import epsilon
from jaxconvex.core.trees import PyTree, flat, generic, ravel
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.methods.probes import Plane, all_around, on_a_line, refutation
from jaxconvex.problems.constraints import Constraint
from jaxconvex.problems.draws import Drawn
from jaxconvex.problems.problem import Problem

Tangent = Callable[[Array], tuple[Array, Array]]
"""From a flat point to a value and a flat slope."""

_TRIES = 4
"""At how many points a tangent is sought that no value refutes."""


def loss_tangent(problem: Problem, w: PyTree, drawn: Drawn | None = None) -> tuple[Array, Array]:
    """The mean loss and a flat subgradient, read from the loss itself wherever that is proved."""
    value, grad = problem.source.value_and_grad(w, drawn, problem.domain, by_reading=True)
    return value, flat(grad)


def risk_tangent(problem: Problem, w: PyTree) -> tuple[Array, Array]:
    """The same with the penalty."""
    value, grad = loss_tangent(problem, w)
    if problem.penalty is None:
        return value, grad
    extra, slope = value_and_subgradient(problem.penalty, w, by_reading=True)
    return value + extra, grad + flat(slope)


def off_ties(problem: Problem, x: Array, seed: Array | int = 0) -> Array:
    """A member in general position next to the flat point `x`.

    At a tie of a function with no proof, a slope may belong to a guard, or to two kinks that
    rounding sets apart. At a point in general position it is a true gradient.
    """
    if not problem.survey.has_loose_ties:
        return x
    inward = problem.domain.inward(x, seed)
    length = l2_norm(inward)
    size_in_steps = l2_norm(x) / jnp.where(length == 0, jnp.inf, length)
    share = epsilon(x) ** (2 / 3) * (1 + size_in_steps)
    return x + jnp.minimum(share, 1) * inward


def needs_testing(problem: Problem) -> bool:
    """Whether the risk's slope may be false at one point, though it is true at most."""
    found = problem.survey
    is_convex = problem.evidence.convex or problem.source.is_proved_convex
    is_proved = is_convex and (problem.penalty is None or not problem.penalty.is_users_own)
    return not found.is_readable or (found.has_loose_ties and not is_proved)


def tested_tangent(
    problem: Problem, x: Array, seed: Array | int = 0, *, thorough: bool
) -> tuple[Plane, Array]:
    """A tangent of the mean loss next to the flat point `x`, and whether values refute it.

    In place of one that they do refute, the tangent at the point that did so is tried.
    """
    _, restore = ravel(problem.w0)

    def near(x: Array, seed: Array | int) -> Plane:
        x = off_ties(problem, x, seed)
        return Plane(x, *loss_tangent(problem, restore(x)))

    if not needs_testing(problem):
        return near(x, seed), jnp.array(False)

    def attempt(last: tuple[Array, Array, Plane, Array]) -> tuple[Array, Array, Plane, Array]:
        tries, x, _, _ = last
        plane = Plane(*(part.astype(x.dtype) for part in near(x, seed + tries)))
        refuted, under = _against_values(problem, plane, seed + tries, thorough=thorough)
        return tries + 1, under, plane, refuted

    untried = jnp.int32(0), x, Plane(x, jnp.zeros((), x.dtype), x), jnp.array(True)
    _, _, plane, refuted = lax.while_loop(lambda s: s[3] & (s[0] < _TRIES), attempt, untried)
    return plane, refuted


def is_refuted_at(problem: Problem, x: Array, slope: Array | None = None) -> Array:
    """Whether values refute a slope of the mean loss at the flat point `x`: by default its own."""
    if not needs_testing(problem):
        return jnp.array(False)
    value, grad = _rough_tangent(problem, x)
    plane = Plane(x, value, grad if slope is None else slope)
    return _against_values(problem, plane, 0, thorough=True)[0]


def _against_values(
    problem: Problem, plane: Plane, seed: Array | int, *, thorough: bool
) -> tuple[Array, Array]:
    x, domain = plane.x, problem.domain
    _, restore = ravel(problem.w0)
    reach = domain.farthest(x)
    reach = jnp.where(reach < jnp.inf, reach, 1 + l2_norm(x)).astype(x.dtype)
    if thorough:
        points = all_around(plane, reach, lambda u: _rough_tangent(problem, domain.project(u))[1])
    else:
        points = on_a_line(x, reach * generic(x, seed) / x.size**0.5)
    members = jax.vmap(domain.project)(points)
    return refutation(lambda u: problem.mean_loss(restore(u)), plane, members, probe_error(problem))


def probe_error(problem: Problem) -> Callable[[Array], Array]:
    """`value_error`, less its costly part unless a custom derivative may hide a callback."""
    return functools.partial(_injected if problem.survey.is_readable else value_error, problem)


def value_error(problem: Problem, x: Array) -> Array:
    """An allowance for the risk's rounding error near the flat point `x`."""
    if linear := problem.source.linear:
        penalty = problem.penalised(jnp.zeros((), x.dtype), x)
        return SAFETY * (linear.rounding(x) + epsilon(x) * penalty)
    eps = epsilon(x)
    # Injected errors cannot enter a callback or a compound primitive, and nearby tangents can. The
    # closest points often share one error, and curvature hides it beyond sqrt(eps).
    scales = np.geomspace(64 * eps, 4 * eps**0.5, 4).repeat(8)
    rng = np.random.default_rng(0)
    nudges = scales[:, None] * rng.uniform(-1, 1, (scales.size, x.size))
    points = x * (1 + nudges).astype(x.dtype)
    seen = _worst_break(lambda x: _rough_tangent(problem, x), points, slack=0.0)
    return jnp.maximum(_injected(problem, x), SAFETY * seen)


def tangent_error(problem: Problem, x: Array, reach: Array) -> Array:
    """The same for a tangent at `x`, followed for a distance of `reach`."""
    if linear := problem.source.linear:
        slope_error = SAFETY * linear.slope_rounding(x)
    else:

        def slope(x: Array) -> Array:
            return _rough_tangent(problem, x)[1]

        errors = allowance(slope, x)
        # At a kink an injected error picks another subgradient, which is no error.
        largest_entry = jnp.max(jnp.abs(slope(x)))
        typical = SAFETY * epsilon(x) ** 0.5 * largest_entry
        is_rounding = jnp.isfinite(problem.smoothness) | (errors < typical)
        slope_error = jnp.linalg.norm(jnp.where(is_rounding, errors, 0))
    return value_error(problem, x) + slope_error * reach


def has_false_slopes(problem: Problem, x: Array, reach: Array) -> Array:
    """Whether values within `reach` of `x` refute a tangent that no proof vouches for.

    That a function is convex and that a custom derivative is right are then its author's
    declarations, so they are searched for a counterexample as others are.
    """
    is_convex = problem.evidence.convex or problem.source.is_proved_convex
    is_vouched_for = is_convex and problem.survey.is_readable
    if is_vouched_for and all(constraint.is_vouched_for for constraint in problem.constraints):
        return jnp.array(False)
    _, restore = ravel(problem.w0)
    points = _members_around(problem, x, reach)

    def refutes(tangent: Tangent, earlier: tuple[Constraint, ...], error: Array) -> Array:
        def where_defined(x: Array, rest: tuple[Constraint, ...] = earlier) -> tuple[Array, Array]:
            if not rest:
                return jax.tree.map(lambda part: part.astype(x.dtype), tangent(x))
            return lax.cond(
                rest[0].cut(restore(x), problem.args).inside,
                lambda: where_defined(x, rest[1:]),
                lambda: (jnp.array(jnp.nan, x.dtype), x),
            )

        return _worst_break(where_defined, points, slack=epsilon(x) ** 0.5) > SAFETY * error

    refuted = jnp.array(False)
    if not is_vouched_for:
        error = value_error(problem, x)
        refuted = refutes(lambda x: _rough_tangent(problem, x), problem.constraints, error)
    for i, constraint in enumerate(problem.constraints):
        if not constraint.is_vouched_for:

            def tangent(x: Array, constraint: Constraint = constraint) -> tuple[Array, Array]:
                cut = constraint.cut(restore(x), problem.args)
                return cut.depth, cut.normal

            error = allowance(lambda x: tangent(x)[0], x)
            refuted |= refutes(tangent, problem.constraints[:i], error)
    return refuted


def _members_around(problem: Problem, x: Array, reach: Array) -> Array:
    """Points of the domain in general position, at several scales up to about `reach` from `x`."""
    shares = jnp.geomspace(1e-3, 1, 8, dtype=x.dtype).repeat(4)
    scales = reach * shares[:, None] / x.size**0.5
    directions = jax.vmap(generic, (None, 0))(x, jnp.arange(len(scales)))
    moves = scales * directions
    moves = jnp.concatenate([moves, 7 / 8 * moves])  # Close pairs show a slope that is too steep.

    def member(move: Array, seed: Array) -> Array:
        return off_ties(problem, problem.domain.project(x + move), seed)

    return jax.vmap(member)(moves, jnp.arange(len(moves)))


def _rough_tangent(problem: Problem, x: Array) -> tuple[Array, Array]:
    """The mean loss and its slope, with no care for ties."""
    if problem.source.linear:
        return loss_tangent(problem, x)
    found = problem.source.survey()._replace(has_loose_ties=False)
    _, restore = ravel(problem.w0)
    w = restore(x)
    value, grad = value_and_subgradient(problem.mean_loss, w, found=found, by_reading=True)
    return value, flat(grad)


def _injected(problem: Problem, x: Array) -> Array:
    _, restore = ravel(problem.w0)
    return allowance(lambda w: problem.penalised(problem.mean_loss(w), w), restore(x))


def _worst_break(tangent: Tangent, points: Array, *, slack: float) -> Array:
    """The most by which the tangent at one of these points rises above the value at another.

    Args:
        slack: The share of the terms in that comparison which is not counted.
    """
    values, grads = lax.map(tangent, points)

    def worst(one: tuple[Array, Array, Array]) -> Array:
        point, value, grad = one
        rises = grad * (points - point)
        sizes = jnp.sum(jnp.abs(rises), 1) + jnp.abs(value)
        breaks = jnp.sum(rises, 1) - (values - value) - slack * sizes
        return jnp.max(jnp.where(jnp.isfinite(breaks), breaks, 0))

    return jnp.max(lax.map(worst, (points, values, grads)))
