"""Class labels as -1 and +1."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxconvex.frontends.cells import FEW, Categories, categories, meaning
from jaxconvex.frontends.refusals import Refusal, bad_rows, listed, quoted

__all__ = ["Labels"]


@dataclasses.dataclass(frozen=True)
class Labels:
    """The target of a file, as text.

    Attributes:
        cells: The label of each row.
        rows: The line of the file that each comes from.
        subject: What messages call the target.
        decimal: The decimal mark.
    """

    cells: Sequence[str]
    rows: Sequence[int]
    subject: str = "the target"
    decimal: str = "."

    def signs(self, positive: str | None) -> tuple[np.ndarray, str]:
        """The labels as -1 and +1, and a sentence that says which is which.

        The class `positive` becomes +1 and the rest -1. Without it there must be two classes, and
        the larger number or the later word becomes +1.
        """
        classes = categories(self.cells, self.decimal)
        if len(classes.names) == 1:
            only = quoted(classes.names[0])
            raise ValueError(f"{self.subject} has only the class {only}, but two are needed")
        if positive is not None:
            chosen = self._find(positive, classes)
        elif len(classes.names) == 2:
            chosen = 1
        else:
            raise self._too_many(classes)

        is_positive = classes.codes == chosen
        others = classes.names[:chosen] + classes.names[chosen + 1 :]
        sentence = (
            f"Label {classes.names[chosen]!r} became +1 ({is_positive.sum():,} of the rows) "
            f"and {_some(others)} became -1 ({(~is_positive).sum():,})."
        )
        return np.where(is_positive, 1.0, -1.0), sentence

    def not_numbers(self) -> ValueError:
        """The error for text labels under a regression loss."""
        classes = categories(self.cells, self.decimal)
        fault = f"{self.subject} holds text ({_some(classes.names)}), but this loss needs numbers"
        return _one_against_the_rest(classes, fault)

    def _find(self, positive: str, classes: Categories) -> int:
        wanted = meaning(positive.strip(), self.decimal)
        for cell, code in dict(zip(self.cells, classes.codes, strict=True)).items():
            if meaning(cell, self.decimal) == wanted:
                return int(code)
        raise ValueError(
            f"--positive {positive!r} is not a label: {self.subject} has {_some(classes.names)}"
        )

    def _too_many(self, classes: Categories) -> ValueError:
        count = len(classes.names)
        fault = f"{self.subject} has {count:,} classes ({_some(classes.names)})"
        fault += ", but this loss needs two"

        lone = np.flatnonzero(classes.counts == 1)
        if count == 3 and len(lone) == 1:  # Likelier a slip than a class.
            row = self.rows[classes.codes.tolist().index(lone[0])]
            slip = quoted(classes.names[lone[0]])
            return bad_rows([row], f"{fault}, and only row {row} has {slip}")

        values = [m for m in classes.meanings if isinstance(m, float)]
        if 2 * len(values) > count:
            if count > FEW or not all(value.is_integer() for value in values):
                return Refusal(f"{fault}, and they look like quantities", {"loss": "absolute"})
            fault += " (if they are quantities, use a regression loss instead)"
        return _one_against_the_rest(classes, fault)


def _one_against_the_rest(classes: Categories, fault: str) -> ValueError:
    if classes.mostly_distinct:
        return ValueError(f"{fault}: choose another --target")
    commonest = classes.names[classes.counts.argmax()]
    return Refusal(fault, {"positive": commonest})


def _some(names: Sequence[str]) -> str:
    return listed([quoted(name) for name in names], most=6)
