"""Made-up 12-lead records and tables in PTB-XL's formats. Each class bends one wave of the beat."""

from pathlib import Path

import numpy as np
import pandas as pd
import wfdb

from harness.core.interface import Array
from harness.tasks.ecg.signals import LEADS, RATE_HZ, SHAPE
from harness.tasks.ecg.statements import CODES
from harness.tasks.ecg.tables import DATABASE, STATEMENTS

_RECORDS = 400
_CODES = {"NORM": "NORM", "STTC": "NDT", "CD": "CLBBB", "MI": "IMI", "HYP": "LVH"}
# The form statement that goes with a class.
_FORMS = {"MI": "QWAVE", "HYP": "HVOLT"}
# These leave no trace in the signal. Each fold has each of them, since a macro AUC needs every class.
_OTHERS = [code for code in CODES if code not in (*_CODES.values(), *_FORMS.values(), "SR", "SBRAD")]
_LEAD_GAINS = np.array([0.6, 1.0, 0.4, -0.8, 0.1, 0.7, -0.6, -0.3, 0.5, 1.2, 1.1, 0.9])


def write_records(folder: Path) -> None:
    rng = np.random.default_rng(0)
    (folder / "records100" / "00000").mkdir(parents=True)
    rows = []
    for index in range(_RECORDS):
        classes = [name for name in list(_CODES)[1:] if rng.random() < 0.3] or ["NORM"]
        # A few statements are unsure, so that the two label rules differ.
        codes = {_CODES[name]: 100.0 if rng.random() < 0.97 else 15.0 for name in classes}
        codes |= {form: 0.0 for name, form in _FORMS.items() if name in classes}
        file = f"records100/00000/{index + 1:05d}_lr"
        period = rng.uniform(0.75, 1.0)
        codes["SBRAD" if period > 0.92 else "SR"] = 0.0
        _write(folder / file, _signal(classes, period, rng), RATE_HZ)
        patient, place_in_fold = index // 2, index // 20 * 2 + index % 2
        codes |= dict.fromkeys(_OTHERS[place_in_fold :: _RECORDS // 10], 0.0)
        rows.append((index + 1, float(patient), str(codes), patient % 10 + 1, file))
    columns = ["ecg_id", "patient_id", "scp_codes", "strat_fold", "filename_lr"]
    table = pd.DataFrame(rows, columns=columns)
    patients = table["patient_id"].astype(int)
    people = {"age": 20 + patients % 67, "sex": patients // 10 % 2, "height": 155 + patients % 37}
    table.assign(**people, weight=55 + patients % 41, site=patients % 3, device="made up").to_csv(
        folder / DATABASE, index=False
    )
    class_of = {code: name for name, code in _CODES.items()} | dict.fromkeys([*_FORMS.values(), "SR", "SBRAD"])
    pd.Series(class_of, name="diagnostic_class").to_csv(folder / STATEMENTS)


def write_rhythms(folder: Path, labels: pd.DataFrame) -> None:
    """A record at 500 Hz for each id. Of its labels, only SBRAD and CLBBB show in the signal."""
    rng = np.random.default_rng(1)
    folder.mkdir(parents=True)
    for name, is_slow, is_blocked in labels[["SBRAD", "CLBBB"]].itertuples():
        period = rng.uniform(0.93, 1.0) if is_slow else rng.uniform(0.75, 0.91)
        _write(folder / name, _signal(["CD"] if is_blocked else [], period, rng).repeat(5, axis=0), 5 * RATE_HZ)


def _write(record: Path, millivolts: Array, rate: int) -> None:
    wfdb.write_signals(
        record,
        millivolts,
        fs=rate,
        kind="physical",
        formats="16",
        channel_names=LEADS,
        units=["mV"] * len(LEADS),
        adc_gain=[1000.0] * len(LEADS),
        baseline=[0] * len(LEADS),
    )


def _signal(classes: list[str], period: float, rng: np.random.Generator) -> Array:
    phase = (np.arange(SHAPE[0]) / RATE_HZ + rng.uniform(0, period)) % period

    def wave(centre: float, width: float, height: float) -> Array:
        return np.asarray(height * np.exp(-0.5 * ((phase - centre) / width) ** 2))

    beat = (
        wave(0.10, 0.025, 0.12)
        + wave(0.19, 0.02, -0.9 if "MI" in classes else -0.05)
        + wave(0.26, 0.04 if "CD" in classes else 0.012, 2.2 if "HYP" in classes else 1.0)
        + wave(0.52, 0.05, -0.4 if "STTC" in classes else 0.3)
    )
    return np.asarray(np.outer(beat, _LEAD_GAINS * rng.uniform(0.9, 1.1)) + rng.normal(0, 0.03, SHAPE))
