import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxconvex.core import arguments


def test_numbers_become_python_numbers():
    assert all(type(arguments.number("x", x)) is float for x in (1, np.float32(1), jnp.ones(())))
    assert repr(arguments.count("x", 1e6)) == "1000000"
    assert arguments.positive("x", 0, or_zero=True) == 0


def test_traced_values_pass_unless_they_set_a_shape():
    jax.eval_shape(lambda x: arguments.arrays("x", arguments.positive("x", x)), -1.0)
    with pytest.raises(TypeError, match="steps sets the shape"):
        jax.eval_shape(lambda x: arguments.count("steps", x), 1)


def test_a_list_of_numbers_is_one_array_and_any_other_list_a_pytree():
    tree = {"rows": [(1, 2), (3, np.float64(4))], "layers": [{"b": 1}, np.ones(2, int)]}
    got = jax.tree.map(
        lambda a: a.str_short(), jax.tree.map(jax.typeof, arguments.arrays("w", tree))
    )
    assert got == {"rows": "float32[2,2]", "layers": [{"b": "int32[]"}, "int32[2]"]}
    assert arguments.arrays("w", [2**40], floating=True).tolist() == [2.0**40]


def test_a_parameter_is_a_copy_on_the_host():
    given = np.ones(2)
    kept = arguments.parameter("p", given)
    given[0] = 5
    assert isinstance(kept, np.ndarray)
    assert kept.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("check", "value", "message"),
    [
        (arguments.number, "1", "x must be one real number"),
        (arguments.number, True, "x must be one real number"),
        (arguments.number, [1.0], "x must be one real number"),
        (arguments.number, np.nan, "x must be finite"),
        (arguments.positive, 0, "x must be positive"),
        (arguments.probability, 1, "x must lie strictly between"),
        (arguments.count, 1.5, "x must be a positive whole number"),
        (arguments.count, 0, "x must be a positive whole number"),
        (arguments.count, 2**31, "x must be a positive whole number"),
        (lambda *given: arguments.choice(*given, "ab"), "c", "x must be one of 'a', 'b'"),
        (arguments.arrays, [[0, 1], [np.inf, 2]], r"holds inf at index \[1, 0\]"),
        (arguments.arrays, [1e300], r"x \(as float32\) must be finite"),
        (arguments.arrays, [2**40], "too large for int32"),
        (arguments.arrays, [[0, 1], [2]], "rows of x must all have one length"),
        (arguments.arrays, ["a"], "x must hold real numbers"),
        (arguments.arrays, 1j, "x must hold real numbers"),
    ],
)
def test_a_bad_value_names_itself(check, value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check("x", value)
