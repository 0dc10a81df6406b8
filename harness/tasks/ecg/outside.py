"""Other people's ECGs: WFDB files and folders, or arrays, with the age and sex that come with them."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.errors import InputError
from harness.core.interface import Array
from harness.data.outside import Findings, GivenMeta, Sample, distinct_names, files_in, nothing_in
from harness.tasks.ecg.records import LONGEST_GAP_SECONDS, Ecg, read_ecg, read_header
from harness.tasks.ecg.signals import RATE_HZ, SHAPE
from harness.tasks.ecg.tables import OLDEST, read_metadata
from harness.tasks.ecg.wfdb_files import as_stored, readable_record
from harness.tasks.ecg.windows import LONGER, fault_of, flat_leads, windows_of

_SIGNAL_FILES = (".dat", ".mat")
# As PhysioNet names its records at either rate, and as the PhysioNet Challenge does.
_PTBXL = re.compile(r"(\d{5})_[lh]r|HR(\d{5})")
# "Age: 87" in Chapman-Shaoxing and the Challenge, "age: 81" in PTB, and "<age>: 65 <sex>: F" in INCART.
_IN_COMMENT = re.compile(r"(?:^\s*|<)(age|sex|gender)>?\s*[:=]\s*([^<]*)", re.IGNORECASE)
_YEARS = re.compile(r"(>?)\s*(\d+(?:[.,]\d*)?)\s*(?:y|yrs?|years?)?")
_SEXES = {"m": "male", "male": "male", "f": "female", "female": "female"}


def read_files(paths: Sequence[Path], findings: Findings, meta: GivenMeta) -> Iterator[Sample]:
    """One record at a time. A path may be a folder, a header, a signal file, or a record's name without an ending."""
    files = files_in([_header_of(path) for path in paths])
    headers = [file for file in files if file.lower().endswith(".hea")]
    records = [file[: -len(".hea")] for file in headers]
    signal_files = [file for file in files if file.lower().endswith(_SIGNAL_FILES)]
    if not (records or signal_files):
        raise nothing_in(paths, "WFDB records, each a .hea header with its .dat or .mat file, or their folders")
    for path in (path for path in paths if _header_of(path).is_file()):
        if _header_of(path).suffix.lower() not in (".hea", *_SIGNAL_FILES):
            findings.damaged[str(path)] = "it is no file of a WFDB record"
    unclaimed = {file for file in signal_files if _header_of(Path(file)) == Path(file)}
    segments: set[str] = set()
    people_in = cache(_people_in)
    # In this order, a record comes before the segments that are named after it.
    for file, record, name in zip(headers, records, distinct_names(records), strict=True):
        if file in segments:
            continue
        sample = None
        with findings.recording_damage(file), readable_record(file) as readable:
            header, folder = read_header(readable), record.removesuffix(Path(record).name)
            segments.update(as_stored(f"{folder}{segment.name}.hea") for segment in getattr(header, "segments", ()))
            unclaimed.difference_update(
                as_stored(folder + signal.file_name) for signal in getattr(header, "signals", ())
            )
            ecg = read_ecg(readable, header)
            windows, remarks = windows_of(ecg.millivolts)
            known, number = _in_comments(header.comments), ptbxl_id(record)
            if number:
                known = _person(people_in(Path(record).absolute().parent.parent).get(number, {})) | known
            known |= _given(name, meta.get(name) or meta.get(number or "") or {})
            findings.note(name, *_remarks(ecg), *remarks)
            sample = Sample(name, [{"signals": window[None]} for window in windows], known, number)
        if sample:
            yield sample
    findings.damaged |= dict.fromkeys(sorted(unclaimed), "it has no .hea header beside it")


def read_records(headers: Mapping[str, str], findings: Findings, meta: GivenMeta) -> Iterator[Sample]:
    """The records of a user's data set, whose headers are given by id."""
    ids = dict(zip(distinct_names(header.removesuffix(".hea") for header in headers.values()), headers, strict=True))
    for sample in read_files(list(map(Path, headers.values())), findings, {name: meta[ids[name]] for name in ids}):
        name = ids[sample.id]
        device = {"device": meta[name]["device"]} if "device" in meta[name] else {}
        yield Sample(name, sample.windows[:1], {**sample.meta, **device})
    if longer := findings.notes.pop(LONGER, None):
        findings.notes["Longer than 10 s, so only its first usable 10 s are used"] = longer


def read_arrays(given: Any, ids: Sequence[str], findings: Findings, meta: GivenMeta) -> Iterator[Sample]:
    for name, record in zip(ids, map(_as_array, given), strict=True):
        if record.shape != SHAPE or record.dtype.kind not in "fiu":
            raise InputError(
                f"The model takes an array of records × {SHAPE[0]} × {SHAPE[1]} numbers, in mV at {RATE_HZ} Hz, but a "
                f"record here has shape {record.shape} and type {record.dtype}. For one record, give signal[None]. "
                "Other rates and lengths are read from WFDB files."
            )
        window = record.astype(np.float32, copy=False)
        if not np.isfinite(window).all():
            findings.damaged[name] = "it has values that are not finite"
            continue
        if fault := fault_of(window):
            findings.damaged[name] = fault
            continue
        findings.note(name, *flat_leads(window))
        yield Sample(name, [{"signals": window[None]}], _given(name, meta.get(name, {})))


def _as_array(record: Any) -> Array:
    try:
        return np.asarray(record)
    except ValueError:  # Its parts have different lengths.
        return np.empty(len(record), object)


def _header_of(path: Path) -> Path:
    """The header that a path stands for, or else the path."""
    record = path.with_suffix("") if path.suffix.lower() in _SIGNAL_FILES else path
    header = Path(as_stored(f"{record}.hea"))
    return header if header.is_file() and not path.is_dir() else path


def _remarks(ecg: Ecg) -> Iterator[str]:
    if ecg.rate < RATE_HZ:
        yield f"Recorded at under {RATE_HZ} Hz, so it has less detail than the model was trained on"
    if ecg.has_gaps:
        yield f"It has invalid samples; gaps of up to {LONGEST_GAP_SECONDS} s are bridged by a line"
    if not ecg.is_calibrated:
        yield "Its header gives no gain, so WFDB's default of 200 is assumed"


def ptbxl_id(record: str) -> str | None:
    match = _PTBXL.fullmatch(Path(record).name)
    return match and str(int(match[1] or match[2]))


def chapman_id(record: str) -> str | None:
    return name if re.fullmatch(r"JS\d{5}", name := Path(record).name) else None


def _people_in(records_folder: Path) -> Mapping[Any, Any]:
    """PTB-XL keeps age and sex in a table beside records100/ and records500/. Without it, they are unknown."""
    with suppress(OSError, ValueError, csv.Error):
        return read_metadata(records_folder.parent)[["age", "sex"]].to_dict("index")
    return {}


def _in_comments(comments: Iterable[str]) -> dict[str, Any]:
    pairs = (pair for comment in comments for pair in _IN_COMMENT.findall(comment))
    return _person({name.lower().replace("gender", "sex"): value for name, value in pairs})


def _person(values: Mapping[str, Any]) -> dict[str, Any]:
    """Age and sex as the benchmark has them. What is not understood, such as "Unknown", is left out."""
    age, sex = (str(values.get(name, "")).strip().lower() for name in ("age", "sex"))
    known: dict[str, Any] = {"sex": _SEXES[sex]} if sex in _SEXES else {}
    if years := _YEARS.fullmatch(age):
        known["age"] = min(float(years[2].replace(",", ".")) + bool(years[1]), OLDEST)
    return known


def _given(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    known = _person(values)
    for column, form in (("age", "a number of years"), ("sex", "female or male")):
        if column in values and column not in known:
            raise InputError(f"The {column} of {name} is given as '{values[column]}'. Give {form}, or leave it empty.")
    return known
