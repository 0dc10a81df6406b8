"""Finds the twelve standard leads among a record's signals, however their names are spelt."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from harness.tasks.ecg.signals import LEADS

# The limb leads as in Brazil, France or a Holter recorder, and the chest leads by their IEC electrodes.
_ALIASES = {
    alias: lead for number, lead in enumerate(LEADS[:3], 1) for alias in (f"D{lead}", f"D{number}", f"ML{lead}")
}
_ALIASES |= {f"{prefix}{number}": lead for number, lead in enumerate(LEADS[:3], 1) for prefix in ("", "L")}
_ALIASES |= {f"C{number}": f"V{number}" for number in range(1, 7)}
_DECORATION = re.compile(r"MDC|E[CK]G|LEAD|[\W_]")
# The Cabrera order shows -aVR. In "ECG-aVR" the hyphen is no sign.
_MINUS = re.compile(r"(^|[\s_(])[-−–]\w|^[-−–]")


class Lead(NamedTuple):
    channel: int
    # -1 where the record holds the lead upside down.
    sign: int


def find_leads(names: Sequence[str | None]) -> list[Lead]:
    """In the order of `LEADS`. A standard name counts before an alias, so an extra MLII does not hide II."""
    found: dict[str, list[tuple[tuple[bool, bool], Lead]]] = {lead: [] for lead in LEADS}
    for channel, name in enumerate(name or "" for name in names):
        bare, inverted = _DECORATION.sub("", name.upper()), bool(_MINUS.search(name))
        if (lead := _ALIASES.get(bare, bare)) in found:
            found[lead].append(((bare != lead, inverted), Lead(channel, -1 if inverted else 1)))
    if absent := [lead for lead, candidates in found.items() if not candidates]:
        present = ", ".join(name or "one without a name" for name in names)
        raise ValueError(f"it lacks lead {', '.join(map(spelt, absent))}; its signals are {present}")
    for lead, (best, *others) in ((lead, sorted(candidates)) for lead, candidates in found.items()):
        if others and others[0][0] == best[0]:
            raise ValueError(f"it has two signals for lead {spelt(lead)}; rename the one that is not to be used")
    return [min(candidates)[1] for candidates in found.values()]


def spelt(lead: str) -> str:
    return lead.replace("A", "a")
