"""The command line's store of compiled programs. The library itself changes no global setting."""

import contextlib
import glob
import re
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs

_UNREADABLE = "Error reading persistent compilation cache entry for '(.*?)'"
"""JAX's warning, with the name of the program."""


@contextlib.contextmanager
def keeping_programs(wanted: bool) -> Iterator[None]:
    """A context with or without JAX's persistent cache, in which a damaged entry is replaced.

    JAX warns of an entry that it cannot read, compiles the program, and stores it only if there is
    no entry. So the entry is deleted as the warning comes.
    """
    _configure(wanted)
    show = warnings.showwarning

    def heal_or_show(message: Warning | str, *details: Any) -> None:
        unreadable = re.match(_UNREADABLE, str(message))
        if not (unreadable and _forget(unreadable[1])):
            show(message, *details)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _UNREADABLE)
        warnings.showwarning = heal_or_show  # type: ignore[assignment]
        yield


def _forget(program: str) -> bool:
    """Delete the entries of this name, since the warning does not say which. False if none went."""
    folder = Path(jax.config.jax_compilation_cache_dir)  # type: ignore[attr-defined]
    entries = list(folder.glob(f"{glob.escape(program)}-*-cache"))
    try:
        for entry in entries:
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return bool(entries)


def _configure(wanted: bool) -> None:
    """Turn JAX's persistent cache on or off. A folder that the user has chosen for it is kept."""
    if not wanted:
        jax.config.update("jax_enable_compilation_cache", False)
        return
    if jax.__version_info__ < (0, 11):  # It logs a false alarm about the CPU at each load.
        jax.config.update("jax_logging_level", "CRITICAL")
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    folder = platformdirs.user_cache_path("jaxconvex", appauthor=False)
    with contextlib.suppress(OSError):  # The run is only slower without it.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
