"""Compresses blocks of an array without loss, as frames that follow each other in a stream."""

import math
import struct
from collections.abc import Callable, Iterator, Sequence

import imagecodecs
import numpy as np

from harness.core.interface import Array

# A frame's encoding, its rows, and the length of the Zstandard data that follows.
_HEADER = struct.Struct("<BII")
_PLAIN, _TWELVE_LEADS = 0, 1
# Prediction errors have few repeats to find, so a higher level would only take longer.
_LEVELS = {_PLAIN: 12, _TWELVE_LEADS: 1}
_BLOCK_BYTES = 6 * 2**20
_LARGEST_FRAME = 2**28


def rows_per_block(dtype: str, shape: Sequence[int]) -> int:
    return max(_BLOCK_BYTES // (np.dtype(dtype).itemsize * math.prod(shape[1:])), 1)


def compress(block: Array) -> bytes:
    microvolts = _as_microvolts(block)
    encoding, content = (_PLAIN, block) if microvolts is None else (_TWELVE_LEADS, _prediction_errors(microvolts))
    packed = imagecodecs.zstd_encode(content.tobytes(), level=_LEVELS[encoding])
    return _HEADER.pack(encoding, len(block), len(packed)) + packed


def decompress(read: Callable[[int], bytes], dtype: str, shape: Sequence[int]) -> Iterator[Array]:
    """The blocks of one array. Raises ValueError unless the stream's next frames make up such an array."""
    left, row_bytes = shape[0], np.dtype(dtype).itemsize * math.prod(shape[1:])
    while left:
        try:
            encoding, rows, length = _HEADER.unpack(read(_HEADER.size))
            if encoding not in _LEVELS or not 0 < rows <= left or max(rows * row_bytes, length) > _LARGEST_FRAME:
                raise ValueError("a frame does not fit its array")
            content = imagecodecs.zstd_decode(read(length), out=rows * row_bytes)
        except (struct.error, imagecodecs.ZstdError) as error:
            raise ValueError("a frame is cut short or is not Zstandard data") from error
        if encoding == _PLAIN:
            block = np.frombuffer(content, dtype)
        else:
            block = _millivolts(_microvolts(np.frombuffer(content, np.uint8).reshape(2, 12, rows, -1)))
        yield block.reshape(rows, *shape[1:])
        left -= rows


def _as_microvolts(block: Array) -> Array | None:
    """For 12-lead signals in millivolts, the whole numbers that give them back bit for bit, if there are such."""
    if block.dtype != "<f4" or block.shape[2:] != (12,):
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        microvolts = np.rint(block * np.float32(1000)).astype("<i2")
    return microvolts if np.array_equal(_millivolts(microvolts).view("<u4"), block.view("<u4")) else None


def _millivolts(microvolts: Array) -> Array:
    return np.divide(microvolts, np.float32(1000), dtype="<f4", order="C")


def _limb_leads(first: Array, second: Array) -> Array:
    """III, aVR, aVL and aVF follow from I and II, but for rounding."""
    return np.stack([second - first, -((first + second) >> 1), first - (second >> 1), second - (first >> 1)])


def _prediction_errors(microvolts: Array) -> Array:
    """Low bytes, then high bytes, each by lead, record and time. Sums wrap at 16 bits, so any value comes back."""
    leads = np.ascontiguousarray(microvolts.transpose(2, 0, 1))
    errors = np.diff(leads, prepend=np.int16(0))
    errors[2:6] = leads[2:6] - _limb_leads(leads[0], leads[1])
    # A chest lead moves much as its neighbour does.
    errors[7:] = np.diff(errors[6:], axis=0)
    # 0, -1, 1, -2, … become 0, 1, 2, 3, …, which leaves most high bytes 0.
    unsigned = ((errors << 1) ^ (errors >> 15)).view("<u2")
    return np.stack([unsigned.astype(np.uint8), (unsigned >> 8).astype(np.uint8)])


def _microvolts(planes: Array) -> Array:
    unsigned = planes[1].astype("<u2") << 8 | planes[0]
    leads = ((unsigned >> 1) ^ -(unsigned & 1)).view("<i2")
    for chest in range(7, 12):
        leads[chest] += leads[chest - 1]
    for measured in (leads[:2], leads[6:]):
        np.cumsum(measured, axis=-1, dtype="<i2", out=measured)
    leads[2:6] += _limb_leads(leads[0], leads[1])
    return leads.transpose(1, 2, 0)
