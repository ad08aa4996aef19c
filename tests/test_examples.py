import runpy
from pathlib import Path

import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")


def run(name, *args, **sizes):
    script = Path(__file__).parents[1] / "examples" / f"{name}.py"
    return runpy.run_path(str(script))["main"](*args, **sizes)


def test_refute_a_bound():
    ours, classical = run("refute_a_bound", steps=16)
    assert (ours.verdict, classical.verdict) == ("violated", "holds")
    assert ours.checks[0].ratio == pytest.approx(4, rel=1e-3)


@pytest.mark.slow
def test_ellipsoid_or_subgradient():
    counts = run("ellipsoid_or_subgradient", [2], [0.1, 0.001], [0.03])
    assert counts["accuracy", 2, 0.1][0] < counts["accuracy", 2, 0.001][0] < 100
    assert 0 < counts["margin", 2, 0.03][0] <= 43  # 2 d (d + 1) ln(1 + 1 / margin)


def test_perceptron_margins():
    wide, narrow, noisy = run("perceptron_margins")
    assert wide.status == narrow.status == jc.Status.FOUND != noisy.status
    assert wide.mistakes <= 0.3**-2 and narrow.mistakes <= 0.03**-2 < noisy.mistakes


@pytest.mark.slow
def test_gd_or_sgd():
    gd, sgd = run("gd_or_sgd", rows=1000, passes=2)
    assert (sgd > 0).all() and (sgd < gd / 3).all()


def test_surrogate_losses():
    error, risk = run("surrogate_losses", 1000, [jc.losses.logistic2])["logistic2"]
    assert error < 0.2 < risk < 1


def test_differentiate_a_run():
    before, after = run("differentiate_a_run", steps=100, rounds=25)
    assert after < before - 0.1


def test_neural_network():
    assert run("neural_network", steps=500) > 0.9


def test_spam_filter(tmp_path):
    file = tmp_path / "messages"
    file.write_text('spam\twin a "free prize\nHam\tsee you at lunch\n\nham\tlunch is free\n' * 8)
    assert run("spam_filter", file) == 1
    file.write_text("spam\twin\nham see you")
    with pytest.raises(ValueError, match="line 2"):
        run("spam_filter", file)


@pytest.mark.slow
def test_variance_reduction(tmp_path):
    curves = run("variance_reduction", tmp_path / "figure.png", rows=100, n=4).curves
    sgd, saga, svrg = (curve.quantile(0.5)[-1] for curve in curves.values())
    assert max(saga, svrg) < sgd / 10
    assert [curve.gradients[-1] for curve in curves.values()] == pytest.approx([2000] * 3, rel=0.1)


@pytest.mark.slow
def test_adam_or_amsgrad(tmp_path):
    result = run("adam_or_amsgrad", tmp_path / "figure.png", steps=20_000)
    assert result.difference("Adam", "AMSGrad").lower > 0.5
    assert (tmp_path / "figure.png").stat().st_size


@pytest.mark.slow
def test_design_a_method(tmp_path, x64):
    rates, result = run("design_a_method", tmp_path)
    assert min(rates, key=lambda name: rates[name].factor.upper) == "halfway"
    curve = result.curves["halfway"]
    assert all(curve.mean <= [rates["halfway"].upper(steps) for steps in curve.steps])
    assert "for every" in (tmp_path / "theorem.tex").read_text()


# Each of these checks its own numbers, against a closed form or NumPy.


@pytest.mark.slow
def test_pegasos_iterates(tmp_path):
    result = run("pegasos_iterates", tmp_path / "figure.png", steps=(100, 1000), n=64)
    assert result.difference("suffix", "mean").upper < 0
    assert (tmp_path / "figure.png").stat().st_size


@pytest.mark.slow
def test_bach_moulines(tmp_path):
    study = run("bach_moulines", tmp_path / "figure.png", dimensions=(4,), steps=(30, 100), n=500)
    assert (study.verdict, study.error) == ("holds", 0.002)


@pytest.mark.slow
def test_clipping_heavy_tails(tmp_path):
    result = run("clipping_heavy_tails", tmp_path / "figure.png", steps=100, n=2000)
    assert result.difference("clipped", "plain", quantile=0.99).upper < 0


@pytest.mark.slow
def test_private_sgd(tmp_path):
    frame = run("private_sgd", tmp_path / "figure.png", clips=(0.03, 0.3, 3.0), n=64).to_frame()
    small, middle, large = frame.query("noise == 2")["mean"]
    assert middle < min(small, large)


@pytest.mark.slow
def test_learning_curves(tmp_path):
    result = run("learning_curves", tmp_path / "figure.png", sizes=(20, 100, 2000), n=300)
    assert result.exponent("ERM").estimate == pytest.approx(-1.07, abs=0.05)


@pytest.mark.parametrize(
    "name",
    ["pegasos_iterates", "bach_moulines", "clipping_heavy_tails", "private_sgd", "learning_curves"],
)
def test_a_study_takes_under_sixty_lines(name):
    script = Path(__file__).parents[1] / "examples" / f"{name}.py"
    assert len(script.read_text().splitlines()) < 60
