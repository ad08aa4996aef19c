"""A progress bar for long work, shown only on a terminal."""

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterator

import jax

_hidden = contextvars.ContextVar("hidden", default=False)


@contextlib.contextmanager
def without_bars() -> Iterator[None]:
    """For a part of some work that has a bar of its own. Two would overwrite each other."""
    token = _hidden.set(True)
    try:
        yield
    finally:
        _hidden.reset(token)


@contextlib.contextmanager
def progress(name: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Gives a function that is told each amount of work done. With no total, the bar pulses."""
    if _hidden.get() or not sys.stderr.isatty() or jax.process_index():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns()[:-1], TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(name, total=total)
        yield lambda amount: bar.advance(task, amount)
