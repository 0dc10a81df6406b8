"""Sorts samples into the subgroups that a report scores, from the columns of a sample table."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

_AGE_LIMITS = (40, 60, 75)


def common_subgroups(table: pd.DataFrame) -> pd.DataFrame:
    """By sex, age band and recording device, as far as the table has those columns."""
    groups = table.filter(["sex", "age", "device"])
    return groups.assign(age=bands(groups["age"], _AGE_LIMITS)) if "age" in groups else groups


def bands(values: "pd.Series[float]", limits: Sequence[int], unit: str = "") -> "pd.Series[str]":
    """Each limit belongs to the band above it."""
    inner = [f"{low} to under {high}{unit}" for low, high in pairwise(limits)]
    names = [f"under {limits[0]}{unit}", *inner, f"{limits[-1]}{unit} and over"]
    return pd.cut(values.astype(float), [-np.inf, *limits, np.inf], right=False, labels=names)
