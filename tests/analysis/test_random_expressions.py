"""Every claim about a random expression is checked against its values and subgradients.

JAXCONVEX_EXPRESSIONS sets how many are drawn, and JAXCONVEX_FIRST_SEED where to start.
"""

import collections
import os
import random
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy import special
from scipy.spatial.distance import cdist

from jaxconvex.analysis import analyze, value_and_subgradient
from jaxconvex.maths import kinks, sets
from jaxconvex.problems import losses

COUNT = int(os.environ.get("JAXCONVEX_EXPRESSIONS", 8))
FIRST = int(os.environ.get("JAXCONVEX_FIRST_SEED", 0))
POINTS = 64
# A short run compiles each expression; a long one is faster with each primitive compiled once.
run = jax.jit if COUNT <= 200 else lambda f: f

# V is a vector of three, S a scalar, K a vector of constants, C a number and M a matrix.
GRAMMAR = {
    "V": """
        V + V; V - V; V + K; K - V; V + S; V - S; C * V; K * V; V / 2; -V; M @ V; V @ M; V * V
        V[::-1]; V[np.array([0, 0, 2])]; jnp.stack([S, S, C]); jnp.cumsum(V); V.at[1].set(S)
        abs(V); jnp.maximum(V, C); jnp.maximum(V, V); jnp.minimum(V, C); jnp.minimum(V, V)
        jnp.clip(V, -1, 1); jax.nn.relu(V); kinks.positive_part(V); kinks.absolute(V)
        V ** 2; V ** 3; V ** 4; abs(V) ** 1.5; jnp.maximum(V, 0) ** 2; half_square(V)
        jnp.exp(V); jnp.cosh(V); jnp.tanh(V); jnp.sin(V); jax.nn.sigmoid(V); jnp.sign(V)
        jnp.sqrt(V); jnp.log(V); jnp.log1p(V); 1 / V; V ** 1.5; jnp.sqrt(1 + V ** 2)
        jax.nn.softplus(V); jnp.logaddexp(V, V); jnp.log(1 + jnp.exp(V)); jax.nn.log_softmax(V)
        jnp.log(jnp.exp(V) + 2 * jnp.exp(V)); jnp.log(jax.nn.sigmoid(V)); lax.stop_gradient(V)
        jax.nn.softmax(V); jnp.log(jax.nn.softmax(V)[::-1]); jnp.log(1 - jax.nn.sigmoid(K - w))
        jnp.where(K > 0, V, V); jnp.where(V > 0, V, V); spliced(V, C, C, C); larger(V, V)
        losses.hinge(V, Y); losses.squared_hinge(V, Y); losses.logistic(V, Y); losses.huber(V, K)
        losses.exponential(V, Y); losses.absolute(V, K); norm(M * V, axis=1); (M + V).max(0)
        jnp.hypot(V, V); jnp.hypot(V, C); jnp.hypot(S, V); jnp.hypot(V, K) ** 2; abs(V) ** 2
        optax.losses.huber_loss(V, K, delta=0.5); capped(V, C, C, C); floored(abs(V), C, C)
        x_log_x(V, C, C); x_log_x(w, 1.0, 1.0); xlogx(V); special.entr(V); special.entr(w)
        sigmoid(V); jnp.log(sigmoid(V)); log_loss(V, abs(K) / 2); jnp.log1p(-sigmoid(V))
        jnp.linalg.svdvals(M * V + V[:, None])
    """,
    "S": """
        V.sum(); V.mean(); K @ V; V @ V; V[1]; V.max(); V.min(); S + S; S - S; C * S; -S; S * S
        norm(V); norm(V, 1); norm(V, 3); norm(V, jnp.inf); norm(V) ** 2; jnp.std(V); dot(V)
        jnp.sqrt((K * V ** 2).sum() + C); jnp.sqrt(S); jnp.maximum(S, S); abs(S); S ** 2
        jax.nn.logsumexp(V); cross_entropy(V); jnp.log(jnp.exp(V).mean()); form(V, M + 2 * I)
        kinks.l2_norm(V); kinks.l1_norm(V); kinks.max_norm(V); kinks.maximum(V)
        form(V, gram(K, K)); form(V, gram(K, K) - I / 1024); summed_form(V, C * gram(K, K))
        norm(matrix(V, V), "nuc"); norm(matrix(V, V), 2); norm(matrix(V, V), -2)
        norm(matrix(V, V), "fro"); norm(matrix(V, V), 1); norm(matrix(V, V), jnp.inf)
        gram_sum(matrix(V, V)); (matrix(V, V) @ matrix(V, K).T).sum(); dot_log(V)
        jnp.max(M @ V + K); kinks.maximum(M @ V - K); jnp.min(K * (V @ M) + S)
    """,
}
GRAMMAR = {kind: re.split(r"\s*[;\n]\s*", text.strip()) for kind, text in GRAMMAR.items()}

# These can overflow, or have an infinite slope at the edge of the domain.
STEEP = re.compile(r"sqrt\((?!1 \+)|jnp\.log|exp|cosh|_log|xlogx|\.entr|log_loss")


def sigmoid(x):
    return 1 / (1 + jnp.exp(-x))


NAMES = {
    **{"optax": optax, "special": special, "sigmoid": sigmoid},
    **{"np": np, "jax": jax, "jnp": jnp, "lax": jax.lax, "kinks": kinks, "losses": losses},
    "norm": jnp.linalg.norm,
    "I": np.eye(3),
    "Y": np.array([1.0, -1.0, 1.0]),
    "half_square": lambda x: 0.5 * x * x,
    "dot": lambda x: 2 * x @ x,
    "form": lambda x, m: x @ m @ x,
    "larger": lambda a, b: jnp.where(a >= b, a, b),
    "spliced": lambda x, a, b, c: jnp.where(x < a, b * (x - a) ** 2, c * (x - a)),
    "capped": lambda x, a, b, c: b * jnp.minimum(x, a) ** 2 + c * (x - jnp.minimum(x, a)),
    "floored": lambda x, a, b: jnp.maximum(x, a) * (b * x - jnp.maximum(x, a) / 2),
    "x_log_x": lambda x, a, b: a * x * jnp.log(b * x),
    "xlogx": lambda x: special.xlogy(x, x),
    "dot_log": lambda x: -x @ jnp.log2(x),
    "log_loss": lambda s, y: -y * jnp.log(sigmoid(s)) - (1 - y) * jnp.log(1 - sigmoid(s)),
    "gram": lambda a, b: jnp.outer(a, a) + jnp.outer(b, b),
    "summed_form": lambda x, m: jnp.sum(x * (m @ x)),
    "matrix": lambda a, b: jnp.stack([a, b[::-1]]),
    "gram_sum": lambda u: (u @ u.T).sum(),
    "cross_entropy": lambda x: jax.nn.logsumexp(x) - x[2],
}

DOMAINS = [
    (sets.Whole(), lambda p: p),
    (sets.Ball(1.0), lambda p: p / np.linalg.norm(p, axis=1, keepdims=True).clip(1)),
    (sets.Ball(1.0, np.ones(3)), lambda p: 1 + p / np.linalg.norm(p, axis=1)[:, None].clip(1)),
    (sets.Box(0.0, 1.0), lambda p: p.clip(0, 1)),
    (sets.Box(-np.inf, 0.0), lambda p: -abs(p)),
    (sets.Box(0.5, 2.0), lambda p: (1 + p).clip(0.5, 2)),
    (sets.L1Ball(2.0), lambda p: p / (abs(p).sum(1, keepdims=True) / 2).clip(1)),
]


def expression(rng, kind, depth, data):
    """Source text. Small dyadic constants make exact ties common."""
    if kind == "C":
        return rng.choice(["(-2.0)", "(-0.5)", "0.0", "0.5", "1.0", "1.0", "2.0"])
    if kind == "K" and data and rng.random() < 0.7:
        return rng.choice(["z", "abs(z)", "jnp.tanh(z)"])
    if kind in "KM":
        row = [[rng.choice([-1.0, 0.0, 0.5, 1.0, 2.0]) for _ in range(3)] for _ in range(3)]
        return f"jnp.array({row[0] if kind == 'K' else row})"
    if depth <= 0:
        vectors = ["w", "w", "(w - K)", "(M @ w)", "(K * w)"]
        form = rng.choice(vectors if kind == "V" else ["w[0]", "(K @ w)"])
    else:
        form = f"({rng.choice(GRAMMAR[kind])})"

    def part(match):
        return expression(rng, match[0], depth - rng.choice([1, 1, 2]), data)

    return re.sub(r"\b[VSKCM]\b", part, form)


def check(seed):
    rng, draw = random.Random(seed), np.random.default_rng(seed)
    mode = rng.choice([None, None, "rows", "like"])
    source = expression(rng, "S", rng.choice([2, 3, 3, 4]), mode)
    domain, inside = rng.choice(DOMAINS)
    f, rows = eval(f"lambda w, z=None: {source}", NAMES), draw.integers(-4, 5, (2, 3)) / 2
    data = {None: {}, "rows": {"rows": rows}, "like": {"like": np.zeros(3)}}[mode]
    found = analyze(f, np.zeros(3), domain=domain, **data)
    convex = found.curvature in ("constant", "affine", "convex")
    concave = found.curvature in ("constant", "affine", "concave")
    case = f"seed {seed}, {domain}, {mode}: {source}\n{found}"
    assert (found.reason is None) == (convex or concave), case
    bounds = [found.lipschitz, found.smoothness, found.lower, found.upper]
    if not (convex or concave or np.isfinite(bounds).any()):
        return found

    # The ends of chords, on a grid and off it; then the chords' midpoints, and points near an end.
    grid = draw.integers(-2, 3, (POINTS // 2, 3)) / draw.choice([1, 2], (POINTS // 2, 1))
    grid[0] = 0
    a = inside(np.concatenate([grid, draw.normal(size=grid.shape)]))
    order = draw.permutation(POINTS)
    b = a[order]
    w = np.concatenate([a, (a + b) / 2, a + (b - a) / 1024])
    z = rows[seed % 2]

    def measure(w):
        return f(w, z), *value_and_subgradient(lambda w: f(w, z), w)

    value, same, slope = map(np.asarray, run(jax.vmap(measure))(w))
    if (convex or concave) and not STEEP.search(source):
        assert np.isfinite(slope).all(), case
    assert not np.isnan(value).any() or STEEP.search(source), case
    # Past 1e6, cancellation would test the arithmetic and not the claims.
    value = np.where(abs(value) < 1e6, value, np.nan)
    slope = np.where(np.isfinite(slope + value[:, None]), slope, np.nan)

    def at_most(claim, small, large):
        assert not (small > large + 1e-7 * (1 + abs(small))).any(), f"{claim}; {case}"

    size = 1e-7 * abs(value)
    rise, distance = value[None] - value[:, None], cdist(w, w)
    at_most("same value", abs(same - value), size)
    at_most("lower", found.lower, value)
    at_most("upper", value, found.upper)
    at_most("slope", np.linalg.norm(slope, axis=1), found.lipschitz)
    at_most("lipschitz", rise, found.lipschitz * distance + size)
    at_most("smoothness", cdist(slope, slope), found.smoothness * distance)
    ends, tangent = value[:POINTS] + value[order], slope @ w.T - (slope * w).sum(1)[:, None]
    for sign in [1] * convex + [-1] * concave:
        at_most("chord", sign * value[POINTS : 2 * POINTS], sign * ends / 2)
        at_most("subgradient", sign * tangent, sign * rise + size)
    return found


def test_no_claim_about_a_random_expression_is_wrong(x64):
    with np.errstate(all="ignore"):
        results = [check(seed) for seed in range(FIRST, FIRST + COUNT)]
    tally = collections.Counter(str(found.curvature) for found in results)
    tally["lipschitz"] = sum(found.lipschitz < np.inf for found in results)
    tally["smooth"] = sum(found.smoothness < np.inf for found in results)
    print(dict(tally))
    assert min(tally["convex"], tally["lipschitz"], tally["smooth"]) >= COUNT // 8
