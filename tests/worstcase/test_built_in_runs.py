"""A proof about a built-in method makes no real run, so here each is compared with one."""

import jax
import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex.worstcase.following import FollowedRun
from jaxconvex.worstcase.instances.cheap import Placement
from jaxconvex.worstcase.instances.screening import Screen
from jaxconvex.worstcase.instances.vees import vee
from jaxconvex.worstcase.tracing.replay import replay
from jaxconvex.worstcase.tracing.subject import Subject

SMOOTH = jc.ProblemClass(B=2.0, beta=3.0)
KINKED = jc.ProblemClass(B=2.0, rho=3.0)
INSIDE = jc.ProblemClass(B=2.0, rho=3.0, constrained=True)
STRONG = jc.ProblemClass(rho=3.0, mu=0.5, constrained=True)
BOXED = jc.ProblemClass(D=2.0, beta=3.0, constrained=True)
PENALISED = jc.ProblemClass(B=2.0, beta=3.0, penalty=True)
BOTH = jc.ProblemClass(B=2.0, beta=3.0, penalty=True, constrained=True)
NOISY = jc.ProblemClass(B=2.0, beta=3.0, sigma=1.0)

CASES = {
    "silver": (jc.gd(jc.schedules.silver(), output="last"), SMOOTH),
    "a table": (jc.gd(np.linspace(0.1, 0.6, 9), output="weighted"), SMOOTH),
    "the best": (jc.gd(jc.schedules.power(0.3, 0.5, 1.0), output="best"), INSIDE),
    "a suffix": (jc.gd(output="suffix"), KINKED),
    "no projection": (jc.gd(0.1, project=False), INSIDE),
    "draws": (jc.sgd(), INSIDE),
    "decay": (jc.sgd(jc.schedules.linear_decay(), output="last"), INSIDE),
    "strongly convex": (jc.sgd(jc.schedules.strongly_convex(), output="weighted"), STRONG),
    "batches": (jc.sgd(jc.schedules.inverse_smoothness(0.5), batch=3, output="suffix"), NOISY),
    "proximal": (jc.gd(0.3, output="last"), PENALISED),
    "fista": (jc.fista(), BOTH),
    "ogm": (jc.ogm(), SMOOTH),
    "frank_wolfe": (jc.frank_wolfe(), BOXED),
}


@pytest.mark.usefixtures("quick_compile")
@pytest.mark.parametrize(("method", "family"), CASES.values(), ids=CASES)
def test_it_runs_as_it_is_read(method, family):
    for steps in (1, 4, 9):
        subject = Subject.on(family, method, steps)
        reading = subject.read(family, noisy=method.sampling is not None)
        assert replay(method, family, subject.told, steps, reading) is None


def test_a_schedule_that_is_too_short_gets_no_proof(key):
    with pytest.raises(ValueError, match="sizes for 2 steps"):
        jc.worst_case(jc.gd(jc.schedules.linear_decay(2)), KINKED, steps=3, key=key)


@pytest.mark.slow_cases("suffix")
@pytest.mark.parametrize("output", ["mean", "suffix", "best"])
def test_an_instance_with_kinks_gives_its_value_in_a_real_run(output, key):
    method = jc.sgd() if output == "mean" else jc.gd(output=output)
    worst = jc.worst_case(method, INSIDE, steps=5, key=key)
    run = jc.learn(worst.problem, method, steps=5, key=key)
    assert run.value == pytest.approx(worst.lower, rel=3e-5)


@pytest.mark.parametrize(("step", "is_steady"), [(0.5, False), (0.5 + 1e-8, False), (0.6, True)])
def test_a_run_that_comes_within_rounding_of_a_kink_must_be_made(step, is_steady):
    family, method = jc.ProblemClass(B=1.0, rho=1.0), jc.gd(step, output="last")
    subject = Subject.on(family, method, 4)
    followed = FollowedRun(subject.read(family, noisy=False).run, "excess risk")
    screen = Screen(method, family, 4, subject.metric, jax.random.key(0), followed=followed)
    instance = vee(family, Placement.of(family), 1.0)
    assert screen.is_steady(instance, followed.expectation(instance)) == is_steady
