"""A record's median beat, which keeps the shape of its waves and drops most of the noise."""

import numpy as np
from scipy import ndimage, signal

from harness import Array

# Time steps at 100 Hz, around the middle of the QRS complex.
BEFORE, AFTER = 36, 60
_REFRACTORY = 28


def median_beat(record: Array) -> Array:
    """Time steps × leads. Each beat is first levelled by its own median, against baseline wander."""
    slope = np.linalg.norm(np.gradient(record, axis=0), axis=1)
    energy = ndimage.gaussian_filter1d(slope, 3)
    peaks, _ = signal.find_peaks(energy, height=0.55 * np.percentile(energy, 98), distance=_REFRACTORY)
    whole = peaks[(peaks >= BEFORE) & (peaks + AFTER <= len(record))]
    beats = record[(whole if len(whole) else np.array([len(record) // 2]))[:, None] + np.arange(-BEFORE, AFTER)]
    return np.median(beats - np.median(beats, axis=1, keepdims=True), axis=0)
