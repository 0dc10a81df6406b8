"""Reads PTB-XL's 100 Hz records straight from their bytes, if they are as PhysioNet wrote them."""

import os
import re
from collections.abc import Sequence

import numpy as np

from harness.core.interface import Array

LEADS = ("I", "II", "III", "AVR", "AVL", "AVF", "V1", "V2", "V3", "V4", "V5", "V6")
RATE_HZ = 100
SHAPE = (1000, len(LEADS))

_BYTES = 2 * SHAPE[0] * SHAPE[1]
_INVALID = -32768
# Interleaved 16-bit microvolts. It captures the record's name and each lead's checksum.
_STANDARD_HEADER = re.compile(
    rb"(\w+) 12 100 1000"
    + b"".join(rb"\r?\n\1\.dat 16 1000\.0\(0\)/mV 16 0 -?\d+ (-?\d{1,5}) 0 " + lead.encode() for lead in LEADS)
    + rb"\s*"
)
_MOST_HEADER_BYTES = 4096


def read_standard(records: Sequence[str]) -> tuple[Array, Array]:
    """Millivolts, and which rows are valid. This takes a twentieth of wfdb's time, which is left the other rows."""
    microvolts = np.empty((len(records), *SHAPE), "<i2")
    checksums = np.zeros((len(records), len(LEADS)), np.int32)
    intact = np.zeros(len(records), bool)
    header, excess = bytearray(_MOST_HEADER_BYTES), bytearray(1)
    for row, record in enumerate(records):
        try:
            size = _read_into(f"{record}.hea", header)
            match = _STANDARD_HEADER.fullmatch(header, 0, size) if size < len(header) else None
            if match and record.endswith(f"/{match[1].decode()}"):
                intact[row] = _read_into(f"{record}.dat", microvolts[row].data, excess) == _BYTES
                checksums[row] = [*map(int, match.groups()[1:])]
        except OSError:
            continue
    # Sums wrap at 16 bits, as WFDB's do. Adding long rows first is several times faster than one sum over time.
    sums = microvolts.reshape(len(records), 25, -1).sum(axis=1, dtype=np.int16)
    sums = sums.reshape(len(records), -1, len(LEADS)).sum(axis=1, dtype=np.int16)
    intact &= (sums == checksums.astype(np.int16)).all(axis=1) & (microvolts.min(axis=(1, 2)) > _INVALID)
    return np.divide(microvolts, np.float32(1000), dtype=np.float32), intact


def _read_into(path: str, *buffers: bytearray | memoryview) -> int:
    # Python's file objects would double the time for 43,000 small files.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.readv(descriptor, buffers)
    finally:
        os.close(descriptor)
