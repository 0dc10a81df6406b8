"""The Makefile's container path and the workflows, against a `docker` that only records its arguments."""

import csv
import os
import signal
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

ROOT = Path(__file__).parents[1]
CHECKS, BENCH = (YAML().load(ROOT / f".github/workflows/{name}.yml") for name in ("checks", "bench"))
RECORDER = """#!/bin/bash
printf '%s\\0' "$@" >"$HOME/$1.arguments"
echo "${HARNESS_DEVICE:-}" >"$HOME/device"
[[ $1 != run || -z ${WAIT:-} ]] || { echo started; exec sleep 60; }
"""


class Host:
    """A checkout's deployment files, in a folder with a space in its name."""

    def __init__(self, home):
        self.home, self.checkout = home, home / "check out"
        self.checkout.mkdir()
        for name in ("Makefile", "docker", "benchmarks", "leaderboard"):
            (self.checkout / name).symlink_to(ROOT / name)
        (home / "docker").write_text(RECORDER)
        (home / "docker").chmod(0o755)
        self.environment = {"PATH": f"{home}:{os.environ['PATH']}", "HOME": str(home), "GPU": "0", "DOCKER": "1"}

    def start(self, *command, **environment):
        return subprocess.Popen(
            command, cwd=self.checkout, env=self.environment | environment, stdout=subprocess.PIPE, text=True
        )

    def run(self, *command, **environment):
        with self.start(*command, **environment) as process:
            return process.wait()

    def step(self, name, **environment):
        [step] = [step for step in BENCH["jobs"]["bench"]["steps"] if step.get("name", "").startswith(name)]
        return self.run("bash", "-eo", "pipefail", "-c", step["run"], **environment | dict(step.get("env", {})))

    def arguments(self, command="run"):
        return (self.home / f"{command}.arguments").read_text().split("\0")[:-1]

    def mounts(self):
        fields = csv.reader(argument for argument in self.arguments() if argument.startswith("type=bind"))
        return {Path(source.removeprefix("source=")): "ro" if rest else "rw" for _, source, _, *rest in fields}


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path.resolve())


def test_the_container_runs_as_the_caller_and_writes_only_results_and_the_cache(host, write):
    data = write("my data, 2/lidc/file", "").parents[1]
    matrix = write("my models/mine.yaml", "")
    assert host.run("make", "bench", "MATRIX=~/my models/mine.yaml", f"DATA={data}", "ONLY=lung/*", "ARGS=--check") == 0
    arguments = host.arguments()
    assert arguments[-6:] == ["clinical-harness:cpu", "run", str(matrix), "--only", "lung/*", "--check"]
    assert arguments[arguments.index("--user") + 1] == f"{os.getuid()}:{os.getgid()}"
    assert "--gpus" not in arguments
    assert host.mounts() == {
        data: "ro",
        matrix.parent: "ro",
        host.checkout / "runs": "rw",
        host.home / ".cache/clinical-harness": "rw",
    }
    assert all(path.is_dir() for path in host.mounts())
    assert not (host.checkout / ".venv").exists()


def test_a_gpu_is_passed_in_and_demanded(host):
    assert host.run("make", "bench", "GPU=1") == 0
    assert "VARIANT=gpu" in host.arguments("build")
    assert {"--gpus", "HARNESS_DEVICE", "clinical-harness:gpu"} <= set(host.arguments())
    assert (host.home / "device").read_text() == "gpu\n"


def test_the_libraries_settings_are_passed_in_and_the_hosts_paths_and_secrets_are_not(host):
    wanted = {
        "XLA_FLAGS",
        "JAX_DEFAULT_MATMUL_PRECISION",
        "TF_CPP_MIN_LOG_LEVEL",
        "CUDA_DEVICE_ORDER",
        "HARNESS_WORKERS",
    }
    others = {"CUDA_HOME", "TF_VAR_password"}
    assert host.run("make", "bench", **dict.fromkeys(wanted | others, "1")) == 0
    assert set(host.arguments()) & (wanted | others) == wanted


@pytest.mark.parametrize("code", [0, 1])
def test_skypilot_gets_to_wait_for_its_uploads_and_learns_the_exit_code(host, write, code):
    write("check out/.venv/bin/harness", f'#!/bin/sh\n[ "$1" != run ] || exit {code}').chmod(0o755)
    script = YAML().load(ROOT / "docker/skypilot.yaml")["run"].replace("/bucket", str(host.home))
    with host.start("bash", "-c", f'{script}\necho "uploads after $?"') as job:
        assert job.stdout.read() == f"uploads after {code}\n"


def test_a_missing_data_folder_is_refused_and_only_a_fetch_may_write_one(host):
    assert host.run("make", "bench", "DATA=~/data") == 2
    assert host.run("make", "cli", "DATA=~/data", "ARGS=data fetch ecg") == 0
    assert host.mounts()[host.home / "data"] == "rw"


def test_a_pack_is_written_outside_the_container(host):
    assert host.run("make", "cli", "ARGS=data pack ecg --to ~/packs") == 0
    assert host.mounts()[host.home / "packs"] == "rw"


def test_sigterm_to_make_reaches_docker(host):
    with host.start("make", "bench", WAIT="1") as make:
        assert make.stdout.readline() == "started\n"
        make.send_signal(signal.SIGTERM)
        # The pipe closes only when docker has gone too.
        make.communicate(timeout=20)


def test_the_gpu_job_has_no_network_writes_no_checkout_and_takes_its_inputs_as_text(host):
    state, only = host.home / "the state", '$(shell touch made)`touch made`"; touch made; "'
    (state / "data").mkdir(parents=True)
    folders = {"STATE": str(state), "HARNESS_DATA": f"{state}/data", "HARNESS_CACHE": f"{state}/cache"}
    inputs = folders | {"MATRIX": "paper", "ONLY": only, "MAX_TIME": "5h30m", "CHECK": "true", "CONTAINER": "c"}
    assert host.step("Check the inputs", **inputs) == 0
    assert host.step("Check the inputs", **inputs | {"MATRIX": "../benchmarks/paper"}) == 2
    assert host.step("Check the inputs", **inputs | {"MAX_TIME": "1h; touch made"}) == 2
    assert host.step("Run the matrix", **inputs, GITHUB_TOKEN="secret") == 0
    assert {"--network=none", "--check", "--against", only} <= set(host.arguments())
    assert "GITHUB_TOKEN" not in host.arguments()
    readable = dict.fromkeys([state / "data", host.checkout / "leaderboard"], "ro")
    assert host.mounts() == readable | {state / "cache": "rw", state / "runs/paper": "rw"}
    assert not (host.checkout / "made").exists()


def test_a_submission_has_pytorch_and_its_weights_but_no_network(host, write):
    *_, build, check = CHECKS["jobs"]["entries"]["steps"]
    assert host.run(*build["run"].split()) == 0
    built = host.arguments("build")
    assert check["env"]["IMAGE"] in built and any(argument.startswith("CPU_TORCH=2.") for argument in built)
    (host.checkout / ".github").symlink_to(ROOT / ".github")
    write("git", "#!/bin/sh\nprintf 'benchmarks/entries/%s\\0' resnet18/model.py resnet18/entry.yaml gone/model.py")
    write("docker", '#!/bin/sh\necho "$HARNESS_OFFLINE $*" >>"$HOME/calls"')
    (host.home / "git").chmod(0o755)
    assert host.run(*check["run"].split(), **CHECKS["env"], **check["env"], HF_TOKEN="secret") == 0
    fetch, trial = (host.home / "calls").read_text().splitlines()
    assert fetch.startswith("0 ") and "entry fetch benchmarks/entries/resnet18" in fetch and "--network" not in fetch
    assert trial.startswith("1 ") and "entry check benchmarks/entries/resnet18" in trial and "--network=none" in trial
    assert "HF_TOKEN" not in fetch + trial


def test_links_in_the_results_are_not_collected(host, write):
    run = write("runs/paper/bundle/result.json", "{}").parents[1]
    private = write("private/runner.log", "")
    (run / "bundle/link.json").symlink_to(private)
    (run / "logs").symlink_to(private.parent)
    folders = {"STATE": str(host.home), "RUNNER_TEMP": str(host.home / "temp")}
    assert host.step("Stop the container", **folders, MATRIX="paper", CONTAINER="c") == 0
    assert [path.name for path in (host.home / "temp").rglob("*.*")] == ["result.json"]


def test_pull_requests_reach_neither_a_gpu_runner_nor_a_secret():
    assert {path.name for path in (ROOT / ".github/workflows").iterdir()} == {"checks.yml", "bench.yml"}
    assert set(CHECKS["on"]) == {"pull_request", "push"}
    assert set(BENCH["on"]) == {"schedule", "workflow_dispatch"}
    assert "github.ref == 'refs/heads/main'" in BENCH["jobs"]["bench"]["if"]
    for workflow in (CHECKS, BENCH):
        assert workflow["permissions"] == {"contents": "read"}
        assert "secrets." not in str(workflow)
        for name, job in workflow["jobs"].items():
            assert name == "bench" or job["runs-on"].startswith("ubuntu-")
            assert name == "propose" or "permissions" not in job
            for step in job["steps"]:
                assert "${{" not in step.get("run", "")
                assert "checkout" not in step.get("uses", "") or step["with"]["persist-credentials"] is False


def test_mongodb_is_set_up_for_new_kernels_and_no_run_waits_for_it():
    services = YAML().load(ROOT / "docker/compose.yaml")["services"]
    for settings in (services["mongodb"]["environment"], CHECKS["jobs"]["tests"]["services"]["mongodb"]["env"]):
        assert settings["GLIBC_TUNABLES"] == "glibc.pthread.rseq=1"
    assert "service_healthy" not in str(services)


def test_compose_publishes_on_loopback_only():
    services = YAML().load(ROOT / "docker/compose.yaml")["services"].values()
    assert [port.split(":")[0] for service in services for port in service.get("ports", [])] == ["127.0.0.1"]
