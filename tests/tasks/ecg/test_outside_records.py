import re
import shutil

import numpy as np
import pytest
import wfdb

from harness.core.errors import InputError
from harness.data.outside import Findings
from harness.tasks import get_task
from harness.tasks.ecg import records

NAMES = ["I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6"]
# As other programs and countries spell them.
OTHER_NAMES = ["DI", "Lead II", "ECG-III", "-aVR", "ECG-aVL", "lead - avf", "C1", "v2", "MDC_ECG_LEAD_V3", *NAMES[9:]]


def waves(seconds=10, rate=100):
    """In mV, different in each lead, with a period of 0.8 s and nothing above 20 Hz."""
    phase = 2 * np.pi * np.arange(round(seconds * rate))[:, None] / rate / 0.8
    return np.sin(phase + np.arange(12)) + 0.3 * np.sin(phase * np.arange(5, 17))


def write(path, values, rate=100, names=NAMES, unit="mV", gain=1000.0, **more):
    path.parent.mkdir(exist_ok=True)
    scale = {"units": [unit] * len(names), "adc_gain": [gain] * len(names), "baseline": [3] * len(names)}
    wfdb.write_signals(path, values, fs=rate, kind="physical", formats="16", channel_names=names, **scale, **more)
    return path


def read(*paths, meta=None):
    findings = Findings()
    return {sample.id: sample for sample in get_task("ecg").read_files(paths, findings, meta or {})}, findings


def signals(sample):
    return np.concatenate([window["signals"] for window in sample.windows])


@pytest.mark.parametrize("rate", [100, 128, 257, 360.5, 500, 1000])
def test_any_rate_gives_the_same_waves_and_mains_hum_does_not_alias(tmp_path, rate):
    values = waves(rate=rate) + 5
    phase = 2 * np.pi * np.arange(len(values))[:, None] / rate
    hum = 0.3 * (np.cos(50 * phase) + np.sin(60 * phase)) * (rate > 120)
    found, findings = read(write(tmp_path / "r", values + hum, rate))
    # The filter reaches 18 samples to each side. Taking every nth sample would leave all the hum, at 50 and 40 Hz.
    assert np.abs(signals(found["r"])[0] - 5 - waves())[18:-18].max() < 0.01
    assert findings == Findings()


def test_order_spelling_unit_and_extra_signals_change_nothing(tmp_path):
    write(tmp_path / "usual", waves())
    values = np.hstack([waves() * np.where(np.arange(12) == 3, -1, 1), waves()[:, :2] ** 2])[:, ::-1]
    write(tmp_path / "other", 1000 * values, names=[*OTHER_NAMES, "MLII", "V4R"][::-1], unit="uV", gain=1.0)
    found, _ = read(tmp_path)
    np.testing.assert_allclose(signals(found["other"]), signals(found["usual"]), atol=1e-6)


@pytest.mark.parametrize(
    ("header", "data", "line_end"),
    [("r.hea", "r.dat", b"\r"), ("r.HEA", "r.dat", b"\n"), ("r.HEA", "r.DAT", b"\r\n"), ("R.HEA", "R.DAT", b"\r")],
)
def test_capitals_and_line_ends_change_nothing(tmp_path, header, data, line_end):
    expected = signals(read(write(tmp_path / "usual/r", waves()))[0]["r"])
    (folder := tmp_path / "other").mkdir()
    text = b"# Age: 61\n" + (tmp_path / "usual/r.hea").read_bytes()
    (folder / header).write_bytes(text.replace(b"\n", line_end))
    shutil.copy(tmp_path / "usual/r.dat", folder / data)
    for given in (folder, folder / header, folder / data, folder / header[0]):
        found, findings = read(given)
        assert (list(found), findings, found[header[0]].meta) == ([header[0]], Findings(), {"age": 61})
        assert np.array_equal(signals(found[header[0]]), expected)
    (folder / "both.HEA").write_bytes(b"both/2 12 100 2000\rr 1000\rr 1000\r")
    np.testing.assert_array_equal(signals(read(folder / "both")[0]["both"]), np.tile(expected, (2, 1, 1)))
    (folder / data).unlink()
    assert read(folder / header)[1].damaged == {str(folder / header): "its file r.dat is missing"}


def test_several_samples_a_frame_are_not_averaged(tmp_path):
    found, _ = read(write(tmp_path / "r", list(waves(rate=500).T), rate=10, samples_per_frame=[50] * 12))
    assert np.abs(signals(found["r"])[0] - waves())[10:-10].max() < 0.01


def test_a_long_record_is_covered_by_windows_however_it_is_read(tmp_path, monkeypatch):
    values = waves(25, 257)
    found, findings = read(write(tmp_path / "r", values, 257))
    expected = [waves(25)[start : start + 1000] for start in (0, 750, 1500)]
    assert np.abs(signals(found["r"]) - expected)[:, 10:-10].max() < 0.01
    assert "Longer than 10 s" in str(findings.notes)
    monkeypatch.setattr(records, "_SECONDS_A_READ", 4)
    np.testing.assert_allclose(signals(read(tmp_path)[0]["r"]), signals(found["r"]), atol=1e-4)
    values[300:900, 7] = np.nan
    after, findings = read(write(tmp_path / "gap" / "r", values, 257))
    assert len(after["r"].windows) == 2 and "are left out" in str(findings.notes)


def test_segments_are_one_record(tmp_path):
    for number, half in enumerate(np.split(waves(), 2)):
        write(tmp_path / f"r_{number}", half)
    (tmp_path / "r.hea").write_text("r/2 12 100 1000\nr_0 500\nr_1 500\n")
    found, findings = read(tmp_path)
    assert list(found) == ["r"] and findings == Findings()
    assert np.abs(signals(found["r"])[0] - waves()).max() < 0.001


def test_what_is_made_up_or_doubtful_is_said(tmp_path):
    write(tmp_path / "short", waves(6.3))
    write(tmp_path / "flat", waves(rate=500) * (np.arange(12) != 8), 500)
    write(tmp_path / "gap", np.where(np.arange(5000)[:, None] // 3 == 500, np.nan, waves(rate=500)), 500)
    write(tmp_path / "slow", waves(rate=64), 64)
    found, findings = read(tmp_path)
    notes = {name: remark for remark, [name] in findings.notes.items()}
    for name, words in {"short": "repeated", "flat": "V3 is flat", "gap": "bridged", "slow": "under 100 Hz"}.items():
        assert words in notes[name]
    # The repeated beats keep the rhythm.
    assert np.abs(signals(found["short"])[0] - waves()).max() < 0.001
    assert np.abs(signals(found["gap"])[0] - waves())[10:-10].max() < 0.05


def test_each_bad_record_is_named_with_its_cause_and_the_others_are_read(tmp_path):
    for name in ("good", "cut", "flipped", "no_signals", "no_header", "garbled", "empty"):
        write(tmp_path / name, waves())
    write(tmp_path / "eleven", np.delete(waves(), 2, axis=1), names=[*NAMES[:2], *NAMES[3:]])
    write(tmp_path / "twice", np.hstack([waves(), waves()[:, :1]]), names=[*NAMES, "v1"])
    write(tmp_path / "brief", waves(1))
    write(tmp_path / "dead", waves() * np.where(np.arange(12) == 4, np.nan, 1))
    write(tmp_path / "silent", waves() * 0)
    write(tmp_path / "microvolts", waves() * 1000, gain=1.0)
    write(tmp_path / "pressure", waves(), unit="mmHg")
    content = (tmp_path / "good.dat").read_bytes()
    (tmp_path / "cut.dat").write_bytes(content[:-100])
    (tmp_path / "flipped.dat").write_bytes(content[:2] + b"\1\1" + content[4:])
    (tmp_path / "no_signals.dat").unlink()
    (tmp_path / "no_header.hea").unlink()
    (tmp_path / "garbled.hea").write_text("garbled 12 500 500000/mV 16 0 15 31255 0 I")
    (tmp_path / "empty.hea").write_text("")
    found, findings = read(tmp_path)
    causes = {re.split("[/.]", name)[-2]: cause for name, cause in findings.damaged.items()}
    expected = {
        "cut": "ends early",
        "flipped": "lead II in the .dat file does not have the checksum",
        "no_signals": "no_signals.dat is missing",
        "no_header": "no .hea header",
        "garbled": "not valid WFDB",
        "empty": "is empty",
        "eleven": "lacks lead III;",
        "twice": "two signals for lead V1",
        "brief": "1 s long",
        "dead": "lead aVL has invalid samples",
        "silent": "all its leads are flat",
        "microvolts": "check the unit",
        "pressure": "'mmHg'",
    }
    assert list(found) == ["good"] and causes.keys() == expected.keys()
    assert {name: causes[name] for name, words in expected.items() if words not in causes[name]} == {}


def test_a_record_is_read_once_under_a_name_of_its_own(tmp_path):
    first = write(tmp_path / "a [1]" / "r", waves())
    write(tmp_path / "a [1]" / "s", waves())
    shutil.copytree(tmp_path / "a [1]", tmp_path / "b", ignore=shutil.ignore_patterns("s.*"))
    assert list(read(first, first.with_suffix(".dat"), first.with_suffix(".hea"))[0]) == ["r"]
    assert list(read(tmp_path, first)[0]) == ["a [1]/r", "s", "b/r"]
    with pytest.raises(InputError, match="no file or folder"):
        read(tmp_path / "t")


@pytest.mark.parametrize(
    ("comments", "given", "expected"),
    [
        (["Age: 87", "Sex: Male", "Dx: 427084000"], {}, {"age": 87, "sex": "male"}),
        (["<age>: 65 <sex>: F <diagnoses> none"], {}, {"age": 65, "sex": "female"}),
        (["Age: 300", "Sex: Unknown"], {}, {"age": 90}),
        (["Age: NaN", "Mother's age: 30", "age: 6 months", "sex: 1"], {}, {}),
        (["Age: 50", "Sex: Male"], {"age": "51,5"}, {"age": 51.5, "sex": "male"}),
    ],
)
def test_age_and_sex_are_never_invented(tmp_path, comments, given, expected):
    assert read(write(tmp_path / "r", waves(), comments=comments), meta={"r": given})[0]["r"].meta == expected


def test_real_records_of_another_hospital_equal_their_matlab_files(real):
    from scipy.io import loadmat
    from scipy.signal import butter, decimate, sosfiltfilt

    folder = next(real("chapman").rglob("JS01052.hea")).parent
    found, findings = read(folder)
    assert list(findings.damaged) == [f"{folder}/JS01052.hea"] and len(found) == len(list(folder.glob("*.mat"))) - 1
    for name, sample in found.items():
        expected = decimate(loadmat(folder / f"{name}.mat")["val"].T / 1000, 5, ftype="fir", axis=0)
        # SciPy's filter lets more through between 40 and 50 Hz, and pads the ends with zeros.
        difference = sosfiltfilt(butter(8, 35, fs=100, output="sos"), signals(sample)[0] - expected, axis=0)[20:-20]
        assert difference.std() < 0.01 * expected.std(), name
