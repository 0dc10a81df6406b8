"""Stopped runs and shards of Ribeiro's grid, on the real folds. An executor makes up each trial from its key."""

import json
from concurrent.futures import CancelledError, Future

import numpy as np
import pytest

import harness
from harness.api.leaderboards import publish
from harness.bundle import read_bundle
from harness.execution.devices import Device
from harness.experiments.data import reference_opener
from harness.records.store import read_record, write_record
from harness.records.trial import Probabilities, Provenance, Trial
from harness.report.pages.figures import FigureSpec
from harness.scoring.partial import PartialResult

ORIGIN = Provenance(engine="fast", backend="jax", precision="float32", device="none", settings={}, versions={})
GRID = "paper", "--only", "ribeiro"


class InventingExecutor:
    """It is stopped after `room` trials. The cell with a batch of 32, SGD and a rate of 0.1 fails."""

    def __init__(self):
        self.room, self.points = 1000, []

    def devices(self):
        return [Device(1, 0)]

    def capacity(self):
        return 1

    def close(self):
        pass

    def submit(self, call, on_event=None):
        if not call.trials:  # It only starts a worker.
            return Future()
        [job], future = call.arguments[0], Future()
        if len(self.points) >= self.room:
            raise CancelledError
        self.points.append(point := tuple(job.spec.hyperparameters.values()))
        rng, sizes = np.random.default_rng(int(job.spec.key, 16)), (len(job.validation.ids), len(job.test_ids))
        validation, test = (Probabilities.of(rng.random((size, 5))) for size in sizes)
        trial = Trial(
            spec=job.spec, status="done", predictions={"validation": validation, "test": test}, provenance=ORIGIN
        )
        on_event(Trial(spec=job.spec, status="failed", error="No.") if point == (32, "sgd", 0.1) else trial, 1.0)
        future.set_result(None)
        return future


@pytest.fixture
def executor(monkeypatch):
    made = InventingExecutor()
    monkeypatch.setattr("harness.runner.run._executor", lambda context: made)
    monkeypatch.setattr("harness.runner.context.track_opener", lambda *_, **__: reference_opener(False))
    monkeypatch.setattr(FigureSpec, "svg", lambda figure: figure.caption)
    return made


def summary(folder):
    return json.loads((folder / "leaderboard.json").read_text())


def judged(board):
    return {claim["subject"] for claim in board["claims"] if claim["measured"] is not None}


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_a_stopped_grid_has_its_cells_judged_but_no_winner_until_it_is_completed(command, executor, tmp_path):
    executor.room = 20
    assert command("run", *GRID, "--out", "run")["unfinished"] == 1
    assert executor.points[0] == (64, "rmsprop", 0.01)
    cells = {"ribeiro/" + "-".join(map(str, point)) for point in executor.points}
    command("leaderboard", "run", "--out", "kept")
    for folder in (tmp_path / "run/leaderboard", tmp_path / "kept"):
        board = summary(folder)
        assert (board["rows"], judged(board), len(cells)) == ([], cells, 20)
        assert [(found["finished"], found["trials"]) for found in board["unfinished"]] == [(20, 45)]
        assert "20 of 45" in (folder / "README.md").read_text()
    assert read_bundle(tmp_path / "run/bundle") == []

    [path] = tmp_path.glob("run/bundle/unfinished/*.json")
    partial = read_record(path, PartialResult)
    truth = {name: {**parts} for name, parts in partial.finished.truth.items()}
    for parts in truth.values():
        parts["validation"] = parts["validation"].model_copy(update={"labels": parts["validation"].labels[::-1]})
    forged = partial.model_copy(update={"finished": partial.finished.model_copy(update={"truth": truth})})
    write_record(tmp_path / "forged" / forged.file_name, forged)
    assert judged(command("leaderboard", "forged", "--out", "fooled")) == set()

    executor.room = 1000
    assert command("run", *GRID, "--out", "run", code=1)["reused"] == 20
    assert [row["budget"] for row in command("leaderboard", "run", "--out", "kept")["rows"]] == [45]
    assert "unfinished" not in summary(tmp_path / "kept")
    assert not list(tmp_path.glob("run/bundle/unfinished/*")) + list(tmp_path.glob("kept/results/unfinished/*"))


def test_the_shards_of_a_grid_merge_into_the_leaderboard_of_one_run(executor, tmp_path):
    def run(out, shard=None):
        return harness.run("paper", only="ribeiro", out=tmp_path / out, shard=shard)

    publish([run("whole").out], tmp_path / "one")
    shards = [run(f"shard-{number}", f"{number}/2") for number in (1, 2)]
    assert sorted(shard.trained + shard.failed for shard in shards) == [22, 23]
    assert [shard.unfinished for shard in shards] == [[], []]
    (tmp_path / "stopped/bundle").mkdir(parents=True)
    for shard in reversed(shards):
        publish([shard.out, tmp_path / "stopped"], tmp_path / "merged")
    assert files(tmp_path / "merged") == files(tmp_path / "one")

    for number in (1, 2):
        run("shared", f"{number}/2")
    assert files(tmp_path / "shared/bundle") == files(tmp_path / "whole/bundle")
