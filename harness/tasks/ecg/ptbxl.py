"""A copy of PTB-XL, wherever in a folder it was unzipped or mirrored to."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import pandas as pd

from harness.core.errors import InputError
from harness.core.files import visible_files
from harness.core.interface import Array
from harness.data.reading import Block, Problems, SampleReader, describe_contents
from harness.tasks.ecg import signals
from harness.tasks.ecg.records import read_with_wfdb
from harness.tasks.ecg.tables import DATABASE, STATEMENTS, matched_to_folds, read_tables

_RECORDS_PER_BLOCK = 128


def copies_in(source: Path) -> list[Path]:
    """The folders with PTB-XL's main table; by their names, the newest version first."""
    if (source / DATABASE).exists():
        return [source]
    return sorted((Path(path).parent for path in visible_files(source) if path.endswith(f"/{DATABASE}")), reverse=True)


class PtbxlReader(SampleReader):
    needs = "PTB-XL 1.0.3's two tables and its 100 Hz records, records100/ (0.5 GB)"

    def __init__(self, source: Path, catalogue: pd.DataFrame | None) -> None:
        super().__init__(source, Problems())
        if catalogue is not None:
            self._folder, self._records, self.catalogue = source, catalogue, catalogue
            return
        refusals = []
        for self._folder in copies_in(source):
            try:
                self._records = read_tables(self._folder)
                self.catalogue = matched_to_folds(self._records, self._folder)
                return
            except InputError as refusal:
                refusals.append(str(refusal))
        raise InputError(
            "\n".join(refusals)
            or f"{source} has no {STATEMENTS} and {DATABASE}. {describe_contents(source)}"
            f"The task needs {self.needs}. Add them with `harness data fetch ecg`."
        )

    def blocks(self) -> Iterator[Block]:
        files = self.catalogue["file"]
        self.problems.missing |= dict.fromkeys(
            (f"ecg_id {name}" for name in files.index[files.isna()]), f"not in {DATABASE}"
        )
        ids, stems = files.dropna().index.tolist(), files.dropna().tolist()
        for start in range(0, len(ids), _RECORDS_PER_BLOCK):
            names = ids[start : start + _RECORDS_PER_BLOCK]
            records = [self._locate(stem) for stem in stems[start : start + _RECORDS_PER_BLOCK]]
            millivolts, intact = signals.read_standard(records)
            for row in (~intact).nonzero()[0]:
                if (values := self._read_nonstandard(names[row], records[row])) is not None:
                    millivolts[row], intact[row] = values, True
            if intact.any():
                kept = [name for name, is_intact in zip(names, intact.tolist(), strict=True) if is_intact]
                yield Block(kept, {"signals": millivolts if intact.all() else millivolts[intact]})

    def excluded(self) -> Counter[str]:
        return Counter({"records: not in PTB-XL 1.0.3": len(self._records.index.difference(self.catalogue.index))})

    def _locate(self, stem: str) -> str:
        return self._moved.get(stem.rpartition("/")[2]) or f"{self._folder}/{stem}"

    @cached_property
    def _moved(self) -> dict[str, str]:
        """Records by name, where a mirror has nested or flattened their folders."""
        if (self._folder / "records100" / "00000").is_dir():
            return {}
        headers = (path.removesuffix(".hea") for path in visible_files(self._folder) if path.endswith("_lr.hea"))
        return {path.rpartition("/")[2]: path for path in headers}

    def _read_nonstandard(self, name: str, record: str) -> Array | None:
        if absent := [record + suffix for suffix in (".hea", ".dat") if not Path(record + suffix).exists()]:
            self.problems.missing[f"ecg_id {name}"] = f"no {absent[0]}"
            return None
        with self.problems.recording_damage(f"{record}.hea or .dat"):
            return read_with_wfdb(record)
        return None
