import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex import bounds
from jaxconvex.verdicts.judging import decide

pytestmark = pytest.mark.usefixtures("quick_compile")


@pytest.fixture
def problem(rows):
    return jc.linear_problem(jc.losses.hinge, *rows, domain=jc.sets.Ball(2.0))


def plain_hinge(w, z):
    return jnp.maximum(0, 1 - z[1] * (z[0] @ w))


def coin(key):
    return 1.0 * jax.random.bernoulli(key, 0.25)


def squared(w, z):
    return (w - z) ** 2


def test_a_true_bound_holds_and_the_interval_covers(problem, key):
    report = jc.verify(bounds.sgd_lipschitz, problem, steps=[100, 400], key=key)
    assert report.verdict == "holds" and [c.bound for c in report.checks] == pytest.approx(
        [0.2, 0.1]
    )
    check = report.checks[0]
    others = jc.trials(problem, jc.sgd(), steps=100, n=2000, key=jax.random.key(1))
    assert check.lower < others.value.mean() - report.optimum.upper < check.upper <= check.bound
    assert (
        check.trials < 1000 and check.step_size == pytest.approx(0.2) and -0.8 < report.rate < -0.3
    )
    data = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    again = jax.random.wrap_key_data(np.array(data["record"]["key"], "uint32"))
    assert jc.verify(bounds.sgd_lipschitz, problem, steps=[100, 400], key=again).to_dict() == data


def test_a_bound_below_the_true_excess_is_violated(problem, key):
    report = jc.verify(bounds.sgd_lipschitz.scaled(0.05), problem, steps=100, key=key)
    assert report.verdict == "violated" and report.checks[0].lower > 0.01


def test_too_few_trials_are_inconclusive(problem, key):
    report = jc.verify(bounds.sgd_lipschitz, problem, steps=100, n=5, key=key)
    assert (report.verdict, report.checks[0].trials) == ("inconclusive", 5)


@pytest.mark.parametrize(
    ("loss", "domain", "unmet"),
    [("hinge", None, "bounded domain"), ("zero_one", jc.sets.Ball(1.0), "convex")],
)
def test_an_unmet_hypothesis_is_named(rows, key, loss, domain, unmet):
    problem = jc.linear_problem(getattr(jc.losses, loss), *rows, domain=domain)
    report = jc.verify(bounds.sgd_lipschitz, problem, steps=100, key=key)
    assert report.verdict == "inapplicable" and report.hypotheses[unmet].basis == "unmet"
    assert unmet in str(report) and report.checks[0].trials == 0


def test_a_sweep_shares_its_seeds(problem, key):
    report = jc.verify(bounds.sgd_lipschitz, problem, steps=100, step_sizes=[1e-4, 0.2], key=key)
    assert [c.verdict for c in report.checks] == ["violated", "holds"] and report.rate is None
    runs = jc.trials(problem, jc.sgd(0.2), steps=100, n=2000, key=key)
    mean = np.mean(np.asarray(runs.value)[: report.checks[1].trials])
    assert report.checks[1].estimate == pytest.approx(float(mean) - report.optimum.upper, abs=1e-5)


def test_the_chance_of_error_is_shared_among_the_checks(problem, key):
    def first_interval(steps, error):
        options = {"steps": steps, "error": error, "n": 64, "stop_early": False}
        check = jc.verify(bounds.sgd_lipschitz, problem, key=key, **options).checks[0]
        return check.lower, check.upper

    one_of_four = first_interval([100, 200, 300, 400], error=0.04)
    assert one_of_four == pytest.approx(first_interval([100], error=0.01))
    assert one_of_four != pytest.approx(first_interval([100], error=0.04))


def test_high_probability_claims_are_judged_by_their_quantile(problem, key):
    true = bounds.sgd_high_probability
    level = jc.verify(true, problem, steps=100, key=key).checks[0]
    assert level.verdict == "holds" and level.lower < level.estimate < level.upper
    false = dataclasses.replace(true, value=lambda c, T: 0.8 * level.estimate)
    assert jc.verify(false, problem, steps=100, key=key).verdict == "violated"


def test_a_close_claim_of_high_probability_can_spend_all_its_trials(key):
    """After two steps the excess is 1/16 or 9/16, each with probability 1/2."""
    problem = jc.Problem(squared, [-1.0, 1.0], 0.0, domain=jc.sets.Ball(1.0))
    method = jc.sgd(0.25, output="last")
    claim = jc.Bound("half", lambda c, T: 0.2, method, kind="probability", delta=0.55)
    quick = jc.verify(claim, problem, steps=2, key=key)
    assert quick.verdict == "inconclusive" and "stop_early=False" in str(quick)
    (check,) = jc.verify(claim, problem, steps=2, key=key, n=4000, stop_early=False).checks
    assert (check.verdict, check.trials) == ("holds", 4000)


@pytest.mark.slow
def test_a_plain_hinge_gets_the_linear_problems_bound(rows, key):
    x, y = rows[0][:, :4] * 3, rows[1]
    own = jc.Problem(plain_hinge, (x, y), np.zeros(4), domain=jc.sets.Ball(2.0))
    linear = jc.linear_problem(jc.losses.hinge, x, y, domain=jc.sets.Ball(2.0))
    report = jc.verify(bounds.sgd_lipschitz, own, steps=100, key=key)
    assert report.verdict == "holds" and {s.basis for s in report.hypotheses.values()} == {"proved"}
    assert report.checks[0].bound == pytest.approx(bounds.sgd_lipschitz.at(linear, 100), rel=1e-5)
    assert report.optimum.gap <= 1e-6


def test_a_false_declaration_makes_the_verdict_inapplicable(rows, key):
    own = jc.Problem(plain_hinge, rows, np.zeros(20), domain=jc.sets.Ball(2.0), lipschitz=0.5)
    report = jc.verify(bounds.sgd_lipschitz, own, steps=100, key=key)
    assert report.verdict == "inapplicable" and "not 0.5-Lipschitz" in str(report)


@pytest.mark.slow_cases("change1")
@pytest.mark.parametrize(
    ("change", "unmet"),
    [
        ({"formula": lambda s, y: 1 + jnp.sin(3 * y * s) / 3}, "convex"),
        ({"lipschitz": 0.5}, "Lipschitz"),
    ],
)
def test_the_constants_of_a_users_loss_are_only_declared(rows, key, change, unmet):
    loss = dataclasses.replace(jc.losses.hinge, **change)
    problem = jc.linear_problem(loss, *rows, domain=jc.sets.Ball(2.0))
    report = jc.verify(bounds.sgd_lipschitz, problem, steps=100, key=key)
    assert report.verdict == "inapplicable" and not report.hypotheses[unmet].met


@pytest.mark.slow_cases("method1")
@pytest.mark.parametrize("method", [None, jc.ellipsoid()])
def test_a_declared_optimum_that_a_run_beats_is_refuted(key, method):
    problem = jc.Problem(jnp.abs, None, 1.0, domain=jc.sets.Ball(1.0), optimum=0.9)
    report = jc.verify(bounds.gd_lipschitz, problem, steps=100, key=key, method=method)
    assert report.verdict == "inapplicable"


def test_one_concave_row_among_thousands_is_found(key):
    z = np.where(np.arange(20_000) == 7, -1.0, 1.0)
    problem = jc.Problem(lambda w, z: z * w**2, z, 0.0, domain=jc.sets.Ball(1.0))
    assert not jc.verify(bounds.gd_lipschitz, problem, key=key).hypotheses["convex"].met


def test_float32_neither_hides_nor_invents_a_violation(key):
    """Each step halves the distance to 1000, so 13 leave an excess of 0.0149."""
    problem = jc.Problem(lambda w: w * w - 2000 * w + 1e6, None, 0.0, minimiser=1000.0)
    false = jc.Bound("false", lambda c, T: 1e-4, jc.gd(0.25, output="last"), kind="always")
    check = jc.verify(false, problem, steps=13, key=key).checks[0]
    assert check.verdict == "violated" and check.estimate == pytest.approx(1e6 / 4**13, rel=1e-3)
    true = jc.Bound("true", lambda c, T: 1e6 * 0.81**T, jc.gd(0.05, output="last"), kind="always")
    assert jc.verify(true, problem, steps=300, key=key).verdict == "inconclusive"


def test_a_missing_subgradient_is_no_violation(key):
    problem = jc.Problem(lambda w: -jnp.sqrt(w), None, 0.0, domain=jc.sets.Box(0, 1), optimum=-1)
    claim = jc.Bound("mine", lambda c, T: 1.0, jc.gd(0.1), kind="always")
    assert jc.verify(claim, problem, steps=10, key=key).verdict == "inapplicable"


def test_unproved_convexity_is_reported_as_sampled(key):
    problem = jc.Problem(lambda w: w**2 + jnp.cos(w), None, 1.0, domain=jc.sets.Ball(1.0))
    claim = jc.Bound("mine", lambda c, T: 1.0, jc.gd(0.1), [jc.hypotheses.convex], "always")
    report = jc.verify(claim, problem, steps=10, key=key)
    assert report.hypotheses["convex"].basis == report.optimum.basis == "sampled"


@pytest.mark.slow_cases("known")
@pytest.mark.parametrize(
    "declared",
    [{"risk": lambda w: (w - 0.25) ** 2 + 3 / 16}, {"optimum": 3 / 16}],
    ids=["known risk", "estimated risk"],
)
def test_own_method_and_bound_on_a_sampler(key, declared):
    """A running mean of coin flips has expected excess 3 / 16 / T."""
    mean = jc.method(lambda w: w, lambda w, step: w - step.grad(w) / (2 * step.t))
    exact = jc.Bound("variance", lambda c, T: 3 / 16 / T, mean)
    box = jc.sets.Box(0.0, 1.0)
    problem = jc.Problem(squared, coin, 0.5, domain=box, loss_range=(0, 1), **declared)
    verdicts = [
        jc.verify(exact.scaled(f), problem, steps=4, n=8000, key=key).verdict for f in (1.3, 1, 0.7)
    ]
    assert verdicts == ["holds", "inconclusive", "violated"]


def test_without_a_range_only_an_approximate_verdict_is_given(key):
    problem = jc.Problem(squared, jax.random.normal, 1.0, risk=lambda w: w**2 + 1, optimum=1.0)
    claim = jc.Bound("<b>[red]$x$", lambda c, T: 10.0, jc.sgd(0.1))
    strict = jc.verify(claim, problem, steps=20, n=256, key=key)
    loose = jc.verify(claim, problem, steps=20, n=256, key=key, approximate=True)
    assert strict.verdict == "inconclusive" and strict.to_dict()["checks"][0]["upper"] is None
    assert loose.verdict == "holds" and "holds (approximate)" in str(loose)
    assert claim.name in str(loose) and "&lt;b&gt;[red]" in loose._repr_html_()
    wild = jc.verify(claim, problem, steps=20, n=256, key=key, method=jc.sgd(1e3), approximate=True)
    assert wild.verdict == "violated" and wild.checks[0].diverged == 256


def test_a_large_rounding_allowance_never_gives_holds():
    assert decide(1.0, 1.00001, 1.00001, allowance=1e-4) == "holds"
    assert decide(0.05, 0.04, 0.04, allowance=2.0) == "inconclusive"
    assert decide(0.05, 3.0, 3.0, allowance=2.0) == "violated"


def test_a_bound_is_a_value(problem):
    assert bounds.sgd_lipschitz.at(problem, 400) == pytest.approx(0.1)
    assert bounds.sgd_lipschitz.step_size(problem, 400) == pytest.approx(0.1)
    assert bounds.sgd_lipschitz.steps_for(problem, 0.1) in (400, 401)
    with pytest.raises(ValueError, match="'smooth everywhere'"):
        bounds.fista.at(problem, 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": []}, "empty"),
        ({"steps": 0}, "steps"),
        ({"n": 0}, "n must"),
        ({"error": 1}, "error"),
    ],
)
def test_bad_input_is_refused(problem, key, options, message):
    with pytest.raises(ValueError, match=message):
        jc.verify(bounds.sgd_lipschitz, problem, key=key, **options)


def test_a_sample_cannot_show_that_every_run_keeps_a_bound_but_a_range_can(key):
    problem = jc.linear_problem(
        jc.losses.absolute, np.ones((2000, 1)), np.arange(2000) == 0, domain=jc.sets.Ball(1.0)
    )

    def check(limit):
        claim = jc.Bound("mine", lambda c, T: limit, jc.sgd(1.0, output="last"), kind="always")
        return jc.verify(claim, problem, steps=1, key=key).checks[0]

    unsettled = check(0.1)
    assert unsettled.verdict == "inconclusive" and unsettled.upper >= 0.999
    assert f"{100 * (1 - 0.0005 ** (1 / 256)):.2g}% of runs" in unsettled.note
    assert check(3.0).verdict == "holds"


def test_a_wide_bracket_on_the_least_risk_gives_no_figure(key):
    problem = jc.Problem(lambda w: w**2 + 1, None, 1.0, optimum=(0.0, 1.0))
    claim = jc.Bound("mine", lambda c, T: 0.1, jc.gd(0.25), kind="always")
    report = jc.verify(claim, problem, steps=[10, 20], key=key)
    assert report.rate is None and [check.ratio for check in report.checks] == [None, None]
    assert report.checks[0].lower < 0.1 < 1 < report.checks[0].upper


def test_a_declared_risk_that_the_draws_refute_gets_no_verdict(key):
    problem = jc.Problem(
        lambda w, z: (w - z) ** 2,
        jax.random.normal,
        1.0,
        domain=jc.sets.Ball(2.0),
        risk=lambda w: (w**2 + 1) / 2,
    )
    report = jc.verify(jc.Bound("mine", lambda c, T: 1.0, jc.sgd(0.1)), problem, steps=2, key=key)
    assert report.verdict == "inapplicable" and not report.hypotheses["exact risk"].met


def test_a_quantity_that_is_nan_is_inconclusive_at_the_first_look(problem, key):
    odd = jc.Quantity("oddity", lambda runs, _: runs.value * np.nan, limits=(0, 1))
    claim = dataclasses.replace(bounds.sgd_lipschitz, quantity=odd)
    (check,) = jc.verify(claim, problem, steps=100, key=key).checks
    assert (check.verdict, check.note) == ("inconclusive", "The oddity of a run is NaN.")
