"""The one walk over a jaxpr. Every value remembers how it was made, for patterns to look back."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.extend import core, source_info_util

Program: TypeAlias = core.Jaxpr | core.ClosedJaxpr

CALLS = frozenset({"closed_call", "eval_jaxpr", "jit"})
"""Primitives that only call a jaxpr."""

INLINED = CALLS | {"checkpoint", "custom_jvp_call", "custom_vjp_call", "remat2"}
"""Primitives whose value is that of the jaxpr that they hold."""

REUSED = "jaxconvex_reused"
"""The name of a call whose jaxpr is the library's own, and is kept from one trace to the next."""

_LIBRARIES = (f"{Path(jax.__file__).parents[1]}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}")
"""Where code that is not the user's lies: the installed packages, and this one."""


@dataclasses.dataclass(frozen=True, eq=False)
class Term:
    """A value in a walk: an array when evaluating, or what is known of one when analysing.

    Attributes:
        varies: Whether it depends on the function's first argument.
        eqn: The equation that made it from `inputs`; None for an argument or a constant.
    """

    value: Any
    aval: Any
    varies: bool = False
    eqn: core.JaxprEqn | None = None
    inputs: tuple["Term", ...] = dataclasses.field(default=(), repr=False)

    @property
    def op(self) -> str | None:
        return self.eqn.primitive.name if self.eqn else None

    @property
    def params(self) -> dict[str, Any]:
        return self.eqn.params if self.eqn else {}

    @property
    def known(self) -> bool:
        """Whether its value is an array whose entries can be read now."""
        readable = isinstance(self.value, int | float | complex) or hasattr(self.value, "dtype")
        return readable and not isinstance(self.value, jax.core.Tracer)

    def of(self, *ops: str) -> tuple["Term", ...]:
        """The inputs if one of these primitives made it, else nothing."""
        return self.inputs if self.op in ops else ()

    def number(self) -> float | None:
        """Its value, if that is one number known while tracing."""
        if self.op == "broadcast_in_dim":
            return self.inputs[0].number()
        if self.op == "convert_element_type":
            number = self.inputs[0].number()
            return None if number is None else float(np.array(number).astype(self.aval.dtype))
        real = not jax.dtypes.issubdtype(self.aval.dtype, np.complexfloating)
        fixed = self.known and real and not self.varies and self.aval.size == 1
        return float(np.asarray(self.value).item()) if fixed else None


Apply = Callable[[core.JaxprEqn, tuple[Term, ...]], Sequence[Any]]


def is_reused(eqn: core.JaxprEqn) -> bool:
    """Whether it is a call named `REUSED`."""
    return eqn.primitive.name == "jit" and eqn.params["name"] == REUSED


def walk(
    program: Any,
    arguments: Sequence[Term],
    apply: Apply,
    inline: Collection[str] = CALLS,
    *,
    merge: bool = True,
    is_opaque: Callable[[core.JaxprEqn], bool] = lambda eqn: False,
) -> list[Term]:
    """The outputs of an open or closed jaxpr, with `apply` giving each equation's values.

    With `merge`, an expression written twice, as in `w[0] * w[0]`, becomes one term. A call that
    `is_opaque` is given to `apply` whole.
    """
    made: dict[object, list[Term]] = {}

    def outputs(eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> list[Term]:
        earlier = made.setdefault((eqn.primitive, inputs), [])
        if merge and not eqn.effects:
            same = [x for x in earlier if x.params == eqn.params]
            if same:
                return same
        varies = any(x.varies for x in inputs)
        values = zip(apply(eqn, inputs), eqn.outvars, strict=True)
        results = [Term(value, v.aval, varies, eqn, inputs) for value, v in values]
        earlier += results
        return results

    def run(program: Any, arguments: Sequence[Term], caller: core.JaxprEqn | None) -> list[Term]:
        jaxpr, consts = opened(program), getattr(program, "consts", ())
        terms: dict[object, Term] = {
            v: Term(c, v.aval) for v, c in zip(jaxpr.constvars, consts, strict=True)
        }
        terms.update(zip(jaxpr.invars, arguments, strict=True))
        # JAX traces its own functions once, so their equations do not know the present caller.
        filename = jaxpr.debug_info.func_filename or ""
        borrowed = caller if filename.startswith(_LIBRARIES) else None

        def read(atom: Any) -> Term:
            if not isinstance(atom, core.Literal):
                return terms[atom]
            key = atom.aval, np.asarray(atom.val).tobytes()
            return terms.setdefault(key, Term(atom.val, atom.aval))

        for eqn in jaxpr.eqns:
            eqn = eqn.replace(source_info=borrowed.source_info) if borrowed else eqn
            inputs = tuple(map(read, eqn.invars))
            if eqn.primitive.name in inline and not is_opaque(eqn):
                body = eqn.params.get("call_jaxpr", eqn.params.get("jaxpr"))
                results = run(body, inputs, eqn)
            else:
                results = outputs(eqn, inputs)
            terms.update(zip(eqn.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    return run(program, arguments, None)


def interpret(
    program: Program,
    values: Sequence[Any],
    apply: Apply,
    inline: Collection[str] = CALLS,
    *,
    varies: Sequence[bool] | None = None,
    merge: bool = True,
) -> list[Any]:
    """`walk`, from arrays to arrays. `varies` has a flag for each, and by default none does."""
    if varies is None:
        varies = [False] * len(values)
    arguments = [Term(x, jax.typeof(x), flag) for x, flag in zip(values, varies, strict=True)]
    return [output.value for output in walk(program, arguments, apply, inline, merge=merge)]


def dependence(program: Program, position: int, inline: Collection[str] = CALLS) -> list[Term]:
    """The outputs as terms with no values, which vary if they depend on this one argument."""

    def no_values(eqn: core.JaxprEqn, _: tuple[Term, ...]) -> list[None]:
        return [None] * len(eqn.outvars)

    types = enumerate(input_types(program))
    arguments = [Term(None, aval, varies=i == position) for i, aval in types]
    return walk(program, arguments, no_values, inline, merge=False)


def is_installed(filename: str | None) -> bool:
    """Whether a file is Python's, a package's or this library's, and so not the user's own."""
    return filename is None or filename.startswith((*_LIBRARIES, str(Path(os.__file__).parent)))


def source_line(eqn: core.JaxprEqn) -> str:
    """The line of the user's code that led to an equation, or else the library's own."""
    frames = source_info_util.summarize(eqn.source_info, num_frames=16).split("\n")
    in_library = frames[-1].removeprefix(_LIBRARIES[0]).removeprefix(_LIBRARIES[1])
    return next((x for x in reversed(frames) if not x.startswith(_LIBRARIES)), in_library)


def carried(loop: core.JaxprEqn) -> range:
    """Which inputs of a loop are passed on from one step to the next. Other equations have none."""
    if loop.primitive.name == "while":
        constants = loop.params["cond_nconsts"] + loop.params["body_nconsts"]
        return range(constants, len(loop.invars))
    if loop.primitive.name != "scan":
        return range(0)
    body = opened(loop.params["jaxpr"])

    def whole(outside: Sequence[Any], inside: Sequence[Any]) -> int:
        # What is sliced or stacked comes last, and has one more axis outside the body.
        return sum(x.aval.ndim == y.aval.ndim for x, y in zip(outside, inside, strict=True))

    end = whole(loop.invars, body.invars)
    return range(end - whole(loop.outvars, body.outvars), end)


def equations(program: Any) -> Iterator[core.JaxprEqn]:
    """Every equation of an open or closed jaxpr, those inside calls and loops included."""
    for eqn in opened(program).eqns:
        yield eqn
        for inner in core.jaxprs_in_params(eqn.params):
            yield from equations(inner)


def has_guarded_code(program: Any) -> bool:
    """Whether a `cond` guards a loop or a callback, which may hang or raise without that guard.

    `vmap` runs both sides of a `cond`, so such a program must take its inputs one at a time.
    """
    branches = (
        branch
        for eqn in equations(program)
        if eqn.primitive.name == "cond"
        for branch in eqn.params["branches"]
    )
    return any(may_raise_or_hang(eqn) for branch in branches for eqn in equations(branch))


def may_raise_or_hang(eqn: core.JaxprEqn) -> bool:
    """Whether it is a loop of unknown length or a callback."""
    return eqn.primitive.name == "while" or eqn.primitive.name.endswith("callback")


def opened(program: Program) -> core.Jaxpr:
    """A jaxpr without its constants."""
    return program.jaxpr if isinstance(program, core.ClosedJaxpr) else program


def input_types(program: Program) -> list[Any]:
    """The shape and type of each argument."""
    return [variable.aval for variable in opened(program).invars]


def retraced(body: Program, f: Callable[..., Any], types: Sequence[Any]) -> Program:
    """The trace of `f`, to stand in an equation for this body: closed or open, as that is."""
    closed = jax.make_jaxpr(f)(*types)
    return closed if isinstance(body, core.ClosedJaxpr) else closed.jaxpr


def map_bodies(f: Callable[[Any], Program], parameter: Any) -> Any:
    """A parameter of an equation, with `f` applied to each program that it holds."""
    if isinstance(parameter, Program):
        return f(parameter)
    if isinstance(parameter, tuple) and any(core.jaxprs_in_params({"": parameter})):
        rebuild = getattr(type(parameter), "_make", tuple)
        return rebuild(map_bodies(f, part) for part in parameter)
    return parameter


def bind(eqn: core.JaxprEqn, values: Sequence[Any], **changed: Any) -> list[Any]:
    """Run an equation as JAX would, with some of its parameters changed."""
    params = eqn.primitive.get_bind_params({**eqn.params, **changed})
    with source_info_util.user_context(eqn.source_info.traceback), eqn.ctx.manager:
        result = eqn.primitive.bind(*values, **params)
    return result if eqn.primitive.multiple_results else [result]
