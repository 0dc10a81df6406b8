import re
import shutil

import numpy as np
import pandas as pd
import pytest
import wfdb

from harness.core.errors import InputError
from harness.tasks import all_tracks, get_task, get_track
from harness.tasks.ecg.records import read_with_wfdb
from harness.tasks.ecg.signals import LEADS, read_standard
from harness.tasks.ecg.tables import DATABASE, STATEMENTS, read_tables
from harness.tasks.obtain import find_prepared, source_in
from harness.tasks.preparation import prepare

ECG = get_task("ecg")


def test_the_real_tables_give_the_committed_folds(real):
    catalogue = read_tables(real("ptbxl"))
    for track in all_tracks(ECG.name):
        pd.testing.assert_frame_equal(track.draw_folds(catalogue), track.folds())


def test_real_signals_equal_wfdbs(real):
    source = real("ptbxl")
    prepared = prepare(ECG, source)
    assert (len(prepared.ids), prepared.fingerprint) == (21799, ECG.fingerprint)
    files = pd.read_csv(source / DATABASE, index_col="ecg_id")["filename_lr"]
    # The fingerprint pins the others.
    for name, signal in zip(prepared.ids[::10], prepared.arrays()["signals"][::10], strict=True):
        expected = wfdb.read_record(source / files[int(name)], layout="uniform").signals.values
        assert np.array_equal(signal, expected.astype(np.float32)), name


def test_missing_records_need_partial(few_records, empty_cache):
    with pytest.raises(InputError, match=r"(?s)lacks 21,790 .*00010_lr\.hea"):
        prepare(ECG, few_records)
    assert len((empty_cache / "ecg" / "problems.txt").read_text().splitlines()) == 21790
    assert find_prepared(ECG, None) is None
    prepared = prepare(ECG, few_records, partial=True)
    assert len(prepared.ids) == 9
    assert find_prepared(ECG, None) == find_prepared(ECG, few_records.parent) == prepared


def test_all_changed_and_damaged_records_are_named(few_records):
    prepare(ECG, few_records, partial=True)
    folder = few_records / "records100/00000"
    (folder / "00002_lr.dat").write_bytes(b"\1" + (folder / "00002_lr.dat").read_bytes()[1:])
    (folder / "00003_lr.dat").write_bytes(bytes(100))
    (folder / "00004_lr.hea").write_text("<html>Too many requests</html>")
    (folder / "00005_lr.hea").write_text("")
    shutil.copyfile(folder / "00007_lr.dat", folder / "00006_lr.dat")
    with pytest.raises(InputError) as error:
        prepare(ECG, few_records, partial=True)
    assert re.findall(r"0000(\d)_lr\.hea or", str(error.value)) == list("23456")
    assert "lead I in the .dat file does not have the checksum" in str(error.value)


def test_records_in_another_format_are_read_by_wfdb(few_records):
    before = prepare(ECG, few_records, partial=True)
    path = few_records / "records100/00000/00003_lr"
    values = wfdb.read_record(path, layout="uniform").signals.values
    for old in list(path.parent.glob("00003_lr.*")):
        old.unlink()
    leads = {"channel_names": [lead.replace("A", "a") for lead in LEADS[::-1]], "units": ["mV"] * 12}
    scale = {"formats": "32", "adc_gain": [2000.0] * 12, "baseline": [7] * 12}
    wfdb.write_signals(path, values[:, ::-1], fs=100, kind="physical", **leads, **scale)
    assert prepare(ECG, few_records, partial=True) == before


@pytest.mark.parametrize(
    ("scale", "encoding"),
    [
        *((scale, "utf-8") for scale in ("1.0(0)/uV", "1/\N{MICRO SIGN}V", "1/\N{GREEK SMALL LETTER MU}V", "1000/mv")),
        *((scale, "utf-8") for scale in ("1000000/V", "1/microvolts", "1000")),
        ("1/\N{MICRO SIGN}V", "latin-1"),
    ],
)
def test_every_sample_value_is_the_same_in_any_unit(tmp_path, scale, encoding):
    for first in range(-32767, 32767, 12000):
        microvolts = np.arange(first, first + 12000).clip(max=32767).reshape(1000, 12)
        microvolts.astype("<i2").tofile(tmp_path / "r.dat")
        lines = ["r 12 100 1000"]
        for lead, values in zip(LEADS, microvolts.T, strict=True):
            lines.append(f"r.dat 16 1000.0(0)/mV 16 0 {values[0]} {values.sum() % 2**16} 0 {lead}")
        (tmp_path / "r.hea").write_text("\n".join(lines))
        usual, intact = read_standard([f"{tmp_path}/r"])
        (tmp_path / "r.hea").write_text("\n".join(lines).replace("1000.0(0)/mV", scale), encoding=encoding)
        assert intact.all() and read_with_wfdb(f"{tmp_path}/r").astype(np.float32).tobytes() == usual.tobytes()


def test_a_unit_that_is_no_voltage_is_named(few_records):
    header = few_records / "records100/00000/00003_lr.hea"
    header.write_text(header.read_text().replace("/mV", "/mmHg"))
    with pytest.raises(InputError, match="its unit is 'mmHg', not V, mV or uV"):
        prepare(ECG, few_records, partial=True)


def test_a_copy_at_500_hz_is_named(few_records):
    (few_records / "records100").rename(few_records / "records500")
    for path in list(few_records.rglob("*_lr.*")):
        path.rename(path.with_name(path.name.replace("_lr", "_hr")))
    with pytest.raises(InputError, match=r"at 500 Hz only .* records100/ .* `harness data fetch ecg`"):
        prepare(ECG, few_records)


def with_headers_in_microvolts(folder):
    for path in folder.rglob("*.hea"):
        path.write_text(path.read_text().replace("1000.0(0)/mV", "1.0(0)/uV"))


def as_excel_saves_it(folder):
    for path in folder.glob("*.csv"):
        table = pd.read_csv(path).sample(frac=1, random_state=0)
        table.to_csv(path, sep=";", decimal=",", encoding="cp1252", errors="replace", lineterminator="\r\n")


def with_windows_line_ends(folder):
    for path in [*folder.glob("*.csv"), *folder.rglob("*.hea")]:
        path.write_bytes(b"\xef\xbb\xbf" * (path.suffix == ".csv") + path.read_bytes().replace(b"\n", b"\r\n"))


def with_records_nested(folder):
    shutil.move(folder / "records100", folder / "archive" / "records100")


def as_wget_mirrors_two_versions(folder):
    home = folder.parent / "physionet.org/files/ptb-xl"
    shutil.move(folder, home / "1.0.3")
    shutil.copytree(home / "1.0.3", home / "1.0.1")
    add_records(home / "1.0.1", 38)


def as_unzipped(folder):
    folder.rename(folder.with_name("ptb-xl-a-large-publicly-available-electrocardiography-dataset-1.0.3"))


def add_records(folder, count):
    table = pd.read_csv(folder / DATABASE)
    dropped = sorted(set(range(1, 21838)) - set(table["ecg_id"]))[:count]
    pd.concat([table, table[:count].assign(ecg_id=dropped)]).to_csv(folder / DATABASE, index=False)


@pytest.mark.parametrize(
    "change",
    [
        with_headers_in_microvolts,
        as_excel_saves_it,
        with_windows_line_ends,
        with_records_nested,
        as_wget_mirrors_two_versions,
        as_unzipped,
    ],
)
def test_a_moved_or_resaved_copy_gives_the_same_fingerprint(few_records, change):
    before = prepare(ECG, few_records, partial=True)
    change(few_records)
    assert prepare(ECG, source_in(ECG, few_records.parent), partial=True) == before


@pytest.mark.parametrize(("duplicates", "version"), [(38, "1.0.1"), (2, "1.0.2")])
def test_an_older_version_is_named(few_records, duplicates, version):
    add_records(few_records, duplicates)
    with pytest.raises(InputError, match=f"holds PTB-XL {version}"):
        prepare(ECG, few_records, partial=True)


def test_other_labels_are_refused(few_records):
    table = few_records / DATABASE
    table.write_text(table.read_text().replace("'NORM': 100.0", "'NORM': 35.0", 1))
    with pytest.raises(InputError, match=r"differ from PTB-XL 1\.0\.3 in 1 records \(ecg_id 1\)"):
        prepare(ECG, few_records, partial=True)


def test_the_two_label_rules(write, tmp_path):
    write(STATEMENTS, ",diagnostic_class\nNORM,NORM\nIMI,MI\nAMI,MI\nLVH,HYP\nSR,\n")
    write(
        DATABASE,
        """\
        ecg_id,patient_id,scp_codes,strat_fold,filename_lr
        1,1.0,"{'NORM': 80.0, 'LVH': 50.0}",1,a
        2,2.0,"{'IMI': 100.0, 'AMI': 15.0, 'LVH': 0.0}",1,b
        4,3.0,"{'IMI': 35.0}",1,c
        5,4.0,"{'SR': 100.0}",1,d
        """,
    )
    tracks = map(get_track, ("ecg-paper", "ecg"))
    paper, ranked = (track.draw_folds(read_tables(tmp_path))[["NORM", "MI", "HYP"]] for track in tracks)
    assert paper.T.to_dict("list") == {"1": [1, 0, 1], "2": [0, 1, 0]}
    assert ranked.T.to_dict("list") == {"1": [1, 0, 1], "2": [0, 1, 1], "4": [0, 1, 0]}
