import os

import pytest


@pytest.mark.slow
def test_the_doctor_finds_a_gpu_that_no_backend_can_use(cli, write, tmp_path, monkeypatch, empty_cache):
    write(
        "bin/nvidia-smi", "#!/bin/sh\necho '0, GPU-a0, NVIDIA H100, 570.1, 81559 MiB, 81000 MiB, Default, 9.0'"
    ).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    answer = cli("doctor", "--data", "nowhere", code=1)
    assert answer["driver"] == ["NVIDIA H100, 81559 MiB, 570.1"]
    assert all("CPU core" in backend["devices"][0] for backend in answer["backends"].values())
    assert answer["data"]["ecg"] == "no files in nowhere/ptbxl"
    found = {problem.split(". ")[0] for problem in answer["problems"]}
    assert {"jax cannot use the GPU", "tensorflow cannot use the GPU", "There is no folder nowhere"} <= found
    assert not empty_cache.exists()
