import re
import shutil

import numpy as np
import pytest
from PIL import Image

from harness.core.errors import InputError
from harness.data.outside import Findings
from harness.tasks import get_task
from harness.tasks.lung.cohort import thesis_list

LUNG = get_task("lung")


def read(*paths, meta=None):
    findings = Findings()
    return {sample.id: sample.windows[0] for sample in LUNG.read_files(paths, findings, meta or {})}, findings


def prepared(folder, cohort):
    with LUNG.read(folder, catalogue=cohort) as reader:
        return {block.ids[0]: block.arrays for block in reader.blocks()}


def save(slices, pattern, first=0):
    pattern.parent.mkdir(exist_ok=True)
    for number, pixels in enumerate(slices, first):
        Image.fromarray(pixels).save(str(pattern).format(number))


@pytest.fixture
def few_scans(pristine_scans, tmp_path):
    for number in range(4):
        shutil.copytree(pristine_scans[0] / f"SYNTHETIC-000{number}", tmp_path / "scans" / str(number))
    return tmp_path / "scans", pristine_scans[1][:8]


def test_unrated_nodules_outside_the_cohort_give_the_arrays_of_a_run(few_scans):
    folder, cohort = few_scans
    expected = prepared(folder, cohort)
    for path in folder.glob("*/annotations.xml"):
        path.write_text(re.sub("<characteristics>.*?</characteristics>", "", path.read_text()))
    found, findings = read(folder)
    assert list(found) == list(cohort["patient"] + "/" + cohort["nodule_id"]) and findings == Findings()
    np.testing.assert_equal(list(found.values()), list(expected.values()))


def test_scans_that_lack_something_are_named_and_the_others_are_read(few_scans):
    folder, _ = few_scans
    (folder / "0/annotations.xml").unlink()
    (folder / "1/0.dcm").unlink()
    (folder / "2/0.dcm").write_bytes((folder / "2/0.dcm").read_bytes()[:-99])
    found, findings = read(folder)
    assert list(found) == ["SYNTHETIC-0003/Nodule 001", "SYNTHETIC-0003/Nodule 002"]
    assert "no XML file here annotates" in findings.damaged[f"{folder}/0/0.dcm"]
    assert "there is no image 1.2." in findings.damaged["SYNTHETIC-0001/Nodule 002"]
    assert {f"{folder}/2/0.dcm", "SYNTHETIC-0002/Nodule 001"} < findings.damaged.keys()


def test_png_slices_are_grouped_and_put_in_order(tmp_path):
    distances = np.hypot(*np.ogrid[-32:32, -32:32])
    slices = np.array([200 * (distances < radius) for radius in [*range(2, 12), 5]], np.uint8)
    pictures = tmp_path / "pictures"
    pictures.mkdir()
    save(slices, pictures / "mine" / "slice_{}.png", first=1)
    save(slices[:2], pictures / "a-{}.png")
    save(slices[:3], pictures / "gap-{}.png")
    save(slices[:1] | 1, pictures / "unmasked-{}.png")
    save([np.ones((512, 512), np.uint8)], pictures / "whole-{}.png")
    (pictures / "gap-1.png").unlink()
    found, findings = read(pictures, meta={"mine": {"pixel_spacing": "0,7", "slice_thickness": 2.5}})
    sizes = np.array([[0.7, 2.5]], np.float32)
    np.testing.assert_equal(found["mine"], {"slices": slices, "counts": [11], "widest": [9], "voxel_mm": sizes})
    assert np.isnan(found["a"]["voxel_mm"]).all() and list(findings.notes.values()) == [["a"]]
    for name, words in {"gap": "lacks slice 1", "unmasked": "not masked", "whole": "512×512"}.items():
        assert words in findings.damaged[str(pictures / name)]
    with pytest.raises(InputError, match="pixel_spacing of mine is given as 'fine'"):
        read(pictures, meta={"mine": {"pixel_spacing": "fine"}})


def test_real_nodules_of_the_cohort_keep_their_ids_and_arrays_in_either_form(real):
    pictures = [real(f"lidc/solid-nodules/benigno/{number}") for number in (1, 2)]
    expected = prepared(real("lidc/solid-nodules/benigno"), thesis_list()[:2])
    np.testing.assert_equal(read(*pictures)[0], expected)
    found, findings = read(real("lidc/dicom"))
    np.testing.assert_equal({name: found[name] for name in expected}, expected)
    assert len(found) > 2 and not findings.damaged
    assert read(real("lidc/dicom"), *pictures)[0].keys() == found.keys()
