"""Whatever befalls a run, it ends with the scores of an undisturbed one."""

import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from harness.bundle import read_bundle
from harness.records.store import read_record
from harness.records.trial import Trial

pytestmark = pytest.mark.slow

ESTIMATOR = """
import subprocess
import numpy as np
from sklearn.dummy import DummyClassifier

def build(hp, task):
    return DummyClassifier()

def prepare(samples, hp, task):
    %s
    return np.zeros((len(samples), 1))
"""


def stored(out):
    return {path.name: read_record(path, Trial) for path in out.glob("trials/*.json")}


def gone(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))


def test_sigkill_at_random_moments(scene, calm, tmp_path):
    rng, kept = random.Random(0), {}
    for more in (1, 2):
        with scene.running(tmp_path) as process:
            # Counted from a sign of progress, so that the kills are spread over the run on a machine of any speed.
            enough = min(len(kept) + more, scene.trials)
            scene.wait(lambda enough=enough: len(list(tmp_path.glob("trials/*.json"))) >= enough)
            time.sleep(rng.uniform(0, 1.5))
            workers = psutil.Process(process.pid).children(recursive=True)
        scene.wait(lambda workers=workers: gone(workers))
        before, kept = kept, stored(tmp_path)
        assert all(kept[name] == trial for name, trial in before.items())
    assert scene.run(tmp_path)["reused"] == len(kept)
    assert scene.outcome(tmp_path) == calm


def test_a_signal_stops_all_workers_and_the_run_goes_on_from_its_checkpoints(scene, calm, tmp_path):
    stop = signal.SIGTERM  # tests/api/test_runs.py sends SIGINT.
    with scene.held(), scene.running(tmp_path) as process:
        scene.held_workers(process)
        scene.wait(lambda: list(tmp_path.glob("checkpoints/*.npz")))
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        assert "run the same command to resume" in scene.finish(process, 128 + stop)["stderr"]
        assert gone(workers)
    assert all(trial.status == "done" for trial in stored(tmp_path).values())
    assert "goes on after epoch" in scene.run(tmp_path)["stderr"]
    assert scene.outcome(tmp_path) == calm
    assert not list(tmp_path.glob("checkpoints/*"))


def test_a_killed_worker_is_replaced_and_its_trial_goes_on(scene, calm, tmp_path):
    with scene.running(tmp_path) as process:
        with scene.held():
            scene.held_workers(process)[0].kill()
        assert "goes on after epoch 3" in scene.finish(process)["stderr"]
    assert scene.outcome(tmp_path) == calm


def test_max_time_leaves_a_leaderboard_of_what_has_finished(scene, calm, tmp_path):
    shutil.copytree(scene.home / "calm/trials", tmp_path / "trials")
    next(tmp_path / "trials" / name for name, trial in stored(tmp_path).items() if trial.spec.task == "ecg").unlink()
    with scene.held():
        answer = scene.run(tmp_path, "--max-time", "4s")
    assert (answer["unfinished"], answer["failed"]) == (1, 0)
    assert [row["entry"] for row in json.loads((tmp_path / "leaderboard/leaderboard.json").read_text())["rows"]] == [
        "area"
    ]
    assert "stopped early" in (tmp_path / "leaderboard/README.md").read_text()
    assert scene.run(tmp_path)["unfinished"] == 0
    assert scene.outcome(tmp_path) == calm


def test_truncated_files_are_made_again(scene, calm, tmp_path):
    shutil.copytree(scene.home / "calm", tmp_path, dirs_exist_ok=True)
    trial = next(tmp_path / "trials" / name for name, trial in stored(tmp_path).items() if trial.spec.task == "lung")
    for path in (trial, *tmp_path.glob("bundle/*.json")):
        path.write_bytes(path.read_bytes()[:200])
    answer = scene.run(tmp_path)
    assert (answer["trained"], answer["stderr"].count("cut short")) == (1, 1)
    assert scene.outcome(tmp_path) == calm


def test_two_runs_share_a_folder_and_train_each_trial_once(scene, calm, tmp_path):
    with scene.running(tmp_path) as first, scene.running(tmp_path) as second:
        assert sum(scene.finish(process)["trained"] for process in (first, second)) == scene.trials
    assert scene.outcome(tmp_path) == calm


def test_a_full_disk_stops_the_run_and_keeps_the_trial_that_had_finished(scene, calm, tmp_path):
    disk, private = tmp_path / "disk", ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    disk.mkdir()
    mount = f"mount -t tmpfs -o size=8m tmpfs {shlex.quote(str(disk))}"
    if not shutil.which("unshare") or subprocess.run([*private, mount], capture_output=True, check=False).returncode:
        pytest.skip("needs user namespaces, to mount a small disk")
    run = shlex.join(scene.command(disk, "--checkpoint-every", "1d", "--only", "network"))
    with scene.held():
        script = f"{mount}; {run} || code=$?; cp -r disk/trials .; exit $code"
        process = subprocess.Popen([*private, script], cwd=tmp_path, stdout=-1, stderr=-1, text=True)
        [worker, *_] = scene.held_workers(process)
        with pytest.raises(OSError, match="No space"):
            Path(f"/proc/{worker.pid}/root{disk}/filler").write_bytes(bytes(8 * 2**20))
    with process:
        assert "The disk is full" in scene.finish(process, code=2)["error"]
    assert {trial.status for trial in stored(tmp_path).values()} == {"done"}
    scene.run(tmp_path)
    assert scene.outcome(tmp_path) == calm


def test_an_entry_that_hangs_fails_alone(cli, entry, write, tmp_path):
    # It hangs in C, holding the interpreter's lock, and has a child.
    child = f"open('{tmp_path}/child', 'w').write(str(subprocess.Popen(['sleep', '600']).pid))"
    entry("hangs", ESTIMATOR % f"{child}; sum(range(10**18))")
    write("m.yaml", "{synthetic: true, tracks: lung, entries: [hangs, area], limits: {folds: 1}}")
    cli("run", "m.yaml", "--only", "area", "--out", "calm")
    answer = cli("run", "m.yaml", "--time-limit", "15s", code=1)
    assert (answer["trained"], answer["failed"]) == (1, 1)
    area, hangs = read_bundle(tmp_path / "runs/m/bundle")
    assert area.scores == read_bundle(tmp_path / "calm/bundle")[0].scores
    assert hangs.error == "It passed its time limit of 15 s."
    assert "in prepare" in (tmp_path / f"runs/m/logs/{hangs.evaluation[0].spec.key}.log").read_text()
    pid = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(pid) or gone([psutil.Process(pid)])


def test_an_entry_that_runs_out_of_memory_fails_alone(cli, entry, write, tmp_path):
    entry("greedy", ESTIMATOR % "np.ones(2**55)")
    write("m.yaml", "{synthetic: true, tracks: lung, entries: [greedy, area], limits: {folds: 1}}")
    assert cli("run", "m.yaml", "--backend", "jax", code=1)["trained"] == 1
    area, greedy = read_bundle(tmp_path / "runs/m/bundle")
    assert (area.error, greedy.error.split(":")[0]) == (None, "MemoryError")
    assert "Unable to allocate" in (tmp_path / f"runs/m/logs/{greedy.evaluation[0].spec.key}.log").read_text()


def test_a_run_keeps_other_files_among_its_logs_and_checkpoints(cli, entry, write, tmp_path):
    entry("raises", ESTIMATOR % "raise ValueError")
    write("m.yaml", "{synthetic: true, tracks: lung, entries: raises, limits: {folds: 1}}")
    mine = [write(name, "mine") for name in ("logs/device.log", "checkpoints/.notes.tmp")]
    draft = write(f"checkpoints/.{'0a' * 16}.tmp", "")
    for path in (*mine, draft):
        os.utime(path, (0, 0))
    cli("run", "m.yaml", "--out", ".", code=1)
    key = read_bundle(tmp_path / "bundle")[0].evaluation[0].spec.key
    log = write(f"logs/{key}.log", "My notes on this failure")
    cli("run", "m.yaml", "--out", ".", code=1)
    assert ([path.read_text() for path in mine], draft.exists()) == (["mine", "mine"], False)
    assert log.read_text().startswith("My notes on this failure")
    assert "ValueError" in log.read_text()
