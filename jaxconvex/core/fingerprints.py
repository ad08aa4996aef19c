"""A digest of what a traced program computes, by which compiled programs are shared.

Functions cannot be told apart by identity: a new closure may compute the same, and an old
function may read a global that has changed.
"""

import hashlib
import weakref
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxconvex.core.derivatives import substituted
from jaxconvex.core.jaxprs import bind, is_reused, opened

_CUSTOM = ("custom_jvp_call", "custom_vjp_call")

_of_reused: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()


def fingerprint(*programs: Any, with_rules: bool = True) -> bytes:
    """Equal for jaxprs with the same equations, constants and, if asked, custom derivatives."""
    digest = hashlib.blake2b(digest_size=16)
    for program in programs:
        for piece in _pieces(program, with_rules=with_rules):
            digest.update(piece if isinstance(piece, bytes) else f"{piece!r};".encode())
    return digest.digest()


def _pieces(program: Any, *, with_rules: bool) -> Iterator[Any]:
    jaxpr = opened(program)
    numbers: dict[Any, int] = {}

    def define(variables: Any) -> list[Any]:
        numbers.update({v: len(numbers) + i for i, v in enumerate(variables)})
        return [v.aval for v in variables]

    def read(atoms: Any) -> list[Any]:
        return [
            (a.aval, _bytes(a.val)) if isinstance(a, core.Literal) else numbers[a] for a in atoms
        ]

    yield define([*jaxpr.constvars, *jaxpr.invars])
    yield from map(_bytes, getattr(program, "consts", ()))
    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        yield name, read(eqn.invars), define(eqn.outvars)
        if with_rules and is_reused(eqn):
            yield _remembered(eqn.params["jaxpr"])
            continue
        for key, value in eqn.params.items():
            if name not in _CUSTOM or key == "call_jaxpr":
                yield from _parameter(value, with_rules)
        if name in _CUSTOM and with_rules:
            yield from _pieces(_rule(eqn), with_rules=False)
    yield read(jaxpr.outvars)


def _remembered(program: Any) -> bytes:
    if program not in _of_reused:
        _of_reused[program] = fingerprint(program)
    return _of_reused[program]


def _parameter(value: Any, with_rules: bool) -> Iterator[Any]:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        yield from _pieces(value, with_rules=with_rules)
    elif isinstance(value, tuple):
        yield len(value)
        for part in value:
            yield from _parameter(part, with_rules)
    else:
        yield _bytes(value) if isinstance(value, np.ndarray) else value


def _rule(eqn: core.JaxprEqn) -> Any:
    """The traced derivative of a function with a custom one."""
    avals: list[Any] = [v.aval for v in eqn.invars]
    closed_over = eqn.params["num_consts"]

    def derivative(*inputs: Any) -> Any:
        moving = {
            i: x
            for i, x in enumerate(inputs)
            if i >= closed_over and jnp.issubdtype(x.dtype, jnp.floating)
        }
        outputs, pull_back = jax.vjp(lambda values: bind(eqn, substituted(inputs, values)), moving)
        return pull_back([_cotangent(y) for y in outputs])

    return jax.make_jaxpr(derivative)(*avals)


def _cotangent(y: jax.Array) -> Any:
    return y if jnp.issubdtype(y.dtype, jnp.inexact) else np.zeros(y.shape, jax.float0)


def _bytes(value: Any) -> bytes:
    if isinstance(value, jax.core.Tracer):
        return np.random.default_rng().bytes(16)  # Its value is unknown, so nothing equals it.
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        with jax.core.eval_context():
            value = jax.random.key_data(value)
    return np.asarray(value).tobytes()
