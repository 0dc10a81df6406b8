import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image

from harness import Nodule
from harness.errors import InputError
from harness.files import visible_files
from harness.tasks import TASKS
from harness.tasks.base import Reading
from harness.tasks.lung.annotations import widest_contour
from harness.tasks.lung.slices import cut_out, windowed
from harness.tasks.lung.sources import read_contours
from harness.tasks.lung.volumes import chosen_slices, volume, with_rotations
from harness.tasks.prepared import prepare

LUNG = TASKS["lung"]
COHORT = LUNG.catalogue(Path())


@pytest.mark.parametrize(
    ("strategy", "count", "depth", "widest", "numbers"),
    [
        ("first", 9, 5, 7, [1, 2, 3, 4, 5]),
        ("alternating", 5, 3, 0, [1, 3, 5]),
        ("alternating", 7, 5, 0, [1, 3, 4, 6, 7]),
        ("alternating", 20, 6, 0, [1, 5, 9, 12, 16, 20]),
        ("alternating", 3, 5, 0, [1, 2, 3]),
        ("centred", 12, 5, 5, [4, 5, 6, 7, 8]),
        ("centred", 12, 6, 5, [3, 4, 5, 6, 7, 8]),
        ("centred", 12, 5, 0, [1, 2, 3, 4, 5]),
        ("centred", 12, 7, 11, [6, 7, 8, 9, 10, 11, 12]),
    ],
)
def test_slices_follow_the_thesis_formulas(strategy, count, depth, widest, numbers):
    assert [index + 1 for index in chosen_slices(strategy, count, depth, widest)] == numbers


def test_a_short_nodule_gets_black_slices_after_its_own():
    slices = np.zeros((2, 64, 64), np.uint8)
    slices[:, 10, 20] = [7, 9]
    made = volume(Nodule(slices, 1, 1, 1), "centred", 5)
    assert made.shape == (64, 64, 5, 1)
    assert made[10, 20, :, 0].tolist() == [7, 9, 0, 0, 0]


def test_rotations_are_in_plane_and_balance_by_label():
    inputs = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 5, 1), np.uint8)
    turned, labels = with_rotations(inputs, np.array([[0.0], [1.0]]), (4, 10))
    assert labels[:, 0].tolist() == [0] * 4 + [1] * 10
    for quarter in range(4):
        assert np.array_equal(turned[quarter], np.rot90(inputs[0], quarter))
    assert np.array_equal(turned[9], np.rot90(inputs[1], 2))


def test_the_window():
    assert windowed(np.array([-3000, -1400, -600, 200, 3000])).tolist() == [0, 0, 128, 255, 255]


def test_the_export_has_the_reference_fingerprint(real):
    prepared = prepare(LUNG, real("lidc/solid-nodules"))
    assert (len(prepared.ids), prepared.fingerprint) == (1006, LUNG.fingerprint)


def test_masks_from_the_xml_are_the_labs(real):
    export, reading = real("lidc/solid-nodules"), Reading()
    contours = read_contours(visible_files(real("lidc/tcia-lidc-xml").parent), COHORT, reading)
    assert (len(contours), reading.damaged) == (1006, [])
    exact = 0
    for name, row in COHORT.iterrows():
        assert widest_contour(contours[name]) == row.widest_slice
        white = [np.ones((512, 512), np.uint8)] * row.slices
        ours = cut_out(white, [contour.array() for contour in contours[name]]) > 0
        stem = export / row.png_folder / row.png_folder.replace("/", "")
        theirs = np.array([Image.open(f"{stem}-{index}.png") for index in range(row.slices)]) > 0
        # The export can show fewer pixels, never more: the darkest lung tissue is black inside the mask too.
        assert not (theirs & ~ours).any()
        exact += np.array_equal(ours, theirs)
    assert exact >= 996


def test_dicom_gives_the_exports_pixels(real, tmp_path, empty_cache):
    for number in ("1", "2"):
        shutil.copytree(real("lidc/solid-nodules") / "benigno" / number, tmp_path / "png" / number)
    from_png = prepare(LUNG, tmp_path / "png", partial=True)
    from_dicom = prepare(LUNG, real("lidc/dicom"), partial=True)
    assert from_dicom.ids.tolist() == ["LIDC-IDRI-0003-1", "LIDC-IDRI-0003-2"]
    assert from_dicom.fingerprint == from_png.fingerprint
    with pytest.raises(InputError, match=r"lacks 1,004 .* --partial"):
        prepare(LUNG, real("lidc/dicom"))


@pytest.fixture
def scans(tmp_path):
    return tmp_path, LUNG.synthesize(tmp_path)


def test_file_names_and_rescale_settings_do_not_matter(scans):
    folder, cohort = scans
    before = LUNG.read(folder, cohort)
    for number, path in enumerate(sorted(folder.glob("*/*.dcm"))[:16]):
        image = pydicom.dcmread(path)
        image.PixelData = (image.pixel_array * 2 + 100).tobytes()
        image.RescaleSlope, image.RescaleIntercept = 0.5, image.RescaleIntercept - 50
        image.save_as(folder / f"IM{99 - number}")
        path.unlink()
    after = LUNG.read(folder, cohort)
    assert len(after.ids) == len(cohort)
    assert np.array_equal(before.arrays["slices"], after.arrays["slices"])


def test_all_bad_files_are_named_at_once(scans):
    folder, cohort = scans
    cut = [folder / "SYNTHETIC-0001" / "0.dcm", folder / "SYNTHETIC-0002" / "annotations.xml"]
    for path in cut:
        path.write_bytes(path.read_bytes()[:2000])
    (folder / "SYNTHETIC-0003" / "1.dcm").unlink()
    reading = LUNG.read(folder, cohort)
    assert {problem.split(":")[0] for problem in reading.damaged} == set(map(str, cut))
    assert any("SYNTHETIC-0003-1" in name for name in reading.missing)
