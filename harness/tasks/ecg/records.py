"""Reads any WFDB record that has the twelve standard leads, as millivolts at 100 Hz."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from harness.core.interface import Array
from harness.tasks.ecg.leads import find_leads, spelt
from harness.tasks.ecg.signals import LEADS, RATE_HZ, SHAPE

# By case-folded name, which makes the micro sign a Greek mu. No ECG is in megavolts.
_MILLIVOLTS_IN = {"v": 1e3, "mv": 1.0, "uv": 1e-3, "\N{GREEK SMALL LETTER MU}v": 1e-3, "nv": 1e-6}
_MILLIVOLTS_IN |= {"volt": 1e3, "millivolt": 1.0, "microvolt": 1e-3}
# What WFDB assumes where a header gives no gain.
_DEFAULT_GAIN = 200
_LOWEST_HZ, _HIGHEST_HZ = 40, 100_000
# About as long as a QRS complex, so a longer gap could hide a beat.
LONGEST_GAP_SECONDS = 0.1
# Of a resampled value in mV: a tenth of the step in which PTB-XL is stored.
_DECIMALS = 4
# A day's recording would not fit into memory at its own rate.
_SECONDS_A_READ = 300


class Ecg(NamedTuple):
    # Time × the twelve leads, at 100 Hz. It is NaN in gaps that are too long to bridge.
    millivolts: Array
    # The lowest that a lead was recorded at.
    rate: float
    has_gaps: bool
    is_calibrated: bool


def read_header(record: str) -> Any:
    import wfdb

    try:
        return wfdb.read_header(f"{record}.hea")
    except IndexError:
        raise ValueError("its header is empty") from None
    except ValueError as error:
        raise ValueError(f"its header is not valid WFDB: {str(error)[:200]}") from None


def read_ecg(record: str, header: Any) -> Ecg:
    """`record` is the header's path without .hea. Raises ValueError, with the cause, if it cannot be used."""
    try:
        return _read_ecg(f"{record}.hea", header)
    except FileNotFoundError as error:
        raise ValueError(f"its file {Path(error.filename or '').name} is missing") from None


def read_with_wfdb(record: str) -> Array:
    """A record of the benchmark, which must need no resampling and no repair."""
    header = read_header(record)
    ecg = read_ecg(record, header)
    if (ecg.millivolts.shape, ecg.rate) != (SHAPE, RATE_HZ):
        raise ValueError(f"it has {len(ecg.millivolts) / RATE_HZ:g} seconds at {ecg.rate:g} Hz, not 10 at 100 Hz")
    if ecg.has_gaps:
        raise ValueError("it has invalid samples")
    return ecg.millivolts


def _read_ecg(path: str, header: Any) -> Ecg:
    import wfdb

    is_segmented = isinstance(header, wfdb.MultiSegmentHeader)
    signals = getattr(wfdb.read_channel_header(path) if is_segmented else header, "signals", ())
    if len(signals) != header.n_signals:
        raise ValueError(f"its header announces {header.n_signals} signals, but describes {len(signals)}")
    leads = find_leads([signal.name for signal in signals])
    stored = [signals[lead.channel] for lead in leads]
    per_frame = [signal.samples_per_frame or 1 for signal in stored]
    if not _LOWEST_HZ <= (rate := header.fs * min(per_frame)) <= _HIGHEST_HZ:
        raise ValueError(f"its rate is {rate:g} Hz, and not between {_LOWEST_HZ} and {_HIGHEST_HZ:,} Hz")
    # Of a frame, which holds one sample of each lead, or several.
    ratio = Fraction(RATE_HZ / header.fs).limit_denominator(5000)
    pieces, totals, has_gaps = [], np.zeros(len(LEADS)), False
    for start, stop, own in _spans(header, ratio):
        channels = [lead.channel for lead in leads]
        found = wfdb.read_record(path, layout="expanded", channels=channels, start=start, stop=stop)
        columns = []
        for index, (values, scale) in enumerate(zip(found.signals.values, found.metadata.signals, strict=True)):
            digital = values[_scaled(own, per_frame[index])] * (scale.adc_gain or _DEFAULT_GAIN) + scale.baseline
            totals[index] += np.rint(digital).sum()
            has_gaps |= math.isnan(totals[index])
            millivolts = values * (leads[index].sign * _millivolts_in(scale.units))
            columns.append(_resampled(millivolts, ratio / per_frame[index])[_scaled(own, ratio)])
        pieces.append(np.stack(columns, axis=1, dtype=np.float32))
    # wfdb does not compare the checksums itself. Some programs write 0 for all, and a segment has its own.
    if not is_segmented and any(signal.checksum for signal in stored):
        for lead, signal, total in zip(LEADS, stored, totals, strict=True):
            if signal.checksum is not None and not math.isnan(total) and (int(total) - signal.checksum) % 2**16:
                kind = Path(signal.file_name).suffix
                raise ValueError(f"lead {spelt(lead)} in the {kind} file does not have the checksum in the .hea file")
    return Ecg(np.concatenate(pieces), rate, has_gaps, all(signal.adc_gain for signal in stored))


def _spans(header: Any, ratio: Fraction) -> Iterator[tuple[int, int | None, slice]]:
    """The first and last frame of each read, and its own part of them. The rest is a margin for the filter."""
    # A multiple of the denominator is a whole number of samples at 100 Hz too.
    margin, step = (
        ratio.denominator * math.ceil(seconds * header.fs / ratio.denominator) for seconds in (1, _SECONDS_A_READ)
    )
    frames = header.n_frames or 1  # A header need not tell the length.
    for first in range(0, frames, step):
        start, is_last = max(first - margin, 0), first + step >= frames
        own = slice(first - start, None if is_last else first - start + step)
        yield start, None if is_last else min(first + step + margin, frames), own


def _scaled(part: slice, factor: Fraction | int) -> slice:
    return slice(int(part.start * factor), part.stop and int(part.stop * factor))


def _resampled(values: Array, ratio: Fraction) -> Array:
    """Invalid samples are bridged by a line, or become NaN where there are too many in a row."""
    invalid = np.isnan(values)
    if invalid.all():
        return np.full(math.ceil(len(values) * ratio), np.nan)
    if invalid.any():
        values = np.interp(np.arange(len(values)), np.flatnonzero(~invalid), values[~invalid])
    if ratio != 1:
        from scipy.signal import resample_poly

        # The filter's phases differ a little in gain, which would turn a large offset into a ripple.
        up, down, level = ratio.numerator, ratio.denominator, values.mean()
        values = resample_poly(values - level, up, down, window=_low_pass(max(up, down)), padtype="edge") + level
        # The last bits differ between processors, and would change fingerprints. Adding makes -0.0 into 0.0.
        values = values.round(_DECIMALS) + 0
    for start, stop in np.flatnonzero(np.diff(invalid, prepend=False, append=False)).reshape(-1, 2).tolist():
        if (stop - start) * ratio > LONGEST_GAP_SECONDS * RATE_HZ:
            values[math.floor(start * ratio) : math.ceil(stop * ratio)] = np.nan
    return values


@lru_cache(maxsize=16)
def _low_pass(factor: int) -> Array:
    """At 100 Hz it passes up to 40 Hz and stops 50 Hz, so mains hum does not alias. PTB-XL's spectra end alike."""
    from scipy.signal import firwin

    return firwin(36 * factor + 1, 0.9 / factor, window=("kaiser", 5.65))


def _millivolts_in(unit: str) -> float:
    if not (factor := _MILLIVOLTS_IN.get(unit.casefold().removesuffix("s"))):
        raise ValueError(f"its unit is '{unit}', not V, mV or uV")
    return factor
