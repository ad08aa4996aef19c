"""Verdicts on samplers: a declared variance, normal intervals, and the least risk from draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxconvex as jc
from jaxconvex.maths.intervals import mean_limits
from jaxconvex.verdicts import one_problem

pytestmark = pytest.mark.usefixtures("quick_compile")


def half_square(w, z):
    return (w - z) ** 2 / 2


def noise_support(data, variance, **options):
    problem = jc.Problem(half_square, data, 0.0, variance=variance, **options)
    return jc.hypotheses.bounded_variance(jc.Constants(problem))


def test_a_declared_variance_gives_the_noise_of_a_bound(key):
    """With steps 1 / t the iterate is the mean of the draws, whose excess is sigma^2 / (2 T)."""
    claim = jc.Bound(
        "mean",
        lambda c, T: c.uniform_sigma**2 / (2 * T),
        jc.sgd(jc.schedules.power(1.0, 1.0), output="last"),
    )
    rows = np.array([-2.0, 2.0])

    def verified(variance):
        problem = jc.Problem(half_square, rows, 0.0, variance=variance, optimum=2.0)
        return jc.verify(claim, problem, steps=8, key=key, approximate=True)

    report = verified(6.0)
    assert report.verdict == "holds" and report.checks[0].bound == pytest.approx(6 / 16)
    assert report.checks[0].lower < 4 / 16 < report.checks[0].upper
    refuted = verified(3.9)  # The bound does not list the hypothesis, but its formula rests on it.
    assert refuted.verdict == "inapplicable"
    assert "variance above 3.9" in refuted.hypotheses["bounded variance"].detail


@pytest.mark.slow_cases("4.0")
@pytest.mark.parametrize(("variance", "basis"), [(4.0, "declared"), (3.5, "unmet")])
def test_the_variance_of_a_sampler_is_searched_for_a_counterexample(variance, basis):
    assert noise_support(lambda key: 2 * jax.random.normal(key), variance).basis == basis


@pytest.mark.slow
def test_one_rare_row_refutes_a_variance():
    rows, weights = np.array([0.0, 1e4]), np.array([1 - 1e-8, 1e-8])
    exact = weights @ (rows - weights @ rows) ** 2
    assert noise_support(rows, exact, weights=weights).met
    assert not noise_support(rows, 0.99 * exact, weights=weights).met


@pytest.mark.slow
def test_a_variance_is_declared_for_the_whole_domain():
    problem = jc.Problem(lambda w, z: z * w**2 / 2, [0.0, 2.0], 0.0, variance=1.0)  # It is w^2.
    for radius, met in ((1.0, True), (1.1, False)):
        c = jc.Constants(problem.on(jc.sets.Ball(radius)))
        assert jc.hypotheses.bounded_variance(c).met == met


def test_a_variance_is_asked_for_by_name_and_checked():
    assert "variance=" in noise_support(jax.random.normal, None).detail
    for wrong in (-1.0, jnp.nan):
        with pytest.raises(ValueError, match="variance"):
            jc.Problem(half_square, [1.0], 0.0, variance=wrong)


def absolute(w, z):
    return jnp.abs(w - z)


def shifted_normal(key):
    return 0.5 + jax.random.normal(key)


def absolute_risk(w):
    """The mean of a folded normal."""
    return stats.foldnorm.mean(np.abs(np.asarray(w, float) - 0.5))


@pytest.fixture(scope="module")
def median():
    """Its loss has no range, and nothing is declared."""
    return jc.Problem(absolute, shifted_normal, 0.0, domain=jc.sets.Ball(2.0))


def test_a_bound_is_judged_on_a_sampler_from_its_loss_and_domain_alone(median, key):
    bound = jc.bounds.sgd_lipschitz
    report = jc.verify(bound, median, steps=16, key=key)
    (check,), least = report.checks, absolute_risk(0.5)
    runs = jc.trials(median, jc.sgd(), steps=16, n=check.trials, key=key)
    excess = absolute_risk(runs.w).mean() - least
    assert report.verdict == "holds" and report.optimum.basis == "sampled"
    assert least - 0.1 < report.optimum.lower < least < report.optimum.upper
    assert check.lower < excess < check.upper
    assert check.estimate == pytest.approx(excess, abs=0.015)
    far = jc.verify(bound, median, steps=16, key=key, method=jc.sgd(1e-3), n=64, approximate=True)
    assert far.checks[0].lower < absolute_risk(0.0) - least < far.checks[0].upper


@pytest.mark.slow
def test_a_false_bound_is_violated_on_a_sampler(median, key):
    """A run that stays at the start has an excess of 0.098."""
    for value, verdict in ((0.06, "violated"), (0.14, "holds")):
        claim = jc.Bound("mine", lambda c, T, value=value: value, jc.sgd(1e-9))
        assert jc.verify(claim, median, steps=2, key=key).verdict == verdict


def sign(key):
    return jnp.where(jax.random.bernoulli(key, 0.6), 1.0, -1.0)


def tilted(**declared):
    """Its least risk is -0.2, at a loss of -1 or 1, for which Hoeffding's inequality is tight."""
    box = jc.sets.Box(-1.0, 1.0)
    return jc.Problem(jnp.multiply, sign, 0.0, domain=box, lipschitz=1.0, **declared)


@pytest.mark.slow_cases("many", "few-anchored")
@pytest.mark.parametrize("declared", [{"loss_range": (-1, 1)}, {}], ids=["plain", "anchored"])
@pytest.mark.parametrize("repeats", [20, 1000], ids=["few", "many"])
def test_the_bracket_misses_no_more_often_than_its_error(repeats, declared):
    problem = tilted(**declared)
    constants = (jc.Constants(problem, jax.random.key(i), error=0.05) for i in range(repeats))
    brackets = [c.sampled_optimum(width=1.0).bracket for c in constants]
    misses = sum(not best.lower <= -0.2 <= best.upper for best in brackets)
    assert misses <= 0.05 * repeats
    assert max(best.gap for best in brackets) < 0.15


@pytest.mark.slow
def test_the_bracket_and_the_runs_share_the_reports_error(key, monkeypatch):
    spent = {}

    def limits(x, low, high, error):
        spent[low, high] = error
        return mean_limits(x, low, high, error)

    monkeypatch.setattr("jaxconvex.maths.intervals.mean_limits", limits)
    problem = tilted(loss_range=(-1, 1))
    report = jc.verify(jc.bounds.sgd_lipschitz, problem, steps=[4, 9], key=key, error=0.05)
    of_bracket, of_runs = spent.values()
    assert report.verdict == "holds" and report.optimum.lower < -0.2 < report.optimum.upper
    assert 2 * of_bracket + 4 * of_runs <= 0.05


@pytest.mark.slow
def test_a_penalty_and_a_pytree_in_many_dimensions(key):
    """With l1 / 2, the least of <w, mean> + |w|_1 / 2 on the unit ball is -norm(mean - 1 / 2)."""
    mean = np.append([2.0, 1.0], np.zeros(78))

    def draw(key):
        return mean + jax.random.rademacher(key, (80,)) / 10

    problem = jc.Problem(
        lambda w, z: w["a"] @ z[:30] + w["b"] @ z[30:],
        draw,
        {"a": np.zeros(30), "b": np.zeros(50)},
        domain=jc.sets.Ball(1.0),
        penalty=jc.penalties.L1(0.5),
        lipschitz=3.0,
    )
    best = jc.Constants(problem, key).optimum
    assert best.lower <= -np.hypot(1.5, 0.5) <= best.upper and best.gap < 0.05


@pytest.mark.slow
def test_a_loss_that_is_not_convex_gets_no_floor_from_tangents(key):
    """Descent from 1 ends in the higher of two wells."""

    def wells(w, z):
        return (w**2 - 1) ** 2 + w / 2 + z

    box = jc.sets.Box(-1.2, 1.2)
    problem = jc.Problem(wells, jax.random.uniform, 1.0, domain=box, loss_range=(-1, 3))
    best = jc.Constants(problem, key).optimum
    assert best.lower == -1 and best.upper > wells(np.linspace(-1.2, 1.2, 999), 0.5).min()


@pytest.mark.slow
def test_draws_refute_a_range_that_the_first_search_missed(key):
    def rare(key):
        return jnp.where(jax.random.bernoulli(key, 1e-4), 50.0, 0.5)

    box = jc.sets.Box(0.0, 1.0)
    problem = jc.Problem(absolute, rare, 0.0, domain=box, loss_range=(0, 1))
    report = jc.verify(jc.bounds.sgd_lipschitz, problem, steps=400, key=key)
    assert report.verdict == "inapplicable"
    assert "a drawn loss is 49" in report.hypotheses["range of the loss"].detail
    result = jc.compare({"a": jc.sgd(0.1), "b": jc.sgd(0.01)}, problem, steps=[10], key=key)
    assert result.difference("a", "b").kind != "guaranteed" and "a drawn loss is 49" in str(result)


@pytest.mark.slow
def test_a_declared_minimiser_stands_for_the_least_risk(key):
    """The mean of T draws has an excess of 1 / (2 T)."""
    problem = jc.Problem(half_square, shifted_normal, 0.0, minimiser=0.5)
    mean = jc.sgd(jc.schedules.power(1.0, 1.0), output="last")
    claim = jc.Bound("mean", lambda c, T: 1 / T, mean)
    (check,) = jc.verify(claim, problem, steps=10, key=key, approximate=True).checks
    assert check.verdict == "holds" and 0.03 < check.lower < 0.05 < check.upper < 0.07
    result = jc.compare({"mean": mean}, problem, steps=[10, 100], key=key)
    curve, slope = result.curves["mean"], result.exponent("mean")
    assert result.quantity == "excess risk" and slope.lower < -1 < slope.upper < -0.7
    assert (abs(curve.mean - 0.5 / curve.steps) < 4 * curve.standard_error).all()


@pytest.mark.slow
def test_compare_and_a_users_own_runs_measure_from_the_bracket(median, key):
    methods = {"still": jc.sgd(1e-9), "sgd": jc.sgd()}
    result = jc.compare(methods, tilted(), steps=16, key=key)
    assert result.quantity == "excess risk" and result.optimum.lower < -0.2 < result.optimum.upper
    assert result.curves["still"].mean[-1] == pytest.approx(0.2, abs=0.01)

    far = jc.Problem(absolute, shifted_normal, -1.0, domain=jc.sets.Ball(2.0))
    result = jc.compare({"still": methods["still"]}, far, steps=16, key=key)
    at_start = absolute_risk(-1.0) - absolute_risk(0.5)
    assert result.optimum is None and "though not the least risk itself" in str(result)
    assert at_start - 0.01 < result.curves["still"].mean[-1] < at_start + 0.03

    result = jc.compare(methods, median, steps=16, key=key)
    assert result.curves["still"].mean[-1] == pytest.approx(absolute_risk(0.0), abs=0.01)
    assert not result.difference("sgd", "still").approximate
    runs = jc.trials(median, methods["still"], steps=1, n=256, key=key)
    excess = jc.quantities.excess_risk.of(runs, median).mean()
    assert excess == pytest.approx(absolute_risk(0.0) - absolute_risk(0.5), abs=0.01)


@pytest.mark.parametrize("finished", [0, 1])
def test_ctrl_c_keeps_the_finished_checks(median, key, finished, monkeypatch):
    def interrupted(request, experiment, *rest):
        if experiment.steps == [16, 25][finished]:
            raise KeyboardInterrupt
        return check(request, experiment, *rest)

    whole = jc.verify(jc.bounds.sgd_lipschitz, median, steps=[16, 25], key=key)
    check = one_problem._check
    monkeypatch.setattr(one_problem, "_check", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        jc.verify(jc.bounds.sgd_lipschitz, median, steps=[16, 25], key=key)
    report = caught.value.report
    if not finished:
        assert report is None
        return
    assert report.checks[0] == whole.checks[0] and report.verdict == "inconclusive"
    assert (report.checks[1].steps, report.checks[1].trials) == (25, 0)
    assert str(report) in caught.value.__notes__[0]


def test_a_few_equal_trials_get_no_normal_interval(key):
    """One step lands on the draw, which is 1 with chance 0.01. So the excess is about 0.005."""
    problem = jc.Problem(
        half_square, [0.0, 1.0], 0.0, weights=[99, 1], domain=jc.sets.Box(0.0, 1.0), minimiser=0.01
    )
    claim = jc.Bound("false", lambda c, T: 0.001, jc.sgd(1.0, output="last"))
    for n in (4, 16):
        (check,) = jc.verify(claim, problem, steps=1, n=n, key=key, approximate=True).checks
        assert check.estimate < 0.001 and check.verdict == "inconclusive"
