"""Only the harness's own unchanged files are replaced or deleted."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from harness.bundle import OUTSIDE, read_bundle, write_result
from harness.core import generated
from harness.core.errors import InputError
from harness.core.generated import GeneratedFiles
from harness.records.store import Store, write_record
from harness.report import publish, write_leaderboard
from harness.report.folder import PLOTS, replace_pages, require_publishable, require_run_folder, results_of_run
from harness.report.markdown import GENERATED
from harness.report.pages.figures import FigureSpec
from harness.runner.run_bundle import RunBundle
from harness.submissions.outside import add_to_bundle
from harness.submissions.scaffold import new_entry

ROOT = Path(__file__).parents[2]
NAMES = ["README.md", "lung.md", "trials.csv", "leaderboard.json", "figures/lung-roc.svg"]


@pytest.fixture(autouse=True)
def quick_pages(monkeypatch):
    monkeypatch.setattr("harness.report.current_sources", lambda home: {})
    monkeypatch.setattr(FigureSpec, "svg", lambda figure: f"<svg>{figure.file}</svg>\n{GENERATED}\n")


@pytest.fixture
def area(make_result, noisy):
    return make_result("lung", "area", noisy(1))


@pytest.fixture
def prior(make_result, noisy):
    """On another track than `area`."""
    return make_result("lung-thesis", "prior", noisy(0))


@pytest.fixture
def add(tmp_path_factory):
    def publish_one(result, folder):
        write_result(bundle := tmp_path_factory.mktemp("bundle"), result)
        return publish([bundle], folder)

    return publish_one


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rebuild(folder, *results):
    return write_leaderboard({result.file_name: result for result in results}, folder, {}, redraw=False)


def run(out, *results):
    """What a run of these experiments does to its bundle."""
    bundle = RunBundle(out)
    bundle.open()
    for result in results:
        bundle.add(result)
    bundle.prune({result.experiment.stem for result in results})


@pytest.mark.parametrize("name", [*NAMES, "figures", "results", "verified.json", ".generated"])
def test_a_users_file_of_a_needed_name_is_refused_and_nothing_is_copied(add, area, write, tmp_path, name):
    write(name, '{"rows": [], "note": "mine"}')
    before = files(tmp_path)
    with pytest.raises(InputError, match=name):
        add(area, tmp_path)
    assert files(tmp_path) == before


def test_a_users_own_leaderboard_is_not_taken_for_an_earlier_releases(add, area, write, tmp_path):
    write("README.md", "# Leaderboard\n\nSee [trials](trials.csv).")
    write("trials.csv", "experiment,track,entry\n")
    write("leaderboard.json", json.dumps({"rows": [{"track": "mine"}], "claims": []}, indent=1))
    write("my-draft.md", GENERATED)
    with pytest.raises(InputError, match=r"README\.md, .*leaderboard\.json, .*trials\.csv would be lost"):
        add(area, tmp_path)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_an_edit_is_found_before_any_work_and_may_be_undone(add, area, prior, tmp_path, name):
    add(area, tmp_path)
    original = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(b" " + original)
    before = files(tmp_path)
    for refused in (lambda: add(prior, tmp_path), lambda: require_publishable(tmp_path)):
        with pytest.raises(InputError, match=f"{name} would be lost"):
            refused()
    assert files(tmp_path) == before
    (tmp_path / name).write_bytes(original)
    assert len(add(prior, tmp_path).rows) == 2


def test_the_early_check_knows_every_plot():
    plots = re.findall(r"def ([a-z]\w*)\(\s*figure", (ROOT / "harness/report/pages/plots.py").read_text())
    assert set(PLOTS) == set(plots)


def test_copies_and_edited_pages_outlive_their_track(area, prior, tmp_path):
    folder = tmp_path / "leaderboard"
    rebuild(folder, area)
    shutil.copy(folder / "lung.md", folder / "my-draft.md")
    shutil.copy(folder / "figures/lung-roc.svg", folder / "figures/lung-roc-talk.svg")
    (folder / "lung.md").write_text("Edited\n" + (folder / "lung.md").read_text())
    mine = {name: files(folder)[name] for name in ("lung.md", "my-draft.md", "figures/lung-roc-talk.svg")}
    require_run_folder(tmp_path, {"lung-thesis"})
    rebuild(folder, prior)
    assert mine.items() <= files(folder).items()
    assert not (folder / "figures/lung-roc.svg").exists()


@pytest.mark.parametrize("target", ["copy.md", "nowhere.md"])
def test_a_link_is_never_replaced(area, tmp_path, target):
    rebuild(tmp_path, area)
    (tmp_path / "README.md").rename(tmp_path / "copy.md")
    (tmp_path / "README.md").symlink_to(target)
    with pytest.raises(InputError, match=r"README\.md would be lost"):
        rebuild(tmp_path, area)
    assert (tmp_path / "README.md").is_symlink()


def test_a_moved_folder_with_crlf_is_unedited(area, prior, tmp_path):
    rebuild(tmp_path / "first", area)
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    for name, content in files(moved).items():
        (moved / name).write_bytes(content.replace(b"\n", b"\r\n"))
    rebuild(moved, prior)
    rebuild(tmp_path / "fresh", prior)
    assert {name: text.replace(b"\r\n", b"\n") for name, text in files(moved).items()} == files(tmp_path / "fresh")


@pytest.mark.parametrize("earlier_release", [False, True])
@pytest.mark.slow
def test_a_kill_at_any_write_leaves_a_folder_that_is_rebuilt(area, tmp_path, monkeypatch, earlier_release):
    rebuild(tmp_path / "start", area)
    if earlier_release:
        (tmp_path / "start/.generated").unlink()
    expected, write_file = files(tmp_path / "start"), generated.write_atomically
    contents = {name: b"new " + text for name, text in expected.items() if name != ".generated"}
    # Each write is a moment twice: before it and after it.
    for moment in range(4 * len(contents) + 4):
        folder, moments = Path(shutil.copytree(tmp_path / "start", tmp_path / str(moment))), iter(range(moment))

        def write_until_killed(path, content, moments=moments):
            next(moments)
            write_file(path, content)
            next(moments)

        with monkeypatch.context() as patch, suppress(StopIteration):
            patch.setattr(generated, "write_atomically", write_until_killed)
            replace_pages(GeneratedFiles(folder), contents, ())
        replace_pages(GeneratedFiles(folder), {"README.md": b"last"}, ())
        assert {name for name in files(folder) if not name.startswith("backup-")} == {".generated", "README.md"}


def test_a_record_cannot_name_files_elsewhere_and_a_later_one_is_refused(area, tmp_path):
    rebuild(folder := tmp_path / "leaderboard", area)
    shutil.copy(folder / "README.md", tmp_path)
    record = (folder / ".generated").read_text()
    (folder / ".generated").write_text(record + record.replace(" README.md", " ../README.md"))
    rebuild(folder, area)
    assert (tmp_path / "README.md").exists()
    (folder / ".generated").write_text(record.replace("format 1", "format 2"))
    with pytest.raises(InputError, match="later release"):
        rebuild(folder, area)


@pytest.mark.skipif(not shutil.which("git"), reason="needs Git")
def test_two_pull_requests_are_merged_by_rebuilding(add, area, prior, make_result, noisy, tmp_path):
    def git(*arguments, check=True):
        author = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
        subprocess.run(["git", *author, *arguments], cwd=tmp_path, check=check, capture_output=True)

    git("init")
    shutil.copy(ROOT / ".gitattributes", tmp_path)
    for branch, result in [("base", area), ("first", prior), ("second", make_result("lung", "prior", noisy(0)))]:
        git("checkout", "-b", branch, *([] if branch == "base" else ["base"]))
        add(result, tmp_path / "leaderboard")
        git("add", ".")
        git("commit", "-m", branch)
    git("merge", "first", check=False)
    assert len(publish([], tmp_path / "leaderboard").rows) == 3
    shutil.copytree(tmp_path / "leaderboard/results", tmp_path / "fresh/results")
    publish([], tmp_path / "fresh")
    assert files(tmp_path / "leaderboard") == files(tmp_path / "fresh")


def test_publishers_take_turns(area, prior, tmp_path):
    bundles = [tmp_path / "first", tmp_path / "second"]
    for bundle, result in zip(bundles, (area, prior), strict=True):
        write_result(bundle, result)
    with ThreadPoolExecutor(2) as threads:
        boards = list(threads.map(lambda bundle: publish([bundle], tmp_path / "board"), bundles))
    assert sorted(len(board.rows) for board in boards) == [1, 2]


def test_an_earlier_releases_pages_are_backed_up_unless_they_are_what_is_written(area, prior, tmp_path, caplog):
    folder = tmp_path / "leaderboard"
    rebuild(folder, area)
    (folder / ".generated").unlink()
    shutil.copy(folder / "lung.md", folder / "my-draft.md")
    (folder / "README.md").write_text("Reworded throughout")
    before = files(folder)
    require_run_folder(tmp_path, {"lung-thesis"})
    rebuild(folder, prior)
    assert files(folder / "backup-1") == {
        name: before[name] for name in before if files(folder).get(name) != before[name]
    }
    assert {"README.md", "lung.md"} <= files(folder / "backup-1").keys()
    assert (folder / "my-draft.md").read_bytes() == before["my-draft.md"]
    assert str(folder / "backup-1") in caplog.text


def test_a_run_and_a_kept_leaderboard_do_not_share_a_folder(add, area, tmp_path):
    add(area, tmp_path / "kept/leaderboard")
    with pytest.raises(InputError, match="results of its own"):
        require_run_folder(tmp_path / "kept", {"lung"})
    for name in ("bundle", "trials"):
        (tmp_path / "run" / name).mkdir(parents=True)
    with pytest.raises(InputError, match="belongs to the run"):
        add(area, tmp_path / "run/leaderboard")


def test_other_json_files_stay_beside_results(area, write, tmp_path):
    notes = [write(f"{folder}/notes.json", '{"format": "mine"}') for folder in ("run/bundle", "board/results")]
    run(tmp_path / "run", area)
    assert list(results_of_run(tmp_path / "run/bundle").values()) == [area]
    assert len(publish([tmp_path / "run/bundle"], tmp_path / "board").rows) == 1
    assert [path.read_text() for path in notes] == ['{"format": "mine"}'] * 2
    write(f"board/results/{area.file_name}", "")
    with pytest.raises(InputError, match=area.file_name):
        publish([], tmp_path / "board")


@pytest.mark.parametrize("link", [False, True])
def test_publishing_rewrites_no_renamed_or_linked_result(add, area, tmp_path, link):
    write_result(tmp_path, area)
    (results := tmp_path / "board/results").mkdir(parents=True)
    if link:
        (results / area.file_name).symlink_to(tmp_path / area.file_name)
    else:
        shutil.copy(tmp_path / area.file_name, results / "keep.json")
    with pytest.raises(InputError, match="would be lost"):
        add(area.model_copy(update={"credit": "Ada"}), tmp_path / "board")


@pytest.mark.parametrize("over_own", [False, True])
def test_another_machines_result_of_the_same_name_is_kept_and_shown(
    area, prior, make_result, noisy, tmp_path, over_own
):
    if over_own:
        run(tmp_path / "here", area)
    run(tmp_path / "there", copied := make_result("lung", "area", noisy(2)))
    shutil.copytree(tmp_path / "there/bundle", bundle := tmp_path / "here/bundle", dirs_exist_ok=True)
    for _ in range(2):
        run(tmp_path / "here", area)
        assert list(results_of_run(bundle).values()) == [copied, area]
    run(tmp_path / "here", prior)
    assert read_bundle(bundle) == [prior, copied]
    assert RunBundle(tmp_path / "here").other_tracks == {"lung"}


def test_a_copied_repeat_is_no_conflict(area, tmp_path):
    write_result(tmp_path / "bundle", area.model_copy(update={"credit": "Ada"}))
    run(tmp_path, area)
    assert len(read_bundle(tmp_path / "bundle")) == 2
    assert write_leaderboard(results_of_run(tmp_path / "bundle"), tmp_path / "leaderboard", {}).conflicts == []


def test_an_edited_result_stays_and_one_cut_short_is_backed_up(area, prior, tmp_path):
    run(tmp_path, area, prior)
    edited, cut = (tmp_path / "bundle" / result.file_name for result in (area, prior))
    edited.write_text(text := edited.read_text().replace('"credit":""', '"credit":"Ada"'))
    cut.write_bytes(start := cut.read_bytes()[:200])
    run(tmp_path, area, prior)
    assert list(results_of_run(tmp_path / "bundle").values()) == [prior, area]
    assert (edited.read_text(), files(tmp_path / "backup-1")) == (text, {f"bundle/{cut.name}": start})


def test_an_earlier_releases_results_leave_only_if_the_store_holds_their_trials(area, prior, make_result, tmp_path):
    slower = [trial.model_copy(update={"seconds": 9.0}) for trial in prior.evaluation]
    elsewhere = prior.model_copy(update={"evaluation": slower})
    failed = make_result("lung", "rnc1", abs).model_copy(update={"evaluation": [], "error": "It cannot be built."})
    for trial in area.trials + prior.trials:
        Store(tmp_path / "trials").put(trial)
    for result in (area, elsewhere, failed):
        write_result(tmp_path / "bundle", result)
    write_record(tmp_path / "bundle/saved.json", area)
    run(tmp_path)
    assert files(tmp_path / "bundle").keys() == {elsewhere.file_name, "saved.json"}
    assert read_bundle(tmp_path / "backup-1/bundle") == [failed]


@pytest.mark.parametrize("first_ends_first", [False, True])
def test_runs_that_overlap_keep_each_others_results(area, prior, tmp_path, first_ends_first):
    ends = []
    for result in (area, prior):
        bundle = RunBundle(tmp_path)
        bundle.open()
        bundle.add(result)
        ends.append((bundle, {result.experiment.stem}))
    for bundle, stems in ends if first_ends_first else reversed(ends):
        bundle.prune(stems)
    assert read_bundle(tmp_path / "bundle") == [prior, area]


def test_scoring_again_keeps_the_credit_and_replaces_no_link(make_result, noisy, tmp_path):
    result = make_result("lung", "mine", noisy(1), entry_source=OUTSIDE)
    path = add_to_bundle(tmp_path, result.model_copy(update={"credit": "Ada"}))
    add_to_bundle(tmp_path, result)
    assert read_bundle(tmp_path)[0].credit == "Ada"
    path.unlink()
    path.symlink_to("unmounted")
    with pytest.raises(InputError, match="would be lost"):
        add_to_bundle(tmp_path, result)


def test_a_new_entry_replaces_no_link(tmp_path):
    (tmp_path / "mine.yaml").symlink_to("unmounted")
    with pytest.raises(InputError, match="exists already"):
        new_entry("mine", "lung", "sklearn", tmp_path)
