"""Why a data file cannot be read, and the options that would let it be."""

import shlex
from collections.abc import Sequence

__all__ = [
    "MOST_DROPPED_ROWS",
    "Mend",
    "Refusal",
    "bad_rows",
    "combined",
    "command_line",
    "counted",
    "listed",
    "name_rows",
    "quoted",
]

Mend = dict[str, bool | int | str | list[int] | list[str]]
"""Options to add to a command, under the names that `argparse` gives them."""

MOST_DROPPED_ROWS = 200
"""Advice lists no more rows than this after `--drop-rows`."""


class Refusal(ValueError):
    """A fault of a file that some options mend. Any other fault is a plain `ValueError`."""

    def __init__(self, fault: str, mend: Mend) -> None:
        super().__init__(fault)
        self.mend = mend


def bad_rows(rows: Sequence[int], fault: str) -> ValueError:
    """The error for rows that can only be left out, with that advice if they are few enough."""
    if len(rows) > MOST_DROPPED_ROWS:
        return ValueError(f"{fault}: these are too many to leave out, so correct the file")
    return Refusal(fault, {"drop_rows": [int(row) for row in rows]})


def combined(earlier: dict, later: Mend) -> dict:
    """Options as `argparse` combines them: lists grow, and otherwise the later value wins."""
    options = dict(earlier)
    for name, value in later.items():
        if isinstance(value, list):
            options[name] = [*(options.get(name) or ()), *value]
        else:
            options[name] = value
    return options


def command_line(mend: Mend) -> str:
    """The options as a POSIX shell takes them.

    >>> print(command_line({"one_hot": True, "drop_rows": [9, 2], "positive": "Iris setosa"}))
    --one-hot --drop-rows 2,9 --positive 'Iris setosa'
    """
    words = []
    for name, value in mend.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif not isinstance(value, list):
            words.append(_with_value(flag, str(value)))
        elif name == "drop_rows":
            words.append(_with_value(flag, ",".join(map(str, sorted(value)))))
        else:
            words.extend(_with_value(flag, str(item)) for item in value)
    return " ".join(words)


def _with_value(flag: str, value: str) -> str:
    joint = "=" if value.startswith("-") else " "  # Or argparse may take it for another flag.
    return flag + joint + shlex.quote(value)


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Sequence[object], most: int = 12) -> str:
    """Such as "a, b and c", or "a, b and 7 more" when there are too many to show."""
    words = [str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    if len(words) == 1:
        return words[0]
    return f"{', '.join(words[:-1])} and {words[-1]}"


def name_rows(rows: Sequence[int]) -> str:
    """Such as "row 4" or "3 rows (4, 7 and 9)"."""
    if len(rows) == 1:
        return f"row {rows[0]}"
    return f"{len(rows):,} rows ({listed(rows, most=20)})"


def quoted(text: str) -> str:
    """A cell as messages show it: in quotes, and cut short if it is long."""
    return repr(text if len(text) <= 40 else text[:37] + "...")
