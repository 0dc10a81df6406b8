"""Tells from a data set's name whether it has records that a track scores. Any doubt counts as yes."""

import re

_WITH_PTBXL = re.compile(r"ptb ?xl|ptb ?image|ecg ?qa|ecg ?instruct|^(all of )?physio ?net$")
_CHALLENGE = re.compile(
    r"\bcinc(?![a-z])|computing in cardiology|physio ?net.*challenge|(physio ?net|challenge) ?20\d\d"
)
_YEARS_WITH_PTBXL = {"2020", "2021", "2024", "2025"}
_WITH_CHAPMAN = re.compile(r"chapman|shaoxing|\bcsn\b|ecg arrhythmia|arrhythmia study|^(all of )?physio ?net$")
_YEARS_WITH_CHAPMAN = {"2021"}
_RANGE = re.compile(r"(\d\d?)(?: ?(?:-|to) ?(\d\d?))?")
# The whole name: PTB-XL, any version, and then its training part or a list of folds.
_PART = re.compile(
    r"ptb[ -]?xl( v?1 0( \d)?)?( -)?( official)?( train(ing)?( set| split| part| folds)?)?"
    r"( (strat )?folds? ?(?P<folds>\d[\d -]*((to|and) \d[\d -]*)*))?( only| alone)?"
)


def includes_any(data_set: str, folds: set[int]) -> bool:
    """Of these folds of PTB-XL."""
    name = re.sub(r"[^a-z0-9-]+", " ", re.sub(r"[\u2010-\u2015\u2212]|\.\.", "-", data_set.casefold())).strip()
    if (part := _PART.fullmatch(name)) and (part["folds"] or "train" in name):
        ranges = [sorted((int(first), int(last or first))) for first, last in _RANGE.findall(part["folds"] or "1-8")]
        return any(first <= fold <= last for first, last in ranges for fold in folds)
    return _is_among(name, _WITH_PTBXL, _YEARS_WITH_PTBXL)


def includes_chapman(data_set: str) -> bool:
    return _is_among(data_set.casefold(), _WITH_CHAPMAN, _YEARS_WITH_CHAPMAN)


def _is_among(name: str, names: re.Pattern[str], challenges: set[str]) -> bool:
    """Whether it is one of the names, or the PhysioNet Challenge of one of these years."""
    name, years = re.sub("[^a-z0-9]+", " ", name).strip(), set(re.findall(r"20\d\d", name))
    return bool(names.search(name) or (_CHALLENGE.search(name) and (not years or years & challenges)))
