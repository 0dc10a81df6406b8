from harness.bundle import read_bundle


def test_a_copy_merges_and_a_finished_run_replaces_a_failed_one(add, make_result, noisy, tmp_path):
    good = make_result("lung", "area", noisy(1)).model_copy(update={"credit": "Ada"})
    failed = good.model_copy(update={"error": "it broke", "evaluation": []})
    add(failed)
    board = add(good, good.model_copy(update={"credit": ""}), failed)
    assert ([row.rank for row in board.rows], board.conflicts) == ([1], [])
    assert read_bundle(tmp_path / "board" / "results") == [good]


def test_one_name_for_different_code_is_a_conflict(add, make_result, noisy):
    board = add(*(make_result("lung", "mine", noisy(1), entry_source=source) for source in "ab"))
    assert [conflict.reason for conflict in board.conflicts] == ["Different code has the name mine"]
    assert [row.rank for row in board.rows] == [None, None]


def test_a_result_of_older_code_is_shown_but_not_ranked(add, make_result, noisy):
    board = add(make_result("lung", "area", noisy(3), entry_source="older"), make_result("lung", "area", noisy(1)))
    assert [(row.rank, row.caveats) for row in board.rows] == [(1, []), (None, ["the entry has changed since"])]


def test_an_edited_copy_neither_hides_nor_unseats_the_original(add, make_result, noisy):
    good = make_result("lung", "area", noisy(1))
    edited = good.model_copy(update={"scores": {"auc": 0.99}})
    first, second = add(edited, good).rows
    assert (first.rank, second.rank, second.value) == (1, None, first.value)
