"""A titled table with lines under it, for a terminal, a notebook or a string."""

import abc
import html
import io
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxconvex.core.internal import internal

if TYPE_CHECKING:
    import pandas

Columns = dict[str, Any]
"""From each column's name to its entries, or to one value that stands for them all."""


class TextTable(NamedTuple):
    """All text, none of which is read as markup. The first `left` columns are aligned left."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    lines: Sequence[str]
    left: int = 0

    def __rich__(self) -> Any:
        from rich import box, table
        from rich.console import Group
        from rich.text import Text

        grid = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for i, name in enumerate(self.header):
            is_left = i < self.left or name == "verdict"
            grid.add_column(Text(name), justify="left" if is_left else "right", overflow="fold")
        colours = {"holds": "green", "violated": "bold red"}
        for row in self.rows:
            cells = list(map(Text, row))
            if self.header[-1] == "verdict":
                cells[-1].stylize(colours.get(row[-1], "yellow"))
            grid.add_row(*cells)
        body = [grid] if self.rows else []
        return Group(Text(self.title, "bold"), *body, *map(Text, self.lines))

    def text(self) -> str:
        from rich.console import Console

        output = io.StringIO()
        console = Console(file=output, width=200, force_jupyter=False, color_system=None)
        console.print(self._replace(lines=()))
        return "\n".join([*map(str.rstrip, output.getvalue().splitlines()), *self.lines])

    def html(self) -> str:
        def tag(name: str, texts: Iterable[str]) -> str:
            return "".join(f"<{name}>{html.escape(text)}</{name}>" for text in texts)

        body = "".join(f"<tr>{tag('td', row)}</tr>" for row in self.rows)
        grid = f"<table><tr>{tag('th', self.header)}</tr>{body}</table>"
        return f"{tag('b', [self.title])}{grid}<ul>{tag('li', self.lines)}</ul>"


class Shown(abc.ABC):
    """A result that shows itself as a `TextTable` wherever it is printed."""

    @abc.abstractmethod
    @internal
    def as_table(self) -> TextTable:
        """What to show."""

    def __rich__(self) -> Any:
        return self.as_table().__rich__()

    def __repr__(self) -> str:
        return self.as_table().text()

    def _repr_html_(self) -> str:
        return self.as_table().html()


def frame(columns: Columns) -> "pandas.DataFrame":
    """A pandas table. pandas is imported only now."""
    import pandas

    return pandas.DataFrame(columns)


def figure(value: float | None) -> str:
    """A number to three figures, or a dash for None."""
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 1e3 <= value < 1e9 else f"{value:.3g}"
