"""Class labels as -1 and +1. A message calls the target its `subject`."""

import argparse
import difflib

import numpy as np

from jaxconvex.datafiles.account import Account, quoted
from jaxconvex.datafiles.cells import FEW, MISSING, Categories, categories, meaning


def wanted(
    values: np.ndarray, subject: str, options: argparse.Namespace, account: Account, classes: bool
) -> bool:
    """Whether a target of numbers holds labels. Quantities are a fault if `classes` are needed."""
    if options.positive is not None or not classes:
        return options.positive is not None
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) <= 2 or (len(distinct) <= FEW and (distinct % 1 == 0).all()):
        return True
    account.fault(f"{subject} holds quantities, but this loss needs classes", "--loss", "absolute")
    return False


def not_missing(cells: np.ndarray, positive: str | None) -> frozenset[str]:
    """The labels such as "NA" that are classes: beside one other word, or if asked for."""
    found = categories(cells[cells != ""]).meanings
    if len(found) == 2 and isinstance(found[0], str):
        return MISSING - {""}
    return frozenset([positive.casefold()] if positive else [])


def signs(
    found: Categories,
    rows: np.ndarray,
    subject: str,
    positive: str | None,
    account: Account,
    classes: bool,
) -> np.ndarray:
    """+1 for the class `positive` or, of two `classes`, the later one; and -1 for the rest."""
    names = quoted(*found.names)
    if len(found.names) == 1:
        raise ValueError(f"{subject} has only the class {names}, but two are needed")
    account.spellings(found.spellings, "the target")
    if positive in found.meanings:  # Such as Aa, when it is kept apart from aa.
        chosen = found.meanings.index(positive)
    elif positive is not None:
        label = meaning(positive, "," if "," in positive else ".")
        if label not in found.meanings:
            raise ValueError(f"--positive {positive!r} is not a label: {subject} has {names}")
        chosen = found.meanings.index(label)
    elif classes and len(found.names) == 2:
        chosen = 1
    elif len(set(map(str.casefold, found.names))) < len(found.names):
        raise ValueError(
            f"{subject} has classes that differ only in case ({names}): "
            "spell each class in one way or, if they do differ, pass --positive"
        )
    else:
        chosen = int(found.counts.argmax())
        need = "two" if classes else "numbers"
        if isinstance(found.meanings[-1], float):
            need += " (if they are quantities, use a regression loss)"
        cause = f"{subject} has {len(found.names):,} classes ({names}), but this loss needs {need}"
        account.fault(cause, "--positive", found.names[chosen])

    name = found.names[chosen]
    others = [other for other in found.names if other != name]
    if len(others) > 1 and found.counts[chosen] > 1 and not any(map(str.isdigit, name)):
        # A slip in spelling this class would put its row among the rest.
        lone = {found.names[code].casefold(): code for code in np.flatnonzero(found.counts == 1)}
        for slip in difflib.get_close_matches(name.casefold(), lone, n=FEW, cutoff=0.8):
            (row,) = rows[found.codes == lone[slip]]
            account.bad_rows(f"only row {row} has {quoted(slip)}, perhaps for {name!r}", [row])
    is_positive = found.codes == chosen
    account.notes.append(
        f"Label {name!r} became +1 ({is_positive.sum():,} of the rows) "
        f"and {quoted(*others)} became -1 ({(~is_positive).sum():,})."
    )
    return np.where(is_positive, 1.0, -1.0)
