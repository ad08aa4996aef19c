"""A method's hooks as jaxprs, traced on weights whose sizes are symbols."""

import collections
import functools
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export
from jax.extend import core

from jaxconvex.claims.defined import Evaluation, RunView
from jaxconvex.core import arguments
from jaxconvex.core.control import standard_modes
from jaxconvex.core.devices import Target, tracing_for
from jaxconvex.core.jaxprs import equations
from jaxconvex.core.trees import PyTree, flat
from jaxconvex.core.units import Mark, magnitude_of, mark_p, marked
from jaxconvex.methods.base import Method
from jaxconvex.running.driver import Run
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.reading.watching import NamedWeights, watching, where
from jaxconvex.worstcase.tracing import symbols

Shape = str | tuple[str, ...]
"""The weights: a letter for each axis of an array, or such a word for each leaf of a pytree."""

VECTOR: Shape = "d"

Definitions = Sequence[Callable[[RunView], Any]]
"""Functions that were given to `quantities.define`."""


class Programs(NamedTuple):
    """Each takes the start's leaves and the horizon, and all but `init` then take t and the state.

    Attributes:
        weights: The start's leaves, as shapes.
        formulas: One for each definition.
    """

    init: core.ClosedJaxpr
    step: core.ClosedJaxpr
    answer: core.ClosedJaxpr
    weights: list[jax.ShapeDtypeStruct]
    formulas: tuple[core.ClosedJaxpr, ...]


class DoesNotRun(Obstacle):
    """The method raises an error on weights of this shape, whatever their sizes."""


def trace(
    method: Method,
    family: ProblemClass,
    constant: symbols.Constant,
    shape: Shape = VECTOR,
    definitions: Definitions = (),
) -> Programs:
    """In the user's own precision. Raises `Obstacle` if the trace would not stand for every run."""
    letters = "".join(shape)
    sizes = export.symbolic_shape(",".join(letters))
    try:
        with watching():
            return _traced(method, family, constant, _weights(shape, sizes), definitions)
    except Obstacle:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:120] or repr(error)
        line = where(reversed(list(traceback.walk_tb(error.__traceback__))))
    code = "the method or the quantity" if definitions else "the method"
    try:
        # No horizon is this long, so these match the length of none of the method's own arrays.
        weights = _weights(shape, range(1001, 1001 + len(letters)))
        _traced(method, family, constant, weights, definitions)
    except Exception:
        raise DoesNotRun(f"{code} raises an error{line} ({cause})") from None
    raise Obstacle(f"{code} cannot be traced in an unknown dimension{line} ({cause})")


def _weights(shape: Shape, sizes: Any) -> PyTree:
    size_of = dict(zip("".join(shape), sizes, strict=True))

    def array(axes: str) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(tuple(size_of[axis] for axis in axes), jnp.result_type(float))

    return array(shape) if isinstance(shape, str) else NamedWeights({w: array(w) for w in shape})


def _traced(
    method: Method,
    family: ProblemClass,
    constant: symbols.Constant,
    weights: PyTree,
    definitions: Definitions,
) -> Programs:
    counter = jax.ShapeDtypeStruct((), jnp.int32)

    def hook(part: Callable[..., PyTree]) -> Callable[..., PyTree]:
        def call(start: PyTree, horizon: Array, *rest: Any) -> PyTree:
            problem = symbols.StandIn.of(family, start, constant)
            return part(
                _AnyRun.of(problem, jax.tree.map(_as_argument, method), horizon, None), *rest
            )

        return call

    def init(run: Run) -> PyTree:
        return run.begin().method

    def step(run: Run, t: Array, state: PyTree) -> PyTree:
        drawn = symbols.a_draw(family, method.sampling.batch) if method.sampling else None
        return _shaped_like(state, run.method.step(state, run.oracle(t, drawn)))

    def answer(run: Run, t: Array, state: PyTree) -> PyTree:
        if method.is_users_own:
            return _shaped_like(weights, run.method.outcome(state, run.oracle(t)).w)
        return _shaped_like(weights, run.method.answer(state, run.oracle(t)))

    def formula(definition: Callable[[RunView], Any], run: Run, t: Array, state: PyTree) -> Array:
        def at(w: PyTree) -> Evaluation:
            value, gradient = run.oracle(t).value_and_grad(w)
            return Evaluation(flat(w), value, flat(gradient))

        star = Evaluation(*symbols.star_p.bind(flat(run.problem.start)))
        result = definition(RunView(t.astype(float), state, answer(run, t, state), star, at))
        arguments.one_number("a quantity", result)
        return result

    with standard_modes(), tracing_for(Target("symbols", plain=True)):
        first, state = jax.make_jaxpr(hook(init), return_shape=True)(weights, counter)
        parts: list[Any] = [step, answer, *(functools.partial(formula, one) for one in definitions)]
        each, last, *formulas = (
            jax.make_jaxpr(hook(part))(weights, counter, counter, state) for part in parts
        )
    return Programs(first, each, last, jax.tree.leaves(weights), tuple(formulas))


class _AnyRun(Run):
    def oracle(self, t: Array, drawn: Any = None) -> symbols.AnyOracle:
        return symbols.AnyOracle(**vars(super().oracle(t, drawn)))


def _as_argument(leaf: Any) -> Array:
    """In a real run, each of a method's numbers is an argument of the compiled program."""
    is_floating = jnp.issubdtype(jnp.result_type(magnitude_of(leaf)), jnp.floating)
    return marked(leaf) if is_floating else jnp.asarray(leaf)


def with_numbers_of(method: Method, programs: Programs, traced: Method) -> Programs:
    """What `trace` would give for `method`, from what it gave for another of the same form.

    Each floating leaf of that one must be an object of its own, by which its marks are known.
    """
    pairs = zip(jax.tree.leaves(traced), jax.tree.leaves(method), strict=True)
    numbers = {id(old): new for old, new in pairs}

    def changed(eqn: core.JaxprEqn) -> core.JaxprEqn:
        if eqn.primitive is not mark_p or id(eqn.params["mark"].number) not in numbers:
            return eqn
        number = numbers[id(eqn.params["mark"].number)]
        literal = core.Literal(number, eqn.invars[0].aval)
        return eqn.replace(invars=[literal], params={"mark": Mark(number, is_literal=False)})

    def hook(part: Any) -> Any:
        if not isinstance(part, core.ClosedJaxpr):
            return part
        jaxpr = part.jaxpr.replace(eqns=list(map(changed, part.jaxpr.eqns)))
        return core.ClosedJaxpr(jaxpr, part.consts)

    return jax.tree.map(hook, programs)


def _shaped_like(wanted: PyTree, found: PyTree) -> PyTree:
    def layout(tree: PyTree) -> Any:
        return jax.tree.structure(tree), list(map(jnp.shape, jax.tree.leaves(tree)))

    if layout(wanted) != layout(found):
        raise TypeError("a step changes the shape of its state, or the answer is not shaped like w")
    return found


def tells_rows_apart(programs: Programs) -> bool:
    """Whether any hook asks about some of the rows, or reads which were drawn."""
    made = [eqn for hook in programs[:3] for eqn in equations(hook)]
    if any(eqn.primitive is symbols.query_p and eqn.params["has_rows"] for eqn in made):
        return True
    drawn = [eqn.outvars[0] for eqn in made if eqn.primitive is symbols.rows_p]
    used = [*programs.step.jaxpr.outvars, *(atom for eqn in made for atom in eqn.invars)]
    return any(atom is rows for rows in drawn for atom in used)


def lost_digits(
    method: Method, family: ProblemClass, constant: symbols.Constant, definitions: Definitions = ()
) -> dict[float, float]:
    """From float32 literals of the user's code to the numbers that were written.

    In float32, 0.9 and 0.1 do not add up to 1. A trace in 64-bit mode shows what they stand for. It
    decides nothing: any number that rounds to the literal would do. Of the library's own methods,
    only those that divide by n have such a literal.
    """
    if jax.enable_x64.value or not (method.has_own_code or definitions or family.n):
        return {}
    try:
        with jax.enable_x64():
            *hooks, _, formulas = trace(method, family, constant, VECTOR, definitions)
    except Obstacle:
        return {}
    meanings = collections.defaultdict(list)
    for constants in map(_constants, [*hooks, *formulas]):
        for number in np.unique(np.concatenate([[], *constants])):
            with np.errstate(over="ignore"):
                meanings[float(np.float32(number))].append(float(number))
    return {
        literal: numbers[0]
        for literal, numbers in meanings.items()
        if np.allclose(numbers, numbers[0], rtol=1e-14, atol=0)
    }


def _constants(program: core.ClosedJaxpr) -> list[np.ndarray]:
    """Its float64 literals and closed-over arrays, flattened."""
    found = list(program.consts)
    atoms = list(program.jaxpr.outvars)
    for eqn in equations(program):
        atoms += eqn.invars
        for value in eqn.params.values():
            found += getattr(value, "consts", ())
    found += [atom.val for atom in atoms if isinstance(atom, core.Literal)]
    is_wide = [isinstance(x, float) or getattr(x, "dtype", None) == np.float64 for x in found]
    return [np.ravel(np.asarray(x)) for x, wide in zip(found, is_wide, strict=True) if wide]
