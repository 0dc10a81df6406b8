import pytest

from harness.core.errors import InputError
from harness.experiments.data import open_track
from harness.tasks import all_tracks, get_task, overview

LUNG = get_task("lung")


def test_show_counts_and_draws_but_does_not_choose_the_data(cli, few_records, tmp_path):
    answer = cli("data", "show", "ecg", "--data", few_records.parent, "--sample", "8")
    # By hand from the table: record 8 is a 35% infarction, and the other eight are normal.
    assert answer["tracks"]["ecg"]["folds"]["all"] == {"samples": 9, "NORM": 8, "STTC": 0, "CD": 0, "MI": 1, "HYP": 0}
    assert (answer["tracks"]["ecg-paper"]["unlabelled"], answer["tracks"]["ecg"]["missing"]) == (1, 21379)
    assert answer["excluded"] == {}
    assert (tmp_path / answer["picture"]).read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="lacks 21,790"):
        open_track(all_tracks("ecg")[0], synthetic=False, data=few_records.parent, may_read=True)


@pytest.mark.slow
def test_show_says_why_nodules_are_excluded(cli, scans, tmp_path):
    folder, cohort = scans
    answer = cli("data", "show", "lung", "--source", folder, "--rule", "diameter=7-30", "--out", "new/lung.svg")
    small = int((cohort["extent_mm"] < 7).sum())
    assert answer["excluded"] == {"marks: diameter outside 7–30 mm": small}
    assert answer["tracks"]["lung"]["folds"]["all"] == {"samples": 90 - small, "benign": 60 - small, "malignant": 30}
    picture = (tmp_path / "new" / "lung.svg").read_text()
    assert all(f"malignant; {strategy}" in picture for strategy in ("first", "alternating", "centred"))


@pytest.mark.slow
def test_show_replaces_only_its_own_unchanged_picture(cli, scans, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    users = write("runs/lung.png", "my figure")
    assert "Move it" in cli("data", "show", "lung", "--source", "absent", "--out", users, code=2)["error"]
    picture = tmp_path / cli("data", "show", "lung", "--source", scans[0], "--rule", "thesis")["picture"]
    assert (picture.name, users.read_text()) == ("lung-2.png", "my figure")
    assert overview.picture_path(LUNG, None).name == overview.picture_path(LUNG, picture).name == "lung-2.png"
    picture.write_bytes(picture.read_bytes() + b"edited")
    assert overview.picture_path(LUNG, None).name == "lung-3.png"
