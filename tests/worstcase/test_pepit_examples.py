"""PEPit's examples, asked of jaxconvex through its public calls.

Each function here is given the arguments that PEPit's example gets, under PEPit's names, and
returns a bracket on the number that the example computes.
"""

import importlib
import math
import warnings

import from_papers
import jax
import numpy as np
import optax
import pytest

import jaxconvex as jc
from jaxconvex import quantities

pytestmark = pytest.mark.usefixtures("quick_compile")


EXAMPLES = []

QUICK = {"gradient_descent_qg_convex", "proximal_gradient", "sgd_overparametrized"}


def example(folder, name, **arguments):
    """Make a case of a function, and of the example in this module of `PEPit.examples`."""

    def register(bracket):
        module, marks = f"{folder}.{name}", () if name in QUICK else pytest.mark.slow
        EXAMPLES.append(pytest.param(module, arguments, bracket, id=module, marks=marks))
        return bracket

    return register


PLAIN = "unconstrained_convex_minimization"
COMPOSITE = "composite_convex_minimization"
FIXED_POINT = "fixed_point_problems"
LOW_DIMENSION = "low_dimensional_worst_cases_scenarios"
MONOTONE = "monotone_inclusions_variational_inequalities"
NONCONVEX = "nonconvex_optimization"
ONLINE = "online_learning"
POTENTIAL = "potential_functions"
STOCHASTIC = "stochastic_and_randomized_convex_minimization"


def worst(method, family, steps, quantity=quantities.excess_risk):
    return jc.worst_case(method, family, steps=steps, quantity=quantity, key=jax.random.key(0))


def descent(sizes):
    return jc.gd(sizes, output="last")


def square(v):
    return v @ v


# Smooth convex functions


@example(PLAIN, "gradient_descent", L=3.0, gamma=0.4, n=4)
def gradient_descent(L, gamma, n):
    return worst(descent(gamma), jc.ProblemClass(B=1.0, beta=L), n)


@example(PLAIN, "gradient_descent_quadratics", mu=0.3, L=3.0, gamma=0.25, n=4)
def descent_on_quadratics(mu, L, gamma, n):
    return worst(descent(gamma), jc.ProblemClass(B=1.0, beta=L, mu=mu, quadratic=True), n)


@example(PLAIN, "gradient_descent_silver_stepsize_convex", L=2.5, n=7)
def silver_steps(L, n):
    return worst(descent(jc.schedules.silver()), jc.ProblemClass(B=1.0, beta=L), n)


@example(PLAIN, "gradient_descent_silver_stepsize_strongly_convex", L=3.2, mu=0.2, n=4)
def strongly_convex_silver_steps(L, mu, n):
    sizes = from_papers.strongly_convex_silver_sizes(L, mu, doublings=int(math.log2(n)))
    return worst(
        descent(sizes), jc.ProblemClass(B=1.0, beta=L, mu=mu), n, quantities.squared_distance
    )


@example(PLAIN, "accelerated_gradient_convex", mu=0, L=2.0, n=4)
def nesterov(mu, L, n):
    return worst(jc.fista(), jc.ProblemClass(B=1.0, beta=L, mu=mu), n)


@example(PLAIN, "accelerated_gradient_convex_simplified", mu=0, L=3.0, n=5)
def nesterov_with_rational_momentum(mu, L, n):
    method = from_papers.nesterov(1 / L, lambda t: (t - 1) / (t + 2))
    return worst(method, jc.ProblemClass(B=1.0, beta=L, mu=mu), n)


@example(PLAIN, "accelerated_gradient_strongly_convex", mu=0.2, L=2.0, n=3)
def nesterov_with_constant_momentum(mu, L, n):
    def start(p, star):
        return p.f - star.f + mu / 2 * square(p.x - star.x)

    method = from_papers.nesterov(1 / L, lambda t: (L**0.5 - mu**0.5) / (L**0.5 + mu**0.5))
    return worst(method, jc.ProblemClass(beta=L, mu=mu, start=start), n)


@example(PLAIN, "heavy_ball_momentum", mu=0.2, L=2.0, alpha=0.25, beta=0.475**0.5, n=3)
def heavy_ball(mu, L, alpha, beta, n):
    method = descent(optax.sgd(alpha, momentum=beta))
    return worst(method, jc.ProblemClass(gap=1.0, beta=L, mu=mu), n)


@example(PLAIN, "optimized_gradient", L=3.0, n=4)
@example(LOW_DIMENSION, "optimized_gradient", L=2.0, n=3)
def ogm(L, n):
    return worst(jc.ogm(), jc.ProblemClass(B=1.0, beta=L), n)


@example(PLAIN, "optimized_gradient_for_gradient", L=3.0, n=4)
def ogm_g(L, n):
    return worst(
        from_papers.ogm_g(L, n), jc.ProblemClass(gap=1.0, beta=L), n, quantities.squared_gradient
    )


@example(PLAIN, "information_theoretic_exact_method", mu=0.05, L=2.0, n=4)
def item(mu, L, n):
    family = jc.ProblemClass(B=1.0, beta=L, mu=mu)
    return worst(from_papers.item(L, mu), family, n, quantities.squared_distance)


@example(PLAIN, "triple_momentum", mu=0.2, L=2.0, n=4)
def triple_momentum(mu, L, n):
    return worst(from_papers.triple_momentum(L, mu), jc.ProblemClass(B=1.0, beta=L, mu=mu), n)


# Functions with kinks


@example(PLAIN, "subgradient_method", M=2.0, n=5, gamma=0.15)
def subgradient_method(M, n, gamma):
    return worst(jc.gd(gamma, output="best"), jc.ProblemClass(B=1.0, rho=M), n)


@example(PLAIN, "subgradient_method_rsi_eb", mu=0.5, L=2.0, gamma=0.1, n=4)
def restricted_secants(mu, L, gamma, n):
    def secant(p, q, star):
        return p.g @ (p.x - star.x) - mu * square(p.x - star.x)

    def error_bound(p, q, star):
        return L**2 * square(p.x - star.x) - square(p.g)

    family = jc.ProblemClass(B=1.0, convex=False, conditions=[secant, error_bound])
    return worst(descent(gamma), family, n, quantities.squared_distance)


def under_a_parabola(L):
    """Convex functions with f - f* <= L/2 |x - x*|^2, so that each tangent lies under that too."""

    def tangent_is_under(p, q, star):
        return star.f - p.f - p.g @ (star.x - p.x) - square(p.g) / (2 * L)

    return jc.ProblemClass(B=1.0, conditions=[tangent_is_under])


@example(PLAIN, "gradient_descent_qg_convex", L=2.0, gamma=0.1, n=4)
def descent_under_a_parabola(L, gamma, n):
    return worst(descent(gamma), under_a_parabola(L), n)


@example(PLAIN, "gradient_descent_qg_convex_decreasing", L=2.0, n=4)
def shrinking_steps_under_a_parabola(L, n):
    return worst(descent(from_papers.shrinking_sizes(L, n)), under_a_parabola(L), n)


@example(PLAIN, "heavy_ball_momentum_qg_convex", L=3.0, n=4)
def heavy_ball_under_a_parabola(L, n):
    return worst(from_papers.averaging_heavy_ball(L), under_a_parabola(L), n)


# Penalties and domains


@example(COMPOSITE, "proximal_gradient", L=2.0, mu=0.3, gamma=0.6, n=3)
def proximal_gradient(L, mu, gamma, n):
    family = jc.ProblemClass(B=1.0, beta=L, mu=mu, penalty=True)
    return worst(descent(gamma), family, n, quantities.squared_distance)


@example(COMPOSITE, "proximal_gradient_quadratics", L=2.0, mu=0.3, gamma=0.95, n=3)
def proximal_gradient_on_quadratics(L, mu, gamma, n):
    family = jc.ProblemClass(B=1.0, beta=L, mu=mu, penalty=True, quadratic=True)
    return worst(descent(gamma), family, n, quantities.squared_distance)


@example(COMPOSITE, "accelerated_proximal_gradient", mu=0, L=2.0, n=4)
def fista(mu, L, n):
    return worst(jc.fista(), jc.ProblemClass(B=1.0, beta=L, mu=mu, penalty=True), n)


@example(COMPOSITE, "accelerated_proximal_gradient_simplified", mu=0, L=3.0, n=4)
def fista_with_rational_momentum(mu, L, n):
    method = from_papers.nesterov(1 / L, lambda t: (t - 1) / (t + 2))
    return worst(method, jc.ProblemClass(B=1.0, beta=L, mu=mu, penalty=True), n)


@example(COMPOSITE, "frank_wolfe", L=2.0, D=1.5, R=math.inf, center=None, n=4)
@example(LOW_DIMENSION, "frank_wolfe", L=3.0, D=2.0, n=3)
def frank_wolfe(L, D, n, **no_enclosing_ball):
    return worst(jc.frank_wolfe(), jc.ProblemClass(D=D, beta=L, constrained=True), n)


# Regret


@example(ONLINE, "online_gradient_descent", M=2.0, D=1.5, n=4)
def online_gradient_descent(M, D, n):
    family = jc.ProblemClass(D=D, rho=M, constrained=True)
    return worst(jc.sgd(D / (M * n**0.5), order="cyclic"), family, n, quantities.regret)


@example(ONLINE, "online_frank_wolfe", M=2.0, D=1.5, n=4)
def online_frank_wolfe(M, D, n):
    method = from_papers.online_frank_wolfe(D / (2 * M) * (3 / n) ** 0.75, (3 / n) ** 0.5)
    return worst(method, jc.ProblemClass(D=D, rho=M, constrained=True), n, quantities.regret)


# Finite sums, of n losses


@example(STOCHASTIC, "sgd", L=2.0, mu=0.3, gamma=0.5, v=0.7, R=1.5, n=3)
@example(STOCHASTIC, "sgd_overparametrized", L=2.0, mu=0.3, gamma=0.5, n=4)
def one_step_of_sgd(L, mu, gamma, n, v=0.0, R=1.0):
    family = jc.ProblemClass(B=R, beta=L, mu=mu, n=n, sigma_star=v)
    return worst(jc.sgd(gamma, output="last"), family, 1, quantities.squared_distance)


# Smooth functions that need not be convex


def smoothness(L):
    def slack(p, q, star):
        trapezium = q.f + (p.g + q.g) @ (p.x - q.x) / 2
        return p.f - trapezium + L / 4 * square(p.x - q.x) - square(p.g - q.g) / (4 * L)

    return slack


@example(NONCONVEX, "gradient_descent", L=2.0, gamma=0.4, n=4)
@example(LOW_DIMENSION, "gradient_descent", L=3.0, gamma=0.25, n=3)
def descent_without_convexity(L, gamma, n):
    """PEPit limits how far the run descends, not how far the function does.

    Smoothness is a condition here, so all that is known of star.f is that no iterate is under it.
    These steps always descend, so a gap of 1 is then a descent of at most 1. With `beta=L` there
    would also be room for one more step, and a smaller worst case.
    """
    family = jc.ProblemClass(gap=1.0, convex=False, conditions=[smoothness(L)])
    return worst(descent(gamma), family, n, quantities.least_squared_gradient)


def lojasiewicz(L, mu, alphas):
    """Each alpha adds a consequence of Rubbens, Hendrickx and Taylor (2025) for pairs of points."""

    def dominated(p, q, star):
        return square(p.g) - 2 * mu * (p.f - star.f)

    def consequence(alpha):
        def slack(p, q, star):
            under_p = p.f - star.f - square(p.g) / (2 * L)
            over_q = q.f - star.f + square(q.g) / (2 * L)
            gain = (1 - alpha) * (L + mu) * under_p - (L - mu) / (1 - alpha) * over_q
            return smoothness(L)(p, q, star) - alpha * gain / (2 * mu - alpha * (L + mu))

        return slack

    conditions = [dominated, *map(consequence, alphas)]
    return jc.ProblemClass(gap=1.0, beta=L, convex=False, conditions=conditions)


@example(NONCONVEX, "gradient_descent_quadratic_lojasiewicz_naive", L=2.0, mu=0.4, gamma=0.45, n=3)
def descent_on_lojasiewicz_functions(L, mu, gamma, n):
    return worst(descent(gamma), lojasiewicz(L, mu, alphas=[]), n)


@example(
    NONCONVEX,
    "gradient_descent_quadratic_lojasiewicz_intermediate",
    L=2.0,
    mu=0.4,
    gamma=0.45,
    n=2,
    alpha=0.1,
)
def the_same_with_one_consequence(L, mu, gamma, n, alpha):
    return worst(descent(gamma), lojasiewicz(L, mu, [alpha]), n)


@example(
    NONCONVEX, "gradient_descent_quadratic_lojasiewicz_expensive", L=2.0, mu=0.4, gamma=0.45, n=2
)
def the_same_with_every_consequence(L, mu, gamma, n):
    """PEPit's matrix inequalities stand for a whole interval of alphas, and these for a grid."""
    alphas = np.linspace(0, 2 * mu / (2 * L + mu), 65)[1:]
    return worst(descent(gamma), lojasiewicz(L, mu, alphas), n)


# Potentials


def rise(potential, t):
    """How much `potential(t, p, star)` grows in the step from t to t + 1."""

    def difference(run):
        after, before = map(run.at, run.state)
        return potential(t + 1, after, run.star) - potential(t, before, run.star)

    return quantities.define("rise of the potential", difference)


@example(POTENTIAL, "gradient_descent_lyapunov_1", L=2.0, gamma=0.5, n=5)
def potential_of_the_excess(L, gamma, n):
    """The rise scales with B^2, so it is at most 0 for every start if it is for B = 1."""

    def potential(t, p, star):
        return t * (p.f - star.f) + L / 2 * square(p.x - star.x)

    method = from_papers.remembering_descent(gamma)
    return worst(method, jc.ProblemClass(B=1.0, beta=L), 1, rise(potential, n))


@example(POTENTIAL, "gradient_descent_lyapunov_2", L=2.0, gamma=0.5, n=5)
def potential_with_the_gradient(L, gamma, n):
    def potential(t, p, star):
        distance = square(p.x - star.x)
        return (2 * t + 1) * L * (p.f - star.f) + t * (t + 2) * square(p.g) + L**2 * distance

    method = from_papers.remembering_descent(gamma)
    return worst(method, jc.ProblemClass(B=1.0, beta=L), 1, rise(potential, n))


@example(PLAIN, "robust_momentum", mu=0.5, L=2.0, lam=0.5)
def robust_momentum(mu, L, lam):
    """By what factor a step shrinks a potential, from any state, is a question for `rate`.

    This potential leaves no room for rounding, so the constants are simple fractions.
    """
    rate = 1 - lam * mu / L - (1 - lam) * (mu / L) ** 0.5
    method, potential = from_papers.robust_momentum(L, mu, rate)
    family = jc.ProblemClass(B=1.0, beta=L, mu=mu)
    key = jax.random.key(0)
    return jc.rate(method, family, quantity=potential, potential=potential, key=key).factor


# Fixed points of a map A. The oracle's g is the residual x - A x, which is 0 at star.


def lipschitz_maps(constant):
    def slack(p, q, star):
        return constant**2 * square(p.x - q.x) - square((p.x - p.g) - (q.x - q.g))

    return jc.ProblemClass(B=1.0, convex=False, conditions=[slack])


half_residual = quantities.define("squared half residual", lambda run: square(run.at(run.w).g / 2))


@example(FIXED_POINT, "halpern_iteration", n=5)
@example(LOW_DIMENSION, "halpern_iteration", n=3)
def halpern(n):
    return worst(
        from_papers.halpern(lambda t: 1 / (t + 1)),
        lipschitz_maps(1),
        n,
        quantities.squared_gradient,
    )


@example(FIXED_POINT, "optimal_contractive_halpern_iteration", n=4, gamma=1.2)
def contractive_halpern(n, gamma):
    method = from_papers.halpern(lambda t: (gamma**2 - 1) / (gamma ** (2 * t + 2) - 1))
    return worst(method, lipschitz_maps(1 / gamma), n, quantities.squared_gradient)


@example(FIXED_POINT, "krasnoselskii_mann_constant_step_sizes", n=4, gamma=0.7)
def krasnoselskii_mann(n, gamma):
    return worst(descent(gamma), lipschitz_maps(1), n, half_residual)


@example(FIXED_POINT, "krasnoselskii_mann_increasing_step_sizes", n=4)
def krasnoselskii_mann_with_growing_steps(n):
    t = np.arange(1, n + 1)
    return worst(descent(t / (t + 1)), lipschitz_maps(1), n, half_residual)


# Proximal steps of an operator A, or of a function. The oracle's g is A at the result of the step
# from x (Yosida's approximation), so that the step is x - size g.


def resolvents(size, mu=0.0):
    def monotone(p, q, star):
        apart = (p.x - size * p.g) - (q.x - size * q.g)
        return (p.g - q.g) @ apart - mu * square(apart)

    return jc.ProblemClass(B=1.0, convex=False, conditions=[monotone])


last_move = quantities.define("squared last move", lambda run: square(run.state[0] - run.state[1]))


@example(MONOTONE, "proximal_point", alpha=2.0, n=4)
@example(LOW_DIMENSION, "proximal_point", alpha=0.7, n=3)
def monotone_proximal_point(alpha, n):
    return worst(from_papers.remembering_descent(alpha), resolvents(alpha), n, last_move)


@example(MONOTONE, "accelerated_proximal_point", alpha=2.0, n=4)
@example(MONOTONE, "optimal_strongly_monotone_proximal_point", mu=0.1, n=4)
def optimal_proximal_point(n, alpha=1.0, mu=0.0):
    method = from_papers.optimal_proximal_point(alpha, mu)
    return worst(method, resolvents(alpha, mu), n, last_move)


@example(PLAIN, "proximal_point", gamma=0.4, n=4)
def convex_proximal_point(gamma, n):
    """The Moreau envelopes of the convex functions are the convex 1 / gamma-smooth functions."""

    def excess_after_the_step(run):
        before = run.at(run.state[1])
        return before.f - gamma / 2 * square(before.g) - run.star.f

    excess = quantities.define("excess of the function under the envelope", excess_after_the_step)
    family = jc.ProblemClass(B=1.0, beta=1 / gamma)
    return worst(from_papers.remembering_descent(gamma), family, n, excess)


def by_pepit(module, arguments):
    with warnings.catch_warnings(action="ignore"):
        members = vars(importlib.import_module(f"PEPit.examples.{module}"))
        (solve,) = (member for name, member in members.items() if name.startswith("wc_"))
        value, _ = solve(**arguments, solver="CLARABEL", verbose=-1)
    return value


@pytest.mark.parametrize(("module", "arguments", "bracket"), EXAMPLES)
def test_the_upper_end_is_pepits_value(module, arguments, bracket):
    found = bracket(**arguments)
    # Only the rises of potentials, which are 0, need the absolute tolerance.
    assert found.upper == pytest.approx(by_pepit(module, arguments), rel=1e-4, abs=1e-9)
    assert found.lower <= found.upper
    if "qg_convex" in module or "halpern" in module:  # A Huber function meets their conditions.
        assert found.lower == pytest.approx(found.upper, rel=1e-4)
