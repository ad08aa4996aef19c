"""Applying one equation to arrays of vectors, forms or symbolic numbers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxconvex.worstcase.reading import arithmetic, primitives
from jaxconvex.worstcase.reading.arithmetic import Params
from jaxconvex.worstcase.reading.values import Algebraic, Fixed, Sort, is_a
from jaxconvex.worstcase.sdp.forms import Form, Number, Vector

Operand = Fixed | Algebraic

Result = tuple[list[np.ndarray], Sort]


class NotLinear(Exception):
    """The equation's results are of no known sort."""


def each(f: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """`f` of each entry, as an array of objects."""
    results = np.empty(np.broadcast_shapes(*(array.shape for array in arrays)), object)
    np.frompyfunc(f, len(arrays), 1)(*arrays, out=results)
    return results


def applied(
    eqn: core.JaxprEqn, params: Params, operands: Sequence[Operand], number: Callable[..., Number]
) -> Result:
    """The entries of each output, and their sort.

    Args:
        number: What a float stands for.
    """
    name = eqn.primitive.name
    if name in ("mul", "div", "dot_general"):
        return _product(name, params, *(_lifted(operand, number) for operand in operands))
    first = operands[0]
    if _is_square(name, params, operands):
        return _product("mul", params, first, first)  # type: ignore[arg-type]
    if name == "sqrt" and isinstance(first, Algebraic) and first.sort == Sort.FORM:
        if not all(map(_is_sum_of_squares, first.entries.flat)):
            raise NotLinear
        return [first.entries], Sort.NORM
    places = {i for i, operand in enumerate(operands) if isinstance(operand, Algebraic)}
    if not primitives.is_linear(eqn, places):
        raise NotLinear
    return _linear(eqn, params, operands, number)


def _is_square(name: str, params: Params, operands: Sequence[Operand]) -> bool:
    """Whether it is `square`, or a power whose exponent is 2 or 2.0."""
    if name == "pow":
        exponent = operands[1]
        return isinstance(exponent, Fixed) and exponent.precise.tolist() == 2
    return name == "square" or (name == "integer_pow" and params["y"] == 2)


def _lifted(operand: Operand, number: Callable[..., Number]) -> Algebraic:
    if isinstance(operand, Algebraic):
        return operand
    if not np.isfinite(operand.precise).all():
        raise NotLinear
    return Algebraic(each(number, operand.precise.astype(float)), Sort.NUMBER)


def _product(name: str, params: Params, left: Algebraic, right: Algebraic) -> Result:
    times: Callable[[Any, Any], Any]
    if name == "div":
        if right.sort != Sort.NUMBER or left.sort == Sort.NORM or not all(right.entries.flat):
            raise NotLinear
        times, sort = (lambda a, b: a / b), left.sort
    elif left.sort == right.sort == Sort.VECTOR:
        times, sort = (lambda a, b: a @ b), Sort.PRODUCTS
    elif left.sort == Sort.NORM and left is right and name == "mul":
        times, sort = (lambda a, b: a), Sort.FORM
    elif left.sort == Sort.NUMBER and right.sort != Sort.NORM:
        times, sort = (lambda a, b: a * b), right.sort
    elif right.sort == Sort.NUMBER and left.sort != Sort.NORM:
        times, sort = (lambda a, b: b * a), left.sort
    else:
        raise NotLinear
    if name == "dot_general":
        return [_contracted(times, left.entries, right.entries, params)], sort
    return [each(times, left.entries, right.entries)], sort


def _contracted(
    times: Callable[[Any, Any], Any], left: np.ndarray, right: np.ndarray, params: Params
) -> np.ndarray:
    summed, batched = params["dimension_numbers"]

    def arranged(array: np.ndarray, side: int) -> tuple[np.ndarray, list[int]]:
        """With three axes, for the batch, the free entries and the sum; and the free sizes."""
        free = [i for i in range(array.ndim) if i not in (*batched[side], *summed[side])]
        groups = list(batched[side]), free, list(summed[side])
        sizes = [int(np.prod([array.shape[i] for i in group])) for group in groups]
        order = [axis for group in groups for axis in group]
        return array.transpose(order).reshape(sizes), [array.shape[i] for i in free]

    (a, rows), (b, columns) = arranged(left, 0), arranged(right, 1)
    if not a.shape[-1]:
        raise NotLinear
    totals = np.add.reduce(each(times, a[:, :, None], b[:, None]), -1)
    return totals.reshape([left.shape[i] for i in batched[0]] + rows + columns)


def _is_sum_of_squares(form: Form) -> bool:
    squares = (left == right and factor == abs(factor) for factor, left, right in form.products)
    return all(squares) and not form.values and not form.constant


def _linear(
    eqn: core.JaxprEqn, params: Params, operands: Sequence[Operand], number: Callable[..., Number]
) -> Result:
    sorts = {operand.sort for operand in operands if isinstance(operand, Algebraic)}
    sort, *others = sorts - {Sort.NUMBER} or sorts
    if others or sort == Sort.NORM:
        raise NotLinear
    constant = functools.partial(_constant, sort)

    def entries(operand: Operand) -> np.ndarray:
        lifted = _lifted(operand, number)
        return lifted.entries if lifted.sort == sort else each(constant, lifted.entries)

    if eqn.primitive.name in ("add", "add_any", "sub") or len(operands) == 1:
        results = arithmetic.on_objects(eqn, params, list(map(entries, operands)))
        if results is not None:
            return results, sort

    terms = [term for x in operands if isinstance(x, Algebraic) for term in entries(x).flat]

    def combined(row: np.ndarray) -> Any:
        if not np.isfinite(row).all():
            raise NotLinear
        used = np.flatnonzero(row[:-1])
        parts = [terms[i] if row[i] == 1 else number(float(row[i])) * terms[i] for i in used]
        if row[-1] or not parts:
            parts.append(constant(number(float(row[-1]))))
        return functools.reduce(lambda a, b: a + b, parts)

    results = []
    for matrix in _matrices(eqn, params, operands):
        results.append(np.empty(matrix.shape[:-1], object))
        for index in np.ndindex(matrix.shape[:-1]):
            results[-1][index] = combined(matrix[index])
    return results, sort


def _constant(sort: Sort, number: Number) -> Any:
    """A number as an entry of this sort. In each coordinate, only 0 is the same in any basis."""
    if sort == Sort.NUMBER:
        return number
    if sort == Sort.FORM:
        return Form.of(number)
    if number != 0 or sort == Sort.KEY:
        raise NotLinear
    return Vector({}) if sort == Sort.VECTOR else Form.of(number)


def _matrices(eqn: core.JaxprEqn, params: Params, operands: Sequence[Operand]) -> list[np.ndarray]:
    """For each output, its coefficients on the algebraic entries of the inputs, and then on 1."""
    places = {i for i, operand in enumerate(operands) if isinstance(operand, Algebraic)}
    count = sum(x.entries.size for x in operands if isinstance(x, Algebraic))
    terms = range(len(operands))[primitives.KNOWN[eqn.primitive.name].linear_in]
    arrays, first = [], 0
    for place, operand in enumerate(operands):
        if isinstance(operand, Fixed):
            arrays.append(operand.precise.astype(float) if place in terms else operand.precise)
            continue
        unit_rows = np.eye(operand.entries.size, count + 1, first)
        arrays.append(unit_rows.reshape(*operand.entries.shape, count + 1))
        first += operand.entries.size
    matrices = arithmetic.on_vectors(eqn, params, arrays, places)
    return [np.concatenate([m[..., :-1] - m[..., -1:], m[..., -1:]], -1) for m in matrices]


def is_zero(value: Algebraic) -> bool:
    """Whether it is an array of vectors that are all 0, and so fits any units."""
    if not is_a(Sort.VECTOR, value):
        return False
    return not any(any(entry.multiples.values()) for entry in value.entries.flat)


def is_floating(variable: Any) -> bool:
    """Whether a variable of a jaxpr holds floats."""
    return jnp.issubdtype(variable.aval.dtype, jnp.floating)
