import shutil

import numpy as np
import pydicom
import pytest
from PIL import Image

from harness import Nodule
from harness.core.errors import InputError
from harness.tasks import get_task
from harness.tasks.lung.cohort import thesis_list
from harness.tasks.lung.sources.images import cut_out, windowed
from harness.tasks.lung.volumes import chosen_slices, volume, with_rotations
from harness.tasks.preparation import prepare

LUNG = get_task("lung")
COHORT = thesis_list()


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


def test_hounsfield_units_are_windowed_as_in_the_thesis():
    assert windowed(np.array([-3000, -1400, -600, 200, 3000])).tolist() == [0, 0, 128, 255, 255]


def test_the_export_has_the_reference_fingerprint(real):
    prepared = prepare(LUNG, real("lidc/solid-nodules"))
    assert (len(prepared.ids), prepared.fingerprint) == (1006, LUNG.fingerprint)


def test_every_xml_file_is_read_or_skipped_with_a_reason(real_cohort):
    exams = real_cohort.nodules.exams
    assert (len(exams), sum(map(len, exams.values()))) == (1018, 1035 + 2)  # And the correction, and the scan's own.
    assert real_cohort.nodules.skipped == {"XML files: a chest X-ray read": 283}
    assert not real_cohort.problems.damaged


def test_masks_from_the_xml_are_the_labs(real, real_cohort):
    export, exact = real("lidc/solid-nodules"), 0
    for row in COHORT.itertuples():
        mark = real_cohort.nodules.mark(row)
        assert mark.widest == row.widest_slice
        white = [np.ones((512, 512), np.uint8)] * row.slices
        computed = cut_out(white, [np.array(contour.points) for contour in mark.contours]) > 0
        stem = export / row.png_folder / row.png_folder.replace("/", "")
        exported = np.array([Image.open(f"{stem}-{index}.png") for index in range(row.slices)]) > 0
        # The export can show fewer pixels, never more: the darkest lung tissue is black inside the mask too.
        assert not (exported & ~computed).any()
        exact += np.array_equal(computed, exported)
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
def export(real, tmp_path, empty_cache):
    for number in ("1", "2", "3"):
        shutil.copytree(real("lidc/solid-nodules") / "benigno" / number, tmp_path / "png" / number)
    return tmp_path / "png"


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_pngs_saved_again_are_the_same(export, mode):
    before = prepare(LUNG, export, partial=True)
    for path in list(export.rglob("*.png")):
        Image.open(path).convert(mode).save(export / path.name.upper())
        path.unlink()
    assert prepare(LUNG, export, partial=True) == before


def by_exam(export, to, cohort):
    """As the lab also publishes it: benigno/<exam>/<nodule>/0.png."""
    for row in cohort.itertuples():
        label, number = row.png_folder.split("/")
        folder = to / label / row.series_uid[-24:] / row.nodule_id
        folder.mkdir(parents=True)
        for index in range(row.slices):
            shutil.copyfile(export / row.png_folder / f"{label}{number}-{index}.png", folder / f"{index}.png")
    return to


def test_the_export_by_exam_has_the_reference_fingerprint(real, tmp_path, empty_cache):
    assert COHORT["crc32"].is_unique
    assert prepare(LUNG, by_exam(real("lidc/solid-nodules"), tmp_path / "png", COHORT)).fingerprint == LUNG.fingerprint


def test_faults_in_the_export_by_exam_are_named(real, tmp_path, empty_cache):
    folder = by_exam(real("lidc/solid-nodules"), tmp_path / "png", COHORT[:3])
    (folder / "plots").mkdir()
    Image.new("RGB", (640, 480)).save(folder / "plots" / "1.png")
    next(folder.glob("*/*/8/3.png")).unlink()
    assert prepare(LUNG, folder, partial=True).ids.tolist() == ["LIDC-IDRI-0003-2", "LIDC-IDRI-0004-1"]
    with pytest.raises(InputError, match=r"LIDC-IDRI-0003-1: .* the PNGs in \S+/8 "):
        prepare(LUNG, folder)
    next(folder.glob("*/*/9/2.png")).write_bytes(b"")
    with pytest.raises(InputError, match=r"9/2\.png: it is not a PNG image"):
        prepare(LUNG, folder, partial=True)


def test_all_bad_pngs_are_named_at_once(export):
    cut, flipped, doubled = (export / "1" / f"benigno1-{index}.png" for index in range(3))
    cut.write_bytes(cut.read_bytes()[:-30])
    flipped.write_bytes(flipped.read_bytes()[:-13] + b"?" + flipped.read_bytes()[-12:])
    Image.new("L", (64, 64)).save(export / "3" / doubled.name)
    (export / "2" / "benigno2-5.png").unlink()
    with pytest.raises(InputError) as error:
        prepare(LUNG, export)
    for name in (cut, flipped, f"differ from those of {doubled}", "LIDC-IDRI-0003-2: no benigno2-5.png"):
        assert str(name) in str(error.value)


def test_a_nodule_with_other_pixels_is_named(export, caplog):
    Image.new("L", (64, 64), 9).save(export / "2" / "benigno2-0.png")
    prepare(LUNG, export, partial=True)
    assert "1 nodules do not have the thesis' pixels: LIDC-IDRI-0003-2." in caplog.text


def read(folder, cohort):
    with LUNG.read(folder, catalogue=cohort) as reader:
        return {block.ids[0]: block.arrays["slices"].tobytes() for block in reader.blocks()}, reader


def test_names_rescale_settings_and_other_objects_do_not_matter(scans):
    folder, cohort = scans
    before, _ = read(folder, cohort)
    for number, path in enumerate(sorted(folder.glob("*/*.dcm"))[:16]):
        image = pydicom.dcmread(path)
        image.PixelData = (image.pixel_array * 2 + 100).tobytes()
        image.RescaleSlope, image.RescaleIntercept = 0.5, image.RescaleIntercept - 50
        if number % 2:
            image.compress(pydicom.uid.RLELossless, generate_instance_uid=False)
        image.save_as(folder / f"IM{99 - number}")
        path.unlink()
    (folder / "SYNTHETIC-0000" / "annotations.xml").rename(folder / "read")
    shutil.copytree(folder / "SYNTHETIC-0005", folder / "downloaded twice")
    del image.PixelData
    for kind in (pydicom.uid.SegmentationStorage, pydicom.uid.ComprehensiveSRStorage):
        image.SOPClassUID = kind
        image.save_as(folder / f"{kind}.dcm")
    (folder / "metadata.csv").write_text("Series UID\n")
    (folder / "other.xml").write_text("<project/>")
    after, reader = read(folder, cohort)
    assert after == before and len(after) == len(cohort)
    assert not reader.problems.damaged
    assert reader.excluded() == {
        "DICOM files: not a CT image": 2,
        "XML files: not an LIDC-IDRI read": 1,
        "annotations: another copy of a series": 1,
        "other files: not DICOM, XML or a slice of the export": 1,
    }


def test_all_bad_files_are_named_at_once(scans):
    folder, cohort = scans
    cut = {"SYNTHETIC-0001/0.dcm": 2000, "SYNTHETIC-0001/1.dcm": 0, "SYNTHETIC-0002/annotations.xml": 2000}
    cut |= {"SYNTHETIC-0004/0.dcm": 200, "SYNTHETIC-0004/1.dcm": 500}
    for name, size in cut.items():
        (folder / name).write_bytes((folder / name).read_bytes()[:size])
    lost = pydicom.dcmread(folder / "SYNTHETIC-0003" / "1.dcm").SOPInstanceUID
    (folder / "SYNTHETIC-0003" / "1.dcm").unlink()
    found, reader = read(folder, cohort)
    assert set(reader.problems.damaged) == {str(folder / name) for name in cut}
    assert reader.problems.missing["SYNTHETIC-0003-1"] == f"no image {lost}"
    assert len(found) == len(cohort) - 8


def test_two_files_that_draw_a_nodule_differently_are_refused(scans):
    folder, cohort = scans
    original = folder / "SYNTHETIC-0000" / "annotations.xml"
    (folder / "edited.xml").write_text(original.read_text().replace("<xCoord>", "<xCoord>1", 1))
    assert "edited.xml" in read(folder, cohort)[1].problems.damaged[str(original)]


def test_xml_entities_are_not_followed(scans):
    folder, cohort = scans
    outside, path = folder.parent / "outside.txt", folder / "SYNTHETIC-0000" / "annotations.xml"
    outside.write_text("Nodule 001")
    body = path.read_text().partition("\n")[2].replace("Nodule 001", "&outside;")
    path.write_text(f'<!DOCTYPE LidcReadMessage [<!ENTITY outside SYSTEM "{outside.as_uri()}">]>{body}')
    found, reader = read(folder, cohort)
    assert "entities" in reader.problems.damaged[str(path)]
    assert "SYNTHETIC-0000-1" not in found
