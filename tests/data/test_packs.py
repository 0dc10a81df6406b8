import errno
import json
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import harness
from harness.core.errors import InputError
from harness.core.files import digest
from harness.core.units import bytes_in
from harness.data import compression, packs, prepared
from harness.data.parts import Stream
from harness.data.prepared import Prepared
from harness.data.reading import Block
from harness.runner.doctor import _data_state
from harness.tasks import get_task
from harness.tasks.ecg.signals import read_standard
from harness.tasks.obtain import find_prepared, table_sources
from harness.tasks.preparation import prepare

ECG, LUNG = get_task("ecg"), get_task("lung")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def round_trip(block):
    frame = compression.compress(block)
    [again] = compression.decompress(Stream([frame]).read, block.dtype.str, block.shape)
    assert (again.dtype, again.shape, again.tobytes()) == (block.dtype, block.shape, block.tobytes())
    return len(frame)


@given(arrays("<i2", (2, 3, 12)), st.none() | st.floats(width=32))
def test_signals_come_back_bit_for_bit(microvolts, intruder):
    block = microvolts / np.float32(1000)
    if intruder is not None:
        block[1, 1, 3] = intruder
    round_trip(block)


@pytest.mark.parametrize("odd", [-0.0, np.nan, np.inf, 32.768, 0.0005])
def test_a_value_that_is_no_whole_microvolt_is_kept(odd):
    round_trip(np.full((1, 2, 12), odd, np.float32))


def test_a_frame_of_format_1_is_read():
    """Its numbers are worked out by hand: two samples of I = 3, 5, II = 1, 0, V1 = 7, 6 and no other error."""
    low = [6, 4, 2, 1, *[0] * 8, 14, 1, *[0] * 10]
    packed = compression.imagecodecs.zstd_encode(bytes(low + [0] * 24))
    frame = bytes([1, 1, 0, 0, 0, len(packed), 0, 0, 0]) + packed
    [[record]] = compression.decompress(Stream([frame]).read, "<f4", (1, 2, 12))
    assert np.rint(record * 1000).tolist() == [[3, 1, -2, -2, 3, 0, *[7] * 6], [5, 0, -5, -2, 5, -2, *[6] * 6]]


@pytest.mark.parametrize(
    ("texts", "size"),
    [
        (["50MB", "50 MB", "50mb", "50M", " 50\N{NO-BREAK SPACE}MB ", "0.05GB", ".05G", "50000000"], 50_000_000),
        (["1.5GiB", "1536 Mi"], 1_610_612_736),
        (["50", "0MB", "-5MB", "1,500MB", "MB", "", "5 0MB", "50Mbit", "1e3MB", "nan"], None),
    ],
)
def test_sizes_are_read_as_people_type_them(texts, size):
    for text in texts:
        if size:
            assert bytes_in(text, "--size") == size
        else:
            with pytest.raises(InputError, match="--size: give a size"):
                bytes_in(text, "--size")


def stored(task, blocks):
    with prepared.draft_folder(Prepared(task, "").folder) as draft:
        ids, fingerprint = prepared.write_blocks(blocks, draft)
        (draft / "ids.json").write_text(json.dumps(ids))
        Prepared(task, fingerprint).install(draft)
    return Prepared(task, fingerprint)


def noise(records, seed=0):
    signals = np.random.default_rng(seed).integers(-99, 99, (records, 1000, 12), np.int16) / np.float32(1000)
    return Block([str(number) for number in range(records)], {"signals": signals})


@pytest.fixture(scope="module")
def packed(tmp_path_factory, pristine_scans):
    """A folder with a pack of each task, and what was packed, by the name of its file in the cache."""
    folder = tmp_path_factory.mktemp("packs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_CACHE", str(tmp_path_factory.mktemp("first")))
        lung, ecg = prepare(LUNG, pristine_scans[0], rule="thesis"), stored("ecg", [noise(6)])
        harness.pack("lung", folder)
        packs.write_pack(ecg, [], folder, 10_000)
        return folder, {data: contents(data.folder) for data in (ecg, lung)}


@pytest.fixture
def folder(packed, tmp_path, empty_cache):
    return shutil.copytree(packed[0], tmp_path / "packs")


def test_a_stored_pack_opens(empty_cache):
    [pack] = harness.unpack(Path(__file__).parents[1] / "stored" / "pack-1")
    data = Prepared("ecg", pack.fingerprint)
    assert data.ids.tolist() == ["1", "2"] and contents(data.tables) == {"ptbxl_database.csv": b"ecg_id\n1\n2\n"}
    assert np.array_equal(data.arrays()["signals"], (np.arange(96, dtype="f4").reshape(2, 4, 12) ** 2 - 999) / 1000)


def test_both_tasks_arrive_in_an_empty_cache_and_are_found(command, packed, folder, tmp_path):
    ecg, lung = packed[1]
    assert command("data", "unpack", folder)["fingerprint"] == f"{ecg.fingerprint} {lung.fingerprint}"
    assert {data: contents(data.folder) for data in packed[1]} == packed[1]
    assert max(path.stat().st_size for path in folder.glob("ecg*")) == 10_000
    assert len(harness.load("lung")) == 10
    # A container always names a data folder, even an empty one.
    for option in ([], ["--data", tmp_path]):
        assert command("data", "prepare", "lung", *option)["fingerprint"] == lung.fingerprint
    shown = command("data", "show", "lung", "--data", tmp_path, "--sample", lung.ids[0])
    assert shown["fingerprint"] == lung.fingerprint
    assert "samples prepared" in _data_state(LUNG, tmp_path)
    assert command("data", "pack", "lung", "--to", "again")["fingerprint"] == lung.fingerprint
    assert contents(tmp_path / "again").items() <= contents(folder).items()


def test_a_folder_with_files_goes_before_unpacked_data(folder, write, tmp_path):
    harness.unpack(folder / "lung.pack.json")
    write("lidc/notes.txt", "")
    assert find_prepared(LUNG, tmp_path) is find_prepared(ECG, None) is None


def test_every_bad_part_is_named_and_nothing_is_unpacked(command, folder, empty_cache):
    missing, short, flipped, one, other, *intact = sorted(folder.glob("ecg-*"))
    missing.unlink()
    short.write_bytes(short.read_bytes()[:99])
    flipped.write_bytes(flipped.read_bytes()[::-1])
    first, second = one.read_bytes(), other.read_bytes()
    one.write_bytes(second)
    other.write_bytes(first)
    (folder / "lung.pack.json").unlink()
    assert command("data", "unpack", folder, code=2)["error"].split("\n  ")[1:] == [
        f"{missing.name}: missing",
        f"{short.name}: cut short: 99 of 10,000 bytes",
        f"{flipped.name}: damaged, or from another pack: its checksum differs",
        f"{one.name}: mixed up: it holds {other.name}",
        f"{other.name}: mixed up: it holds {one.name}",
        "lung.pack.json: missing",
    ]
    assert intact and not empty_cache.exists()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format": 1', '"format": 2', "a later release"),
        ('"task": "ecg"', '"task": "../ecg"', "damaged or edited"),
        ('"task": "ecg"', '"task": "lung"', "mixed up"),
        ('"ids.json"', '"../../ids.json"', "damaged or edited"),
        ('"ids.json"', '"tables/../../../ids.json"', "damaged or edited"),
        ('"ids.json"', '"tables/ids.json"', "does not describe its parts"),
        ('"ecg-001', '"../ecg-001', "damaged or edited"),
        ('"<f4"', '"|O"', "damaged or edited"),
        ("1000,", "999,", "does not describe its parts"),
        ("   6,", "   7,", "does not describe its parts"),
        ("FINGERPRINT", ECG.fingerprint, "its data has the fingerprint"),
        ("FINGERPRINT", "../../elsewhere", "its data has the fingerprint"),
    ],
)
def test_a_manifest_is_not_trusted_even_with_the_right_checksum(folder, tmp_path, old, new, words):
    path = folder / "ecg.pack.json"
    text = path.read_text()
    manifest = json.loads(text.replace(old.replace("FINGERPRINT", json.loads(text)["fingerprint"]), new))
    del manifest["checksum"]
    path.write_text(json.dumps(manifest | {"checksum": digest(manifest)}))
    before = contents(tmp_path)
    with pytest.raises(InputError, match=words):
        harness.unpack(path)
    assert contents(tmp_path).keys() - before.keys() <= {"cache/ecg/.lock"}


def test_a_manifest_may_be_saved_again_but_not_changed(folder):
    path = folder / "ecg.pack.json"
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert harness.unpack(path)[0].samples == 6
    for damaged in (text[:200], "", "[]", text.replace("signals", "signalz")):
        path.write_text(damaged)
        with pytest.raises(InputError, match=r"ecg\.pack\.json: damaged"):
            harness.unpack(folder)


def test_a_full_disk_leaves_nothing_half_written(folder, tmp_path, monkeypatch):
    harness.unpack(folder / "ecg.pack.json")
    before = contents(tmp_path)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(InputError, match=r"is full.* The lung data needs .* set HARNESS_CACHE"):
        harness.unpack(folder / "lung.pack.json")
    with pytest.raises(InputError, match=r"is full.* Free some space, or change --to"):
        harness.pack("ecg", folder, "20kB")
    assert contents(tmp_path) == before | {"cache/lung/.lock": b""}


@pytest.mark.slow
def test_a_killed_unpacking_leaves_no_data_to_use(folder, empty_cache):
    killed = f"""
import os, harness
from harness.data import prepared
prepared._GrowingArray.finish = lambda self: os._exit(9)
harness.unpack({str(folder)!r})
"""
    assert subprocess.run([sys.executable, "-c", killed], check=False).returncode == 9
    assert list(empty_cache.rglob("*.npy")) and find_prepared(ECG, None) is None
    harness.unpack(folder / "ecg.pack.json")
    assert [path.parent for path in empty_cache.rglob("*.npy")] == [find_prepared(ECG, None).folder]


def test_packing_again_repairs_a_pack_and_loses_nothing(folder, write):
    harness.unpack(folder)
    for name in ("notes.txt", ".draft/mine", ".lock", "ecg-001.bin", "photos-001-0123abcd.bin", "npm.pack.json"):
        write(f"packs/{name}", "mine")
    before = contents(folder)
    min(folder.glob("ecg-002*")).write_text("damaged")
    harness.pack("ecg", folder, "10kB")
    assert contents(folder) == before
    [part] = harness.pack("ecg", folder).parts
    kept = {name: body for name, body in before.items() if body == b"mine" or name.startswith("lung")}
    assert kept.items() <= contents(folder).items() and contents(folder).keys() == {*kept, part, "ecg.pack.json"}
    assert len(harness.unpack(folder)) == 2
    before = contents(folder)
    with pytest.raises(InputError, match="a pack of other ecg data"):
        packs.write_pack(stored("ecg", [noise(6, seed=1)]), [], folder, 10_000)
    write("packs/ecg.pack.json", "mine")
    with pytest.raises(InputError, match="is in the way"):
        harness.pack("ecg", folder)
    assert contents(folder) == before | {"ecg.pack.json": b"mine"}


def test_memory_does_not_grow_with_the_data_or_the_parts(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setattr(compression, "_BLOCK_BYTES", 200_000)
    data = stored("ecg", [noise(600)])
    tracemalloc.start()
    packs.write_pack(data, [], tmp_path / "packs", 10**9)
    harness.unpack(tmp_path / "packs")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < min(path.stat().st_size for path in tmp_path.glob("packs/*.bin"))


def test_real_records_shrink_sixfold_and_keep_their_metadata(few_records, tmp_path, monkeypatch):
    signals, _ = read_standard([str(path.with_suffix("")) for path in sorted(few_records.rglob("*.hea"))])
    first = stored("ecg", [Block(list("123456789"), {"signals": signals})])
    table = (few_records / "ptbxl_database.csv").read_bytes()
    assert round_trip(signals) < signals.nbytes / 6
    monkeypatch.setattr("harness.tasks.obtain.obtain", lambda *_: first)
    harness.pack("ecg", tmp_path / "packs", data=few_records.parent)
    shutil.rmtree(few_records)
    # Into a cache that has the arrays already, and into an empty one.
    for cache in ("cache", "new"):
        monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / cache))
        harness.unpack(tmp_path / "packs")
        assert np.array_equal(first.arrays()["signals"], signals)
        assert [path.read_bytes() for path in ECG.tables(table_sources(ECG, first, None))] == [table]
