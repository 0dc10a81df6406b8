import shutil

import numpy as np
import pandas as pd
import pytest
import wfdb

from harness.tasks.ecg.signals import LEADS


@pytest.fixture(scope="session")
def ward_records(tmp_path_factory):
    """Records 0001 to 0024, at 100 Hz but for one at 250 Hz and 12 s. The even ones have taller waves."""
    folder = tmp_path_factory.mktemp("records")
    scale = {"units": ["mV"] * 12, "adc_gain": [1000.0] * 12, "baseline": [0] * 12, "channel_names": list(LEADS)}
    for number in range(1, 25):
        rate, seconds = (250, 12) if number == 1 else (100, 10)
        waves = np.sin(np.arange(rate * seconds)[:, None] / rate * (5 + number / 9) + np.arange(12))
        path = folder / f"{number:04}"
        wfdb.write_signals(path, waves * (2 - number % 2), fs=rate, kind="physical", formats="16", **scale)
        with path.with_suffix(".hea").open("a") as header:
            header.write(f"#Age: {30 + number}\n#Sex: {'Female' if number % 3 else 'Male'}\n")
    return folder


@pytest.fixture
def labels():
    """For the first 20 records, two to a patient."""
    numbers = np.arange(1, 21)
    columns = {"patient": [f"P{(number - 1) // 2}" for number in numbers], "TALL": 1 - numbers % 2}
    return pd.DataFrame({"id": [f"{number:04}" for number in numbers], **columns, "LATE": (numbers > 10) * 1})


@pytest.fixture
def ward(ward_records, labels, tmp_path):
    """Writes a data set's two files, with these labels and any other keys, and returns its folder."""

    def write(table=labels, folder="ward", **keys):
        home = tmp_path / folder
        if not home.exists():
            shutil.copytree(ward_records, home / "records")
        keys = {"name": "ward", "task": "ecg", "labels": "labels.csv", "classes": "[TALL, LATE]"} | keys
        (home / "dataset.yaml").write_text("".join(f"{key}: {value}\n" for key, value in keys.items()))
        table.to_csv(home / "labels.csv", index=False)
        return home

    return write
