"""What the `harness entry` commands do. `home` is the folder that holds entries/."""

from pathlib import Path
from typing import TYPE_CHECKING

from harness.api.calls import PathLike, as_path, entries_home, user_call
from harness.core.errors import InputError
from harness.submissions import scaffold

if TYPE_CHECKING:
    from harness.core.entries import Entry
    from harness.submissions.entry_check import CheckReport


@user_call()
def new_entry(name: str, task: str, kind: str, home: PathLike | None) -> tuple[Path, Path]:
    """Writes a working entry and a matrix that runs it, and returns their paths."""
    return scaffold.new_entry(name, task, kind, entries_home(home))


@user_call()
def check_entry(name_or_folder: str, home: PathLike | None) -> "tuple[str, CheckReport]":
    """Tries an entry on synthetic data. Returns its name, and what was found."""
    from harness.submissions import entry_check

    entry = _find_entry(name_or_folder, home)
    return entry.name, entry_check.check_entry(entry)


@user_call()
def fetch_entry_weights(name_or_folder: str | None, matrix: str | None, home: PathLike | None) -> list[Path]:
    """Downloads declared weights that the cache lacks, without running any entry's code.

    Args:
        name_or_folder: The entry whose weights are wanted.
        matrix: Instead, a matrix, for the weights of all its entries.
        home: The folder that holds entries/.

    Returns:
        The files in the cache, each checked against its declared SHA-256.

    Examples:
        >>> fetch_entry_weights("area", None, None)
        []
    """
    from harness.data.weights import cached_weights, fetch_weights
    from harness.experiments.expand import expand, find_matrix, read_matrix

    if name_or_folder and not matrix:
        entries = [_find_entry(name_or_folder, home)]
    elif matrix and not name_or_folder:
        path = find_matrix(matrix)
        entries = [resolved.entry for resolved in expand(read_matrix(path), path)]
    else:
        raise InputError("Give either an entry or --matrix.")
    for entry in entries:
        fetch_weights(entry.name, entry.card)
    return sorted({file for entry in entries for file in cached_weights(entry.card).values()})


def _find_entry(name_or_folder: str, home: PathLike | None) -> "Entry":
    from harness.experiments.expand import Entries

    folder = as_path(name_or_folder).absolute()
    return Entries(entries_home(home)).get(str(folder) if (folder / "entry.yaml").is_file() else name_or_folder)
