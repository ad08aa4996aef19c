import dataclasses
import io
import math

import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxconvex as jc
from jaxconvex.verdicts.comparison import Curve
from jaxconvex.verdicts.report import Check

pytestmark = pytest.mark.usefixtures("quick_compile")


@pytest.fixture
def ax():
    figure = Figure(figsize=(3, 2), dpi=30)
    yield figure.subplots()
    figure.savefig(io.BytesIO())  # Bad limits and bad mathtext show only when drawn.


def report(*rows):
    checks = tuple(Check("", T, 5, jc.Verdict.HOLDS, *figures) for T, *figures in rows)
    return jc.Report("_mine $x^$", "$y_$", "always", checks, {}, None, 0.001, {})


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_one_horizon(ax):
    bound, measured = jc.plots.excess(report((10, 1.0, 0.1, -0.1, 0.5)), ax=ax).lines
    assert [*bound.get_xydata()[0], *measured.get_xydata()[0]] == [10, 1, 10, 0.1]


def test_values_off_a_log_axis_are_marked(ax):
    rows = (100, 0.3, -1.0, -2.0, math.inf), (10, 1.0, math.inf), (1000, 0.1, None)
    assert {"infinite", "zero or less"} < set(labels(jc.plots.excess(report(*rows), ax=ax)))


def test_a_sweep_runs_along_the_step_size(ax):
    rows = [(T, 1.0, s / T, None, None, 0.0, s) for T in (10, 100) for s in (2.0, 1.0)]
    jc.plots.excess(report(*rows), ax=ax)
    assert ax.lines[-1].get_xydata().tolist() == [[1, 0.01], [2, 0.02]]


def test_the_band_is_the_standard_error_and_the_limits_are_marks(ax):
    rows = [(T, 1.0, 0.1, 0.05, 0.9, 0.0, None, 0, False, "", 0.01) for T in (10, 100)]
    band, _, caps = jc.plots.excess(report(*rows), ax=ax).collections
    assert np.unique(band.get_paths()[0].vertices[:, 1]) == pytest.approx([0.09, 0.11])
    assert set(caps.get_offsets()[:, 1]) == {0.05, 0.9}
    assert labels(ax)[2:] == ["standard error", "guaranteed limits"]


def test_two_reports_share_one_axes(ax):
    jc.plots.excess(report((10, 1.0, 0.1)), label="_a $x^$", ax=ax)
    jc.plots.excess(report((1000, 1e-3, 1e-4)), label="b", ax=ax)
    assert labels(ax)[1::2] == ["measured, _a $x^$", "measured, b"]
    assert ax.lines[1].get_color() != ax.lines[3].get_color()
    assert ax.get_xlim()[0] < 10 and ax.get_ylim()[0] < 1e-4 and ax.get_ylim()[1] > 1


def comparison(values, gradients=(5.0, 50.0, 500.0)):
    steps, values = np.array([1, 10, 100]), np.array(values, float)
    curve = Curve("", steps, np.array(gradients), values, True, (0.0, 1.0), np.zeros(3))
    return jc.Comparison("excess risk", {"_a $x^$": curve}, None, {})


def test_curves_show_the_mean_and_the_quantiles_against_gradients(ax):
    jc.plots.curves(comparison([[3, 2, 1], [5, 4, 3]]), against="gradients", ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[5, 4], [50, 3], [500, 2]]
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {1, 2, 3, 4, 5}
    assert labels(ax) == ["_a $x^$", "10% to 90% of trials"]


def test_a_curve_that_explodes_leaves_the_frame(ax):
    jc.plots.curves(comparison([[1, 1e300, math.inf], [1, 1, 1]]), ax=ax)
    assert "infinite" in labels(ax) and ax.get_ylim()[1] < 1e6


def test_a_negative_curve_gets_a_linear_axis(ax):
    assert jc.plots.curves(comparison([[1, -1, -2]]), ax=ax).get_yscale() == "linear"


def test_curves_take_a_bound_on_their_own_quantity(ax):
    stored = comparison([[1, 1, 1]])
    live = dataclasses.replace(stored, problem=jc.instances.huber(5))
    jc.plots.curves(live, bound=jc.bounds.gd_smooth, ax=ax)
    assert ax.lines[-1].get_ydata() == pytest.approx([1 / 6, 1 / 42, 1 / 402])
    jc.plots.curves(stored, bound=lambda T: 1 / T, ax=ax)
    assert ax.lines[-1].get_ydata() == pytest.approx([1, 0.1, 0.01])
    with pytest.raises(ValueError, match="pass a function"):
        jc.plots.curves(stored, bound=jc.bounds.gd_smooth)
    with pytest.raises(ValueError, match="limits the squared distance"):
        jc.plots.curves(live, bound=jc.bounds.saga)
    with pytest.raises(ValueError, match="whole risk"):
        jc.plots.curves(comparison([[1, 1, 1]], [math.inf] * 3), against="gradients")


def test_a_losss_name_stays_text(ax):
    scores, values = jc.plots.losses({"_mine $x^$": jc.losses.hinge}, ax=ax).lines[0].get_data()
    assert labels(ax) == ["_mine $x^$"]
    np.testing.assert_allclose(values, np.maximum(1 - scores, 0), atol=1e-6)


def test_the_first_ellipse_is_that_of_a_central_cut(ax):
    def f(w):
        return (w[0] - 1) ** 2 + w[1] ** 2

    run = jc.minimize(f, np.zeros(2), jc.ellipsoid(3.0), steps=4, record_every=1)
    u, v = jc.plots.path(f, run, ax=ax).collections[-1].get_segments()[0].T
    np.testing.assert_allclose((u - 1) ** 2 / 4 + v**2 / 12, 1, atol=1e-4)
    with pytest.raises(ValueError, match="record_every"):
        jc.plots.path(f, run._replace(history=None))


@pytest.mark.parametrize(("intercept", "label"), [(-2, "margin 1"), (-9, "1 wrong")])
def test_a_separator_shows_its_margin_or_its_mistakes(ax, intercept, label):
    jc.plots.separator([[0, 0], [4, 1]], [-1, 1], [2, 0, intercept], ax=ax)
    assert labels(ax)[-1] == label


def test_several_bounds_and_a_quantile_share_one_plot():
    steps, values = np.array([1, 4]), np.array([[1.0, 0.1], [2.0, 0.2], [9.0, 0.9]])
    curve = Curve("sgd()", steps, steps, values, True, (0.0, 9.0), np.zeros(2))
    result = jc.Comparison("excess risk", {"a": curve}, None, {})
    bounds = {"slow": lambda T: 4 / T**0.5, "$fast$": lambda T: 4 / T}
    options = {"quantile": 0.5, "quantiles": None}
    ax = jc.plots.curves(result, bound=bounds, ax=Figure().subplots(), **options)
    assert [line.get_ydata().tolist() for line in ax.lines] == [[2, 0.2], [4, 2], [4, 1]]
    assert len({line.get_linestyle() for line in ax.lines}) == 3
    assert ax.get_ylabel() == "excess risk, 50% quantile"
    assert [text.get_text() for text in ax.get_legend().texts][1:] == [
        "bound: slow",
        "bound: $fast$",
    ]
    ax = jc.plots.curves(result, bound=list(bounds.values()), ax=Figure().subplots(), **options)
    assert [text.get_text() for text in ax.get_legend().texts] == ["a", "bound (1)", "bound (2)"]
