"""The folder of a sweep: one file that says which study it is, and one for each finished cell."""

import dataclasses
import functools
import hashlib
import inspect
import re
import textwrap
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from jaxconvex.frontends import storage
from jaxconvex.frontends.records import Data
from jaxconvex.frontends.sweeps.grid import GridPoint, label, plain
from jaxconvex.frontends.sweeps.result import CellResult

_FORMAT, _VERSION = "jaxconvex sweep", 1

_CHANGES = {
    "precision": "its cells ran in {then}, and these would run in {now}",
    "names": "its grid has the names {then}, and this one has {now}",
    "source": "the source of the cell has changed",
}


@dataclasses.dataclass(frozen=True)
class Folder:
    """Files appear whole or not at all, so a sweep may be killed at any point.

    Attributes:
        study: What all its cells share: the precision, the grid's names and a hash of the source.
    """

    path: Path
    study: Data

    @classmethod
    def of(cls, path: Path, cell: Callable[..., Any], names: list[str], precision: str) -> Self:
        """Make the folder, or refuse one that holds cells of another study."""
        study = {"precision": precision, "names": sorted(names), "source": _hash_of_source(cell)}
        folder = cls(path, study)
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(f"path must be a folder, but {path} is a file")
        recorded = folder._recorded()
        if not folder._files():  # So there is nothing to mix.
            (path / "cells").mkdir(parents=True, exist_ok=True)
            storage.write(folder._record, {"format": _FORMAT, "version": _VERSION} | study)
        elif recorded is None:
            raise folder.refusal(f"it has cells, but no {folder._record.name} to say whose")
        else:
            for name, change in _CHANGES.items():
                if recorded.get(name) != study[name]:
                    raise folder.refusal(change.format(then=recorded.get(name), now=study[name]))
        return folder

    def refusal(self, cause: str) -> ValueError:
        """The error for a folder that may hold another study."""
        return ValueError(
            f"{self.path} may hold another study: {cause}. Undo the change, or give another path"
        )

    def find(self, point: GridPoint) -> CellResult | None:
        """The saved result of a cell, if it has one."""
        file = self._file_of(point)
        return self._read(file, f"the saved cell {label(point)}")[1] if file.exists() else None

    def any_cell(self) -> tuple[GridPoint, CellResult] | None:
        """One that is saved, whatever grid it was a point of."""
        files = self._files()
        return self._read(files[0], "a saved cell") if files else None

    def keep(self, point: GridPoint, document: Data) -> None:
        """Save a cell as `save` would, with its point, and a checksum that ties it to the study."""
        pairs = sorted(point.items())
        seal = {"point": pairs, "checksum": self._checksum(pairs, document)}
        try:
            storage.write(self._file_of(point), document | seal)
        except OSError as error:
            cause = f"the cell {label(point)} could not be saved: {error.strerror or error}"
            message = f"{cause}. The finished cells are kept in {self.path}"
            raise (OSError(error.errno, message) if error.errno else OSError(message)) from None

    @property
    def _record(self) -> Path:
        return self.path / "sweep.json"

    def _recorded(self) -> Data | None:
        if not self._record.exists():
            return None
        recorded = storage.read(self._record)
        if not isinstance(recorded, dict) or recorded.get("format") != _FORMAT:
            raise self.refusal(f"its {self._record.name} was not written by sweep")
        if recorded.get("version") != _VERSION:
            raise ValueError(f"{self.path} was written by a newer jaxconvex: upgrade it")
        return recorded

    def _files(self) -> list[Path]:
        """A name that starts with a dot is a draft, left by a process that was killed."""
        return sorted((self.path / "cells").glob("[!.]*.json"))

    def _file_of(self, point: GridPoint) -> Path:
        """The hash tells the points apart. The words before it only help a reader."""
        text = label(dict(sorted(point.items())))
        words = re.sub(r"[^A-Za-z0-9=.+-]+", "_", text)[:80].strip("._")
        return (
            self.path / "cells" / f"{words}_{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
        )

    def _checksum(self, pairs: Any, document: Data) -> str:
        return storage.digest([self.study, pairs, document["kind"], document["result"]])

    def _read(self, file: Path, which: str) -> tuple[GridPoint, CellResult]:
        try:
            document = storage.read(file)
            result = storage.result_of(document, file)
            pairs = document.get("point")
            if not pairs or document.get("checksum") != self._checksum(pairs, document):
                raise ValueError(f"{file} was changed, or comes from another study")
            point = {name: plain(name, value) for name, value in pairs}
            if self._file_of(point) != file:
                raise ValueError(f"{file} holds the cell {label(point)}")
        except (OSError, ValueError) as error:
            raise ValueError(
                f"{which} is damaged: {error}. Delete that file to compute the cell again; the "
                "others are kept"
            ) from None
        return point, result


def _hash_of_source(cell: Callable[..., Any]) -> str:
    """Of the function's own text. What it calls or reads is covered by recomputing a cell."""
    while isinstance(cell, functools.partial):
        cell = cell.func
    function: Any = inspect.unwrap(cell if inspect.isroutine(cell) else type(cell).__call__)
    try:
        # The lines of a lambda hold the rest of the call too, such as a grid that may grow.
        text = None if function.__name__ == "<lambda>" else inspect.getsource(function)
    except (OSError, TypeError):  # It was typed at a prompt.
        text = None
    text = textwrap.dedent(text) if text else _listing(getattr(function, "__code__", None))
    return hashlib.sha256(text.encode()).hexdigest()


def _listing(code: Any) -> str:
    """Compiled code as text that is the same in every process, wherever its lines stand."""
    if isinstance(code, frozenset):
        return repr(sorted(map(repr, code)))
    if not isinstance(code, types.CodeType):
        return repr(code)
    names = code.co_names, code.co_varnames, code.co_freevars
    return repr((code.co_code, names, list(map(_listing, code.co_consts))))
