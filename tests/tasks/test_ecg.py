import shutil

import numpy as np
import pandas as pd
import pytest

from harness.errors import InputError
from harness.tasks import TASKS
from harness.tasks.ecg import ptbxl
from harness.tasks.prepared import find_prepared, prepare

ECG = TASKS["ecg"]


def test_the_real_tables_give_the_committed_folds(real):
    catalogue = ptbxl.read_tables(real("ptbxl"))
    for track in ECG.tracks:
        pd.testing.assert_frame_equal(track.draw_folds(catalogue), track.folds())


def test_real_signals_are_raw_millivolts(real):
    source = real("ptbxl")
    prepared = prepare(ECG, source)
    assert (len(prepared.ids), prepared.fingerprint) == (21388, ECG.fingerprint)
    files, signals = ptbxl.read_tables(source)["file"], prepared.arrays()["signals"]
    for name in [*prepared.ids[::500], "12722"]:
        microvolts = np.fromfile(source / f"{files[name]}.dat", "<i2").reshape(1000, 12)
        assert np.array_equal(signals[prepared.ids.get_loc(name)], (microvolts / 1000).astype(np.float32))


@pytest.fixture
def few_records(real, tmp_path, empty_cache):
    folder = tmp_path / "ptbxl"
    (folder / "records100" / "00000").mkdir(parents=True)
    for path in [*real("ptbxl").glob("*.csv"), *real("ptbxl").glob("records100/00000/0000?_lr.*")]:
        shutil.copyfile(path, folder / path.relative_to(real("ptbxl")))
    return folder


def test_missing_records_need_partial(few_records):
    with pytest.raises(InputError, match=r"lacks 21,379 .*00010_lr\.hea"):
        prepare(ECG, few_records)
    assert find_prepared(ECG, None) is None
    prepared = prepare(ECG, few_records, partial=True)
    assert len(prepared.ids) == 9
    assert find_prepared(ECG, None) == find_prepared(ECG, few_records.parent) == prepared


def test_a_changed_file_is_noticed(few_records):
    before = prepare(ECG, few_records, partial=True)
    path = few_records / "records100/00000/00003_lr.dat"
    path.write_bytes(bytes(24000))
    assert prepare(ECG, few_records, partial=True).fingerprint != before.fingerprint
    path.write_bytes(bytes(100))
    with pytest.raises(InputError, match="00003_lr"):
        prepare(ECG, few_records, partial=True)


def test_other_labels_are_refused(few_records):
    table = few_records / ptbxl.DATABASE
    table.write_text(table.read_text().replace("'NORM': 100.0", "'NORM': 35.0", 1))
    with pytest.raises(InputError, match=r"differ from PTB-XL 1\.0\.3 in 1 records \(ecg_id 1\)"):
        prepare(ECG, few_records, partial=True)


def test_the_two_label_rules(write, tmp_path):
    write(ptbxl.STATEMENTS, ",diagnostic_class\nNORM,NORM\nIMI,MI\nAMI,MI\nLVH,HYP\nSR,\n")
    write(
        ptbxl.DATABASE,
        """\
        ecg_id,patient_id,scp_codes,strat_fold,filename_lr
        1,1.0,"{'NORM': 80.0, 'LVH': 50.0}",1,a
        2,2.0,"{'IMI': 100.0, 'AMI': 15.0, 'LVH': 0.0}",1,b
        4,3.0,"{'IMI': 35.0}",1,c
        5,4.0,"{'SR': 100.0}",1,d
        """,
    )
    paper, ranked = (track.draw_folds(ptbxl.read_tables(tmp_path))[["NORM", "MI", "HYP"]] for track in ECG.tracks)
    assert paper.T.to_dict("list") == {"1": [1, 0, 1], "2": [0, 1, 0]}
    assert ranked.T.to_dict("list") == {"1": [1, 0, 1], "2": [0, 1, 1], "4": [0, 1, 0]}
