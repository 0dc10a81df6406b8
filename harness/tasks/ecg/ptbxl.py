"""Reads PTB-XL's two tables and its 100 Hz records."""

import ast
from pathlib import Path

import numpy as np
import pandas as pd

from harness.errors import InputError, some
from harness.interface import Array
from harness.tasks.base import Reading, noting_damage
from harness.tasks.ecg.tracks import CLASSES, PAPER, RANKED

LEADS = ("I", "II", "III", "AVR", "AVL", "AVF", "V1", "V2", "V3", "V4", "V5", "V6")
RATE_HZ = 100
SHAPE = (1000, len(LEADS))
DATABASE, STATEMENTS = "ptbxl_database.csv", "scp_statements.csv"


def read_tables(source: Path) -> pd.DataFrame:
    """The records that have a diagnostic class, with each class's highest likelihood."""
    path = source / STATEMENTS
    try:
        class_of = pd.read_csv(path, index_col=0)["diagnostic_class"].dropna().to_dict()
        path = source / DATABASE
        columns = ["ecg_id", "patient_id", "scp_codes", "strat_fold", "filename_lr"]
        records = pd.read_csv(path, usecols=columns).dropna(how="all").sort_values("ecg_id")
        likelihoods = [_likelihoods(codes, class_of) for codes in records["scp_codes"]]
        ids = pd.Index(records["ecg_id"].astype(int).astype(str), name="id")
        catalogue = pd.DataFrame(likelihoods, index=ids, columns=list(CLASSES), dtype=float).assign(
            patient=records["patient_id"].astype(int).astype(str).to_numpy(),
            fold=records["strat_fold"].astype(int).to_numpy(),
            file=records["filename_lr"].to_numpy(),
        )
    except FileNotFoundError as error:
        raise InputError(f"{source} has no {path.name}. It should be the folder of PTB-XL 1.0.3.") from error
    except (ValueError, KeyError, SyntaxError, AttributeError) as error:
        raise InputError(f"{path} is not PTB-XL's table as published ({error}). Download it again.") from error
    if ids.has_duplicates:
        raise InputError(f"{path} repeats ecg_id {some(ids[ids.duplicated()].tolist())}. Download it again.")
    return catalogue.dropna(subset=list(CLASSES), how="all")


def matched_to_folds(catalogue: pd.DataFrame, source: Path) -> pd.DataFrame:
    """Refuses tables that disagree with the committed folds. Records that they omit get no file."""
    for track in (RANKED, PAPER):
        expected = track.folds()
        ours = expected[expected.index.isin(catalogue.index)]
        theirs, ours = track.draw_folds(catalogue).align(ours)
        if differing := theirs.index[(theirs != ours).any(axis=1)].tolist():
            raise InputError(
                f"The tables in {source} differ from PTB-XL 1.0.3 in {len(differing):,} records "
                f"(ecg_id {some(differing)}). Download version 1.0.3."
            )
    return catalogue.reindex(RANKED.folds().index)


def read_signals(source: Path, catalogue: pd.DataFrame) -> Reading:
    reading = Reading()
    signals = np.empty((len(catalogue), *SHAPE), np.float32)
    for name, file in catalogue["file"].items():
        if pd.isna(file):
            reading.missing.append(f"ecg_id {name} (not in {DATABASE})")
        elif absent := [file + suffix for suffix in (".hea", ".dat") if not (source / (file + suffix)).exists()]:
            reading.missing.append(absent[0])
        else:
            with noting_damage(source / file, reading):
                signals[len(reading.ids)] = _millivolts(source / file)
                reading.ids.append(str(name))
    reading.arrays = {"signals": signals[: len(reading.ids)]}
    return reading


def _likelihoods(codes: str, class_of: dict[object, str]) -> dict[str, float]:
    highest: dict[str, float] = {}
    for code, likelihood in ast.literal_eval(codes).items():
        if code in class_of:
            highest[class_of[code]] = max(likelihood, highest.get(class_of[code], 0))
    return highest


def _millivolts(path: Path) -> Array:
    import wfdb

    record = wfdb.read_record(path, layout="uniform")
    values: Array = record.signals.values
    leads = tuple((lead.name.upper(), lead.units) for lead in record.metadata.signals)
    if (values.shape, record.metadata.fs, leads) != (SHAPE, RATE_HZ, tuple((lead, "mV") for lead in LEADS)):
        raise ValueError("not 10 seconds of the 12 standard leads at 100 Hz, in mV")
    if not np.isfinite(values).all():
        raise ValueError("it has invalid samples")
    return values
