from dataclasses import replace

import pytest

import harness
from harness.api.rows import find_row
from harness.bundle import write_result


def test_a_row_is_that_of_its_leaderboard_and_other_entries_are_not_read(make_result, noisy, board, tmp_path):
    results = [make_result("lung", "area", noisy(1, seed), seed=seed) for seed in (0, 1)]
    for result in [*results, other := make_result("lung", "prior", noisy(0))]:
        write_result(tmp_path, result)
    path = tmp_path / other.file_name
    path.write_bytes(path.read_bytes()[:-100])

    found, expected = find_row("lung/area", tmp_path), board(results).rows[0]
    assert [seed.experiment.seed for seed in found.seeds] == [0, 1]
    unranked = replace(expected, interval=None, rank=None, groups=[], diagnoses=None)
    assert replace(found.row, results={}) == replace(unranked, results={})
    with pytest.raises(harness.InputError, match="cut short"):
        find_row("lung/prior", tmp_path)
    with pytest.raises(harness.InputError, match="Did you mean 'lung/area'"):
        find_row("lung/aera", tmp_path)


def test_a_variant_or_the_start_of_an_id_names_a_row(make_result, noisy, tmp_path):
    for track in ("lung", "lung-thesis"):
        for name, slices in (("a/x", 5), ("b", 6)):
            axes = {"strategy": "first", "slices": slices}
            write_result(tmp_path, make_result(track, "area", noisy(1, slices), id=f"{track}/area/{name}", axes=axes))
    assert find_row("lung/area", tmp_path).row.variants == 2
    assert find_row("lung/area/b", tmp_path).row.variants == 1
    assert find_row("lung-thesis/area/a", tmp_path).row.id == "lung-thesis/area/a/x"
    with pytest.raises(harness.InputError, match="in full: lung-thesis/area/a/x, lung-thesis/area/b"):
        find_row("lung-thesis/area", tmp_path)


def test_a_conflict_on_another_track_is_seen(make_result, noisy, tmp_path):
    write_result(tmp_path, make_result("lung", "area", noisy(1)))
    write_result(tmp_path, make_result("lung-thesis", "area", noisy(1), entry_source="other"))
    assert find_row("lung/area", tmp_path).row.caveats == ["in conflict"]
