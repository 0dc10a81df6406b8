"""Checks this machine before a run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tabulate import tabulate

from harness.api.calls import PathLike, as_path, data_folder, user_call
from harness.core.files import write_atomically
from harness.core.units import duration

if TYPE_CHECKING:
    from harness.runner.doctor import Diagnosis
    from harness.runner.gpu_check import Comparison, GpuCheck

_COLUMNS = (
    *("Network", "Batch", "Loss differs by", "Predictions differ by"),
    *("Plain, ms a step", "Fast, ms a step", "Ratio"),
)


def diagnose(device: str, data: PathLike | None, out: PathLike) -> "Diagnosis":
    """What a run would find on this machine."""
    from harness.runner import doctor

    with user_call():
        return doctor.diagnose(device, data_folder(data), as_path(out))


def check_gpu(device: str, out: PathLike, only: Sequence[str] = ()) -> tuple["GpuCheck", str]:
    """What the check found, and its report in Markdown, which is also written to `report.md` in `out`."""
    from harness.runner import gpu_check

    with user_call():
        found = gpu_check.check_gpu(device, as_path(out), only)
        write_atomically(as_path(out) / "report.md", report := _report(found))
    return found, report


def _report(found: "GpuCheck") -> str:
    facts = [
        ", ".join(f"{name} {version}" for name, version in found.versions.items()),
        f"Machine: {found.diagnosis.machine}",
        *(f"Driver: {line}" for line in found.diagnosis.driver or ["no NVIDIA GPU"]),
        *(
            f"{name} {backend.version} {'computes' if computes else 'fails'} on {device}"
            for name, backend in found.diagnosis.backends.items()
            for device, computes in zip(backend.devices, backend.computes, strict=True)
        ),
    ]
    parts = ["# GPU check", "\n".join(f"- {fact}" for fact in facts)]
    if found.device:
        parts += [
            f"Both engines on JAX and {found.device}, with synthetic data. Times leave out start-up and compilation.",
            tabulate(map(_row, found.networks), _COLUMNS, "github", disable_numparse=True),
            "\n".join(
                f"- {row.network}, {name}: {value}" for row in found.networks for name, value in row.settings.items()
            ),
        ]
    parts += [f"Problem: {problem}" for problem in found.problems] or ["No problem found."]
    return "\n\n".join(filter(None, [*parts, f"The check took {duration(found.seconds)}."])) + "\n"


def _row(row: "Comparison") -> list[object]:
    plain, fast = row.milliseconds.get("fit"), row.milliseconds.get("fast")
    differences = [
        "" if value is None else f"{value:.1e}" for value in (row.loss_difference, row.prediction_difference)
    ]
    times = [f"{plain:.2f}", f"{fast:.2f}", f"{plain / fast:.1f}x"] if plain and fast else ["", "", ""]
    return [row.network, row.batch_size, *differences, *times]
