"""Tells from a data set's name whether it has records of some of PTB-XL's folds. Any doubt counts as yes."""

import re

_WITH_PTBXL = re.compile(r"ptb ?xl|ptb ?image|ecg ?qa|ecg ?instruct|^(all of )?physio ?net$")
_CHALLENGE = re.compile(
    r"\bcinc(?![a-z])|computing in cardiology|physio ?net.*challenge|(physio ?net|challenge) ?20\d\d"
)
_YEARS_WITH_PTBXL = {"2020", "2021", "2024", "2025"}
_RANGE = re.compile(r"(\d\d?)(?: ?(?:-|to) ?(\d\d?))?")
# The whole name: PTB-XL, any version, and then its training part or a list of folds.
_PART = re.compile(
    r"ptb[ -]?xl( v?1 0( \d)?)?( -)?( official)?( train(ing)?( set| split| part| folds)?)?"
    r"( (strat )?folds? ?(?P<folds>\d[\d -]*((to|and) \d[\d -]*)*))?( only| alone)?"
)


def includes_any(data_set: str, folds: set[int]) -> bool:
    name = re.sub(r"[^a-z0-9-]+", " ", re.sub(r"[\u2010-\u2015\u2212]|\.\.", "-", data_set.casefold())).strip()
    if (part := _PART.fullmatch(name)) and (part["folds"] or "train" in name):
        ranges = [sorted((int(first), int(last or first))) for first, last in _RANGE.findall(part["folds"] or "1-8")]
        return any(first <= fold <= last for first, last in ranges for fold in folds)
    name, years = re.sub("[ -]+", " ", name), set(re.findall(r"20\d\d", name))
    return bool(_WITH_PTBXL.search(name) or (_CHALLENGE.search(name) and (not years or years & _YEARS_WITH_PTBXL)))
