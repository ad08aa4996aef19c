"""Saving and loading results, as versioned JSON with no code in it."""

import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxconvex.frontends import records, writing

_FORMAT = "jaxconvex"

_VERSION = 2
"""Raised whenever a reader of the version before would misread a file. 2 has keyed proofs."""

_NOT_FINITE = "$float"
"""Strict JSON has no infinity, so one is written as {"$float": "inf"}."""


def save(path: str | os.PathLike[str], result: Any) -> None:
    """Write a result to a JSON file. If that fails, a file that was there is left whole.

    Args:
        path: The file. Its folder must exist.
        result: From `verify`, `compare`, `worst_case` or `sweep`, or the `Solution` of a run.

    >>> report = jc.verify(jc.bounds.gd_smooth, jc.instances.huber(5), steps=5,
    ...                    key=jax.random.key(0))
    >>> jc.save("report.json", report)
    >>> print(jc.load("report.json").verdict)
    holds
    """
    write(_checked(path), document_of(result))


def load(path: str | os.PathLike[str]) -> Any:
    """Read a result that `save` wrote, or that the command line printed with `--json`.

    It prints and plots as the original did. Nothing in the file is run. A proof is checked again,
    and a result on a class that has been edited raises `ValueError`. A solution's `state` continues
    its run.

    Args:
        path: The file.

    >>> problem, key = jc.Problem(jnp.square, None, 1.0, optimum=0.0), jax.random.key(0)
    >>> result = jc.compare({"gd": jc.gd(0.25, output="last")}, problem, steps=2, key=key)
    >>> jc.save("result.json", result)
    >>> jc.load("result.json").curves["gd"].mean.tolist()
    [0.25, 0.0625]
    """
    path = _checked(path)
    return result_of(read(path), path)


def document_of(result: Any) -> records.Data:
    """What a file holds of a result, as strict JSON can."""
    for name, kind in records.KINDS.items():
        if isinstance(result, kind.type):
            header = {"format": _FORMAT, "version": _VERSION, "kind": name}
            document = header | {"result": _strict(kind.to_data(result))}
            if records.has_worst_case(result):
                document["digest"] = digest(document["result"])
            return document
    raise TypeError(
        "save takes a Solution, or a result of verify, compare, worst_case or sweep, got "
        f"{type(result).__name__}"
    )


def write(path: Path, document: records.Data) -> None:
    """Plain data as a file, which appears whole or not at all."""
    writing.replace(path, (json.dumps(_strict(document), allow_nan=False) + "\n").encode())


def read(path: Path) -> Any:
    """The plain data of a file."""
    try:
        return parsed(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON, or was cut short: {error}") from None


def parsed(text: str | bytes) -> Any:
    """Strict JSON as plain data, with its infinities."""
    return json.loads(text, object_hook=_number_or_dict)


def result_of(document: Any, path: Path | str) -> Any:
    """The result that some plain data holds. `path` is for an error to name."""
    is_saved = isinstance(document, dict) and document.get("format") == _FORMAT
    name = _kind_of_saved(path, document) if is_saved else _kind_of_printed(path, document)
    try:
        data = document["result"] if is_saved else records.with_infinities(document)
        result = records.KINDS[name].from_data(data)
        str(result)  # A fault that only printing would meet is found now, while the file is known.
        is_sealed = is_saved and document["version"] > 1 and records.has_worst_case(result)
        if is_sealed and document["digest"] != digest(data):
            raise ValueError("it was changed after it was saved")
    except KeyError as error:
        raise ValueError(f"{path} holds a damaged {name}: {error} is missing") from None
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{path} holds a damaged {name}: {error}") from None
    return result


def _checked(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"the first argument must be a file's path, got {type(path).__name__}")
    return Path(path).expanduser()


def _kind_of_saved(path: Path | str, document: records.Data) -> str:
    version, name = document.get("version"), document.get("kind")
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is damaged: its version is {version!r}")
    if version > _VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this jaxconvex reads up to version "
            f"{_VERSION}: upgrade jaxconvex"
        )
    if not isinstance(name, str) or name not in records.KINDS:
        raise ValueError(
            f"{path} holds a result of kind {name!r}, which this jaxconvex does not know: a newer "
            "one may"
        )
    return name


def _kind_of_printed(path: Path | str, document: Any) -> str:
    name = records.kind_of_printed(document) if isinstance(document, dict) else None
    if name is None:
        raise ValueError(f"{path} is JSON, but neither jaxconvex.save nor --json wrote it")
    return name


def digest(data: Any) -> str:
    """A hash of plain data, however a program orders the entries or spells the numbers.

    A proof is checked again as it loads. This ties to it what only a new run could check.
    """
    numbers_alike = json.loads(json.dumps(_strict(data)), parse_int=float)
    return hashlib.sha256(json.dumps(numbers_alike, sort_keys=True).encode()).hexdigest()


def _strict(value: Any) -> Any:
    """Plain data as strict JSON can hold it."""
    if type(value) is float and math.isfinite(value):  # Nearly every entry of a long array.
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _strict(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return {_NOT_FINITE: str(value)}
    return value


def _number_or_dict(entries: records.Data) -> Any:
    if len(entries) == 1 and entries.get(_NOT_FINITE) in ("inf", "-inf", "nan"):
        return float(entries[_NOT_FINITE])
    return entries
