import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

FRAME = pd.DataFrame({"a": [0.5, 2.0], "b": [True, False], "c": pd.array([3, 4], "Int64")})
X, Y = [[0.5, 1, 3], [2, 0, 4]], pd.Series([1, -1], dtype="Int8")


def test_boolean_and_nullable_columns_are_read():
    assert_array_equal(jc.linear_problem(jc.losses.hinge, FRAME, Y).x, X)
    assert_array_equal(jc.Problem(lambda w, z: w @ z, FRAME, np.zeros(3)).data, X)


def test_text_and_gaps_are_refused_by_place():
    with pytest.raises(TypeError, match="column 'd'"):
        jc.linear_problem(jc.losses.hinge, FRAME.assign(d=["u", "v"]), Y)
    with pytest.raises(ValueError, match=r"nan at index \[1, 2\]"):
        jc.linear_problem(jc.losses.hinge, FRAME.assign(c=pd.array([3, None], "Int64")), Y)


def test_default_column_numbers_are_names_too():
    numbered = pd.DataFrame(X)
    turned = numbered[[2, 0, 1]]
    problem = jc.linear_problem(jc.losses.hinge, numbered, Y)
    assert_array_equal(problem.with_data((turned, Y)).x, X)
    assert_array_equal(problem.with_data((FRAME, Y)).x, X)
    other = jc.linear_problem(jc.losses.hinge, turned, Y)
    assert_array_equal(other.with_data((numbered, Y)).x, turned)
    with pytest.raises(ValueError, match=r"\[0\] are missing.*\[3\] are new"):
        problem.with_data((numbered.set_axis([1, 2, 3], axis=1), Y))


def test_columns_are_matched_by_name():
    problem = pickle.loads(pickle.dumps(jc.linear_problem(jc.losses.hinge, FRAME, Y)))
    turned = FRAME[["c", "a", "b"]]
    assert_array_equal(problem.on(jc.sets.Ball(1.0)).with_data((turned, Y)).x, X)
    unnamed = jc.linear_problem(jc.losses.hinge, X, Y)
    expected = jc.learn_stream(unnamed, jc.sgd(0.5), [(np.array(X), Y)] * 2).w
    assert_array_equal(jc.learn_stream(problem, jc.sgd(0.5), [(turned, Y)] * 2).w, expected)
    assert_array_equal(jc.learn_stream(unnamed, jc.sgd(0.5), [(FRAME, Y), (turned, Y)]).w, expected)
    numbered = jc.linear_problem(jc.losses.hinge, pd.DataFrame(X), Y)
    assert_array_equal(
        jc.learn_stream(numbered, jc.sgd(0.5), [(FRAME, Y), (turned, Y)]).w, expected
    )
    with pytest.raises(ValueError, match=r"batch 0.*\['a'\] are missing.*\['z'\] are new"):
        jc.learn_stream(problem, jc.sgd(0.5), [(FRAME.rename(columns={"a": "z"}), Y)])
