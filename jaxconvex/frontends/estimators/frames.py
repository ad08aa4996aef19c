"""What scikit-learn's checks leave undone for a data frame."""

from collections.abc import Hashable
from typing import Any

import pandas as pd


def column_names(x: Any) -> list[Hashable] | None:
    """Those of a frame. scikit-learn compares them only if they are all strings."""
    return x.columns.tolist() if isinstance(x, pd.DataFrame) else None


def check_columns(x: Any, fitted: list[Hashable] | None) -> None:
    """Refuse a frame whose columns are not the fitted ones, in their order."""
    given = column_names(x)
    for place, (name, expected) in enumerate(zip(given or (), fitted or (), strict=False)):
        if name != expected and not (isinstance(name, str) and isinstance(expected, str)):
            raise ValueError(
                f"column {place} of X is named {name!r}, but the fit had {expected!r} there: "
                "pass the same columns in the same order"
            )


def plain_labels(y: Any) -> Any:
    """A nullable column as NumPy's, so that True and 3 do not become the classes 1.0 and 3.0."""
    if not isinstance(y, pd.Series):
        return y
    if y.isna().any():
        raise ValueError(f"y has a missing value (NaN), at index {y.isna().idxmax()!r}")
    return y.to_numpy()
