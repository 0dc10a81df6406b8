"""The report on one row."""

from dataclasses import replace
from numbers import Real

from harness.analysis.page import PAGE, report_files
from harness.analysis.page import summary as summary
from harness.analysis.report import Report as Report
from harness.analysis.report import analyse
from harness.api.calls import PathLike, as_path, user_call
from harness.api.rows import find_row
from harness.core.errors import InputError
from harness.core.files import locked
from harness.core.generated import GeneratedFiles, require_folders
from harness.report.folder import replace_pages


@user_call()
def make_report(
    row: str, within: PathLike = "leaderboard", out: PathLike | None = None, specificity: float = 0.9
) -> Report:
    """Reports on a row from its stored predictions, as `harness report` does. It needs no data.

    Args:
        row: The row's id, such as "ecg/beatnet".
        within: A leaderboard's folder, a run's, a bundle, or one result.
        out: Also write a page with figures, into a folder in this one that is named after the row.
        specificity: Sensitivity is given at the thresholds that reach this on the validation predictions.

    Returns:
        The row's scores by class and subgroup, its calibration, its sensitivity and its worst mistakes.

    Raises:
        InputError: If there is no such row, or the page would replace a file that the harness did not write.

    Examples:
        >>> found = harness.make_report("ecg/beatnet", out="reports")
        >>> found.subgroups["sex"]["female"].samples, str(found.page)
        (1048, 'reports/ecg_beatnet/report.md')
    """
    if not (isinstance(specificity, Real) and 0 < specificity <= 1):
        raise InputError(f"The specificity must be above 0 and at most 1, such as 0.9 for 90%, not {specificity!r}.")
    scored = find_row(row, within)
    report = analyse(scored, float(specificity))
    if out is None:
        return report
    folder = as_path(out) / report.id.replace("/", "_")
    require_folders(folder.parent, folder)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        files = {name: content.encode() for name, content in report_files(report, scored).items()}
        replace_pages(GeneratedFiles(folder), files, kept=())
    return replace(report, page=folder / PAGE)
