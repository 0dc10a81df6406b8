import os

import pytest

from harness.core.errors import CallFailedError
from harness.execution.devices import Device, Gpu
from harness.execution.executor import DESCRIBE


@pytest.mark.slow
def test_the_doctor_finds_a_gpu_that_no_backend_can_use(cli, write, tmp_path, monkeypatch, empty_cache):
    write("bin/nvidia-smi", "#!/bin/sh\necho '0, GPU-a0, Tesla V100, 570.1, 16384 MiB, 16000 MiB, Default, 7.0'").chmod(
        0o755
    )
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    answer = cli("doctor", "--data", "nowhere", code=1)
    assert answer["driver"] == ["Tesla V100, 16384 MiB, 570.1"]
    assert all("CPU core" in backend["devices"][0] for backend in answer["backends"].values())
    assert [backend["computes"] for backend in answer["backends"].values()] == [[True], [True]]
    assert answer["data"]["ecg"] == "no files in nowhere/ptbxl"
    found = {problem.split(". ")[0] for problem in answer["problems"]}
    assert {"jax cannot use the GPU", "tensorflow cannot use the GPU", "There is no folder nowhere"} <= found
    assert "The Tesla V100 has compute capability 7.0, and cuDNN needs 7.5 or more" in found
    assert not empty_cache.exists()


def test_the_doctor_computes_on_each_gpu_with_each_backend(command, monkeypatch, empty_cache):
    def run(workers, call, on_event=None):
        if call.function == DESCRIBE:
            return [Device(1, 1, Gpu(number, "H100")) for number in "35"]
        assert call.needs_gpu
        if (call.environment["KERAS_BACKEND"], workers._environment["CUDA_VISIBLE_DEVICES"]) == ("tensorflow", "5"):
            raise CallFailedError("No cuDNN.")
        return None

    monkeypatch.setattr("harness.execution.workers.Workers.run", run)
    answer = command("doctor", code=1)
    assert [backend["computes"] for backend in answer["backends"].values()] == [[True, True], [True, False]]
    assert "tensorflow cannot compute a convolution on GPU 5 (H100). No cuDNN." in answer["problems"]
