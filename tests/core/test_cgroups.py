import math

import pytest

from harness.core.cgroups import cpu_quota, memory_limit

JOB = "system.slice/slurmstepd.scope/job_7"
V1_JOB = "slurm/uid_1/job_7"


@pytest.mark.parametrize(
    ("membership", "files", "memory", "cores"),
    [
        (None, {}, math.inf, math.inf),
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, math.inf, math.inf),
        ("0::/", {"memory.max": "8000", "cpu.max": "250000 100000"}, 8000, 2.5),
        (
            f"0::/{JOB}/step_0/user/task_0",
            {
                f"{JOB}/step_0/user/task_0/memory.max": "max",
                f"{JOB}/step_0/user/memory.max": "9000",
                f"{JOB}/memory.high": "4000",
                f"{JOB}/cpu.max": "200000 50000",
                "system.slice/another.scope/memory.max": "1",
            },
            4000,
            4,
        ),
        (
            f"5:cpuset:/other\n4:memory:/{V1_JOB}/step_0\n3:cpu,cpuacct:/{V1_JOB}\n0::/",
            {
                f"memory/{V1_JOB}/step_0/memory.limit_in_bytes": "9223372036854771712",
                f"memory/{V1_JOB}/memory.limit_in_bytes": "6000",
                f"cpu/{V1_JOB}/cpu.cfs_quota_us": "-1",
                f"cpu/{V1_JOB}/cpu.cfs_period_us": "100000",
            },
            6000,
            math.inf,
        ),
        (
            "4:memory:/docker/0a1b\n3:cpu,cpuacct:/docker/0a1b",
            {
                "memory/memory.limit_in_bytes": "7000",
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
            },
            7000,
            0.5,
        ),
    ],
    ids=["no cgroups", "no limits", "Docker v2", "Slurm v2", "Slurm v1", "Docker v1"],
)
def test_the_tightest_limit_above_the_process_counts(write, tmp_path, membership, files, memory, cores):
    if membership:
        write("proc/self/cgroup", membership + "\n")
    for name, text in files.items():
        write(f"sys/fs/cgroup/{name}", text + "\n")
    assert (memory_limit(tmp_path), cpu_quota(tmp_path)) == (memory, cores)
