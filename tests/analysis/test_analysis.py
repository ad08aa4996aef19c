import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.nn import log_softmax, logsumexp, relu, sigmoid, softmax, softplus
from pytest import approx

from jaxconvex.analysis import Curvature, analysis, analyze
from jaxconvex.maths import kinks, sets
from jaxconvex.problems import losses

norm, inf = jnp.linalg.norm, np.inf
rng = np.random.default_rng(0)
X = rng.normal(size=(12, 4)).astype(np.float32)
Y = rng.choice(np.float32([-1, 1]), 12)
CLASSES, ROWS = rng.integers(0, 2, 12, np.int32), np.arange(12)
W0, BALL = np.zeros(4, np.float32), sets.Ball(3.0)
R = np.linalg.norm(X.astype(float), axis=1).max()
TOP = np.linalg.norm(X.astype(float), 2) ** 2 / 12
GRAM = X.T @ X


def scores(w):
    return X[:, :2] @ w.reshape(2, 2)


def hinge(w, z):
    return jnp.maximum(0, 1 - z[1] * (z[0] @ w))


def huber(r, delta=0.1, drop=0.5):
    return jnp.where(abs(r) < delta, 0.5 * r**2, delta * abs(r) - drop * delta**2)


CONVEX = {
    "least squares": lambda w: jnp.mean((X @ w - Y) ** 2),
    "least squares by a dot": lambda w: (X @ w - Y) @ (X @ w - Y),
    "lasso": lambda w: 0.5 * norm(X @ w - Y) ** 2 + 0.1 * norm(w, 1),
    "ridge": lambda w: jnp.sum(jnp.square(X @ w - Y)) + 0.1 * w @ w,
    "svm": lambda w: relu(1 - Y * (X @ w)).mean() + jnp.dot(w, w) / 2,
    "svm by where": lambda w: jnp.where(X @ w < 1, 1 - X @ w, 0).sum(),
    "logistic": lambda w: jnp.log(1 + jnp.exp(-Y * (X @ w))).mean(),
    "logistic by logaddexp": lambda w: jnp.logaddexp(0, -Y * (X @ w)).mean(),
    "logistic by sigmoid": lambda w: -(jnp.log(sigmoid(w)) + jnp.log(1 - sigmoid(w))).sum(),
    "logistic by optax": lambda w: optax.sigmoid_binary_cross_entropy(X @ w, CLASSES).mean(),
    "softmax": lambda w: (logsumexp(scores(w), 1) - scores(w)[ROWS, CLASSES]).mean(),
    "log-softmax": lambda w: -log_softmax(scores(w))[ROWS, CLASSES].mean(),
    "log of softmax": lambda w: -jnp.log(softmax(scores(w))[ROWS, CLASSES]).mean(),
    "logsumexp by hand": lambda w: w.max() + jnp.log(jnp.exp(w - w.max()).sum()),
    "chebyshev": lambda w: jnp.max(jnp.abs(X @ w - Y)),
    "geometric median": lambda w: norm(X - w, axis=1).sum(),
    "scaled norm": lambda w: norm(X[0] * w / -2),
    "group lasso": lambda w: jnp.sqrt(jax.ops.segment_sum(w**2, CLASSES[:4], 2)).sum(),
    "distance to a ball": lambda w: jnp.maximum(norm(w) - 1, 0),
    "three pieces": lambda w: jnp.stack(
        [w[0] ** 2 + w[1] ** 4, (2 - w[0]) ** 2 + (2 - w[1]) ** 2, 2 * jnp.exp(w[1] - w[0])]
    ).max(),
    "huber": lambda w: huber(X @ w - Y).mean(),
    "quadratic form": lambda w: 0.5 * w @ GRAM @ w - w.sum(),
    "deconvolution": lambda w: norm(jnp.convolve(w, Y), 3),
    "scan": lambda w: lax.scan(lambda c, x: (c + abs(x @ w), c), 0.0, X)[1].sum(),
    "cond": lambda w: lax.cond(jnp.sum(Y) < 99, norm, jnp.prod, w),
    "kinks": lambda w: kinks.l1_norm(w) + kinks.l2_norm(w) + kinks.max_norm(w) + kinks.maximum(w),
}

NOT_CONVEX = {
    "sine": (lambda w: jnp.sin(w).sum(), "sin"),
    "product": (lambda w: w[0] * w[1], "mul"),
    "root": (lambda w: jnp.sqrt(abs(w)).sum(), "sqrt"),
    "least of two squares": (lambda w: jnp.minimum(w[0] ** 2, (w[1] - 1) ** 2), "min"),
    "network": (lambda w: jnp.mean((relu(scores(w)) @ w[:2] - Y) ** 2), "dot_general"),
    "saddle": (lambda w: w @ jnp.diag(jnp.array([1, 1, 1, -1e-20])) @ w, "dot_general"),
    "signed squares": (lambda w: jnp.sqrt(jnp.sum(X[0] * w**2)), "sqrt"),
    "half norm": (lambda w: norm(w, 0.5), "pow"),
    "a gap in huber": (lambda w: huber(w, drop=0.6).sum(), "lt"),
    "another shift": (lambda w: jnp.log(jnp.exp(w - w.max()).sum()) + w.min(), "exp"),
    "no rule": (lambda w: jnp.sort(w)[1], "sort"),
    "zero times NaN": (lambda w: 0 * jnp.log(w).sum(), "log"),
    "infinite data": (lambda w: w @ jnp.full(4, inf), "dot_general"),
    "hidden from grad": (lambda w: lax.stop_gradient(w @ w), "stop_gradient"),
    "rounded": (lambda w: w.astype(int).sum() * 1.0, "convert_element_type"),
}


@pytest.mark.parametrize("f", CONVEX.values(), ids=CONVEX)
def test_textbook_objectives_are_proved_convex(f):
    found = analyze(f, W0)
    assert (found.curvature, found.reason) == ("convex", None)


@pytest.mark.parametrize(("f", "op"), NOT_CONVEX.values(), ids=NOT_CONVEX)
def test_others_are_not_and_the_operation_is_named(f, op):
    found = analyze(f, W0)
    assert found.curvature is Curvature.UNKNOWN
    assert found.reason.startswith(f"{op} at {__file__}:")


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
@pytest.mark.parametrize("outer", [norm, kinks.l1_norm])
def test_the_reason_has_the_users_line(wrap, outer):
    def f(w):
        inner = w**2 - 1
        return outer(inner)

    jax.make_jaxpr(outer)(W0)  # JAX now holds a trace that was made from another line.
    line = inspect.getsourcelines(f)[1] + 2
    assert f"{__file__}:{line}:" in analyze(wrap(f), W0).reason
    assert f"{__file__}:{line}:" in analyze(lambda w, z: wrap(f)(w - z), W0, rows=X).reason


@pytest.mark.parametrize(
    ("f", "curvature", "constants"),
    [
        (lambda w: 2.0, "constant", (0, 0, 2, 2)),
        (lambda w: w.sum() + 1, "affine", (2, 0, -5, 7)),
        (norm, "convex", (1, inf, 0, 3)),
        (kinks.l2_norm, "convex", (1, inf, 0, 3)),
        (lambda w: -norm(w, 1), "concave", (2, inf, -6, 0)),
        (lambda w: jnp.sum(0.5 * w * w), "convex", (3, 1, 0, 4.5)),
        (lambda w: kinks.l2_norm(w) ** 2, "convex", (6, 2, 0, 9)),
        (lambda w: jnp.sqrt(1 + w @ w), "convex", (1, 1, 1, 10**0.5)),
        (logsumexp, "convex", (1, 0.5, np.log(4) - 3, np.log(4) + 3)),
        (lambda w: jnp.sin(2 * w[0]), "unknown", (2, 4, -1, 1)),
    ],
)
def test_constants_over_a_ball(f, curvature, constants):
    found = analyze(f, W0, domain=BALL)
    assert found.curvature == curvature
    assert (found.lipschitz, found.smoothness, found.lower, found.upper) == approx(constants)


def test_a_mean_over_data_gets_the_top_eigenvalue():
    assert analyze(CONVEX["least squares"], W0).smoothness == approx(2 * TOP)
    assert analyze(CONVEX["least squares"], W0).lipschitz == inf
    assert analyze(lambda w: softplus(X @ w).mean(), W0).smoothness == approx(TOP / 4)


@pytest.mark.parametrize("chunk", [2**22, 24])
def test_a_plain_hinge_gets_the_largest_row_norm(chunk, monkeypatch):
    monkeypatch.setattr(analysis, "_CHUNK", chunk)
    found = analyze(hinge, W0, domain=BALL, rows=(X, Y))
    assert (found.curvature, found.smoothness, found.lower) == ("convex", inf, 0)
    assert (found.lipschitz, found.upper) == approx((R, 1 + 3 * R), rel=1e-14)


@pytest.mark.parametrize("loss", losses.BY_NAME.values(), ids=losses.BY_NAME)
def test_the_librarys_losses_get_their_declared_constants(loss):
    found = analyze(lambda w, z: loss(z[0] @ w, z[1]), W0, rows=(X, Y))
    assert (found.curvature == "convex", found.lower) == (loss.convex, 0)
    assert (found.lipschitz, found.smoothness) == approx(
        (loss.lipschitz * R, loss.smoothness * R**2)
    )


@pytest.mark.parametrize(
    "loss", [lambda s, k: logsumexp(s) - s[k], lambda s, k: -log_softmax(s)[k]]
)
def test_softmax_regression_row_by_row(loss):
    found = analyze(lambda w, z: loss(z[0] @ w, z[1]), np.zeros((4, 2)), rows=(X, CLASSES))
    assert (found.lipschitz, found.smoothness, found.lower) == approx((2**0.5 * R, R**2 / 2, 0))


def test_the_result_holds_for_every_row():
    def f(w, y):
        return y * norm(w)

    assert analyze(f, W0, rows=abs(Y)).curvature == "convex"
    assert "some rows" in analyze(f, W0, rows=Y).reason


def test_an_example_gives_only_its_shape():
    like = partial(analyze, w0=W0, domain=BALL, like=(W0, 1.0))
    assert (like(hinge).curvature, like(hinge).lipschitz, like(hinge).upper) == ("convex", inf, inf)
    assert like(lambda w, z: norm(w - z[0])).lipschitz == 1
    assert like(lambda w, z: abs(jnp.sign(z[0]) @ w)).lipschitz == 2
    assert like(lambda w, z: z[1] * norm(w)).curvature == "unknown"
    assert like(lambda w, z: logsumexp(w) - w[z[1].astype(int)]).curvature == "convex"
    assert like(lambda w, z: jnp.where(jnp.isnan(z[1]), -w @ w, 0)).curvature != "constant"


@pytest.mark.parametrize(
    ("domain", "lower"),
    [
        (sets.Box(0.0, 1.0), -1),
        (sets.Box(0.0, inf), -inf),
        (sets.Simplex(4.0), -2),
        (sets.Ball(2.0, np.full(4, 2.0)), -2),
    ],
)
def test_a_root_is_concave_where_the_domain_keeps_it_real(domain, lower):
    found = analyze(lambda w: -jnp.sqrt(w[0]), W0, domain=domain)
    assert (found.curvature, found.lipschitz, found.lower, found.upper) == ("convex", inf, lower, 0)
    assert "below 0" in analyze(lambda w: -jnp.sqrt(w[0] - 0.01), W0, domain=domain).reason


@pytest.mark.parametrize("kink", [lambda a, b: jnp.maximum(a, b), lambda a, b: abs(b - a)])
def test_rounding_does_not_hide_a_kink_at_the_edge_of_the_domain(kink):
    def f(w):  # The two meet at w = (0.5, 0.5).
        halves = 0.5 * (w - np.array([2, -1])) ** 2
        return kink(halves[0], halves[1])

    assert analyze(f, np.zeros(2), domain=sets.Box(0.5, 2.0)).smoothness == inf


def test_pytrees_and_arguments():
    def f(w, a):
        return abs(a * w["b"] + w["v"][1])

    box = sets.Box(0.0, {"b": 1.0, "v": np.array([10.0, 2.0])})
    found = analyze(f, {"v": np.zeros(2), "b": 0.0}, domain=box, args=(3.0,))
    assert (found.lipschitz, found.upper) == approx((10**0.5, 5))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: analyze(abs, W0), TypeError, "must return one number"),
        (lambda: analyze(norm, W0, domain=1.0), TypeError, "domain must be"),
        (lambda: analyze(norm, np.zeros(0)), ValueError, "at least one entry"),
        (lambda: analyze(hinge, W0, rows=(X, Y[1:])), ValueError, "share a leading axis"),
        (lambda: analyze(hinge, W0, rows=X, like=W0), ValueError, "not both"),
        (lambda: jax.jit(lambda a: analyze(lambda w: a @ w, W0))(W0), TypeError, "concrete"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
