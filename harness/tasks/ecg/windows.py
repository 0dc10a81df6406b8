"""Turns a recording of any length into the 10-second windows that a model takes, and says what is odd about it."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from harness.core.interface import Array
from harness.tasks.ecg.leads import spelt
from harness.tasks.ecg.records import LONGEST_GAP_SECONDS
from harness.tasks.ecg.signals import LEADS, RATE_HZ, SHAPE

LONGER = "Longer than 10 s, so it gets the mean over 10 s windows that cover it"
_STEPS = SHAPE[0]
# As much as a printed ECG shows of each lead.
_SHORTEST_SECONDS = 2.5
# In mV, from a lead's lowest to its highest value. A wrong unit is off by a factor of 1,000.
_FLAT, _SMALLEST, _LARGEST = 1e-7, 0.02, 100


def windows_of(millivolts: Array) -> tuple[list[Array], list[str]]:
    """The usable windows, and remarks on them. Raises ValueError, with the cause, if there is none."""
    steps, remarks = len(millivolts), []
    if steps < _SHORTEST_SECONDS * RATE_HZ:
        raise ValueError(f"it is {steps / RATE_HZ:g} s long, and at least {_SHORTEST_SECONDS} s are needed")
    if steps < _STEPS:
        millivolts = _continued(millivolts)
        remarks.append("Shorter than 10 s, so its beats are repeated to fill them, which can mislead about the rhythm")
    elif steps > _STEPS:
        remarks.append(LONGER)
    starts = np.linspace(0, len(millivolts) - _STEPS, math.ceil(steps / _STEPS)).round().astype(int)
    windows = [millivolts[start : start + _STEPS] for start in starts]
    faults = list(map(fault_of, windows))
    if all(faults):
        raise ValueError(faults[0])
    if any(faults):
        remarks.append("Windows with a gap or without a plausible signal are left out")
    usable = [window for window, fault in zip(windows, faults, strict=True) if not fault]
    return usable, remarks + [remark for window in usable for remark in flat_leads(window)]


def fault_of(window: Array) -> str | None:
    spans = np.ptp(window, axis=0)
    if gaps := [spelt(lead) for lead, span in zip(LEADS, spans, strict=True) if not np.isfinite(span)]:
        return f"lead {', '.join(gaps)} has invalid samples for more than {LONGEST_GAP_SECONDS} s"
    if spans.max() < _FLAT:
        return "all its leads are flat"
    if spans.max() < _SMALLEST or np.median(spans) > _LARGEST:
        return f"its leads span up to {spans.max():.4g} mV, which no ECG does: check the unit and the gain"
    return None


def flat_leads(window: Array) -> list[str]:
    spans = zip(LEADS, np.ptp(window, axis=0), strict=True)
    return [f"Lead {spelt(lead)} is flat, and is used as it is" for lead, span in spans if span < _FLAT]


def _continued(millivolts: Array) -> Array:
    """It goes on from the place in its first half that is most like its end, so that the joint keeps the rhythm."""
    steps = len(millivolts)
    compared = min(RATE_HZ, steps // 5)
    earlier = sliding_window_view(millivolts[: steps // 2], compared, axis=0)
    distances = np.square(earlier - millivolts[-compared:].T).sum(axis=(1, 2))
    loop = millivolts[int(distances.argmin()) + compared :]
    return np.concatenate([millivolts, np.resize(loop, (_STEPS - steps, len(LEADS)))])
