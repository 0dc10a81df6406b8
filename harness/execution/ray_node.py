"""What runs on a Ray node: one device's workers, and copies of the entries, weights and data that they need."""

import os
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from queue import Queue
from typing import Any

from harness.core.declarations import WeightsFile
from harness.core.files import BENCHMARKS, PACKAGE, cache_folder, digest, write_atomically
from harness.data.prepared import Prepared, draft_folder
from harness.data.weights import WEIGHTS, fault_of, path_of
from harness.execution.workers import Call, Workers, last_output
from harness.training.engines import compilation_cache


class Node:
    """A Ray actor. The driver numbers its workers, and `ask`s each of them for the events of its call."""

    def __init__(self, visibility: dict[str, str], time_limit: float | None) -> None:
        self._settings = visibility, time_limit
        self._workers: dict[int, tuple[Workers, Queue[tuple[str, Any]]]] = {}
        self._receiving, self._draft = ExitStack(), Path()

    @staticmethod
    def code() -> str:
        """A hash of the harness and of Keras' version. Scores equal a local run's only where the same code trains."""
        paths = [path for path in sorted(PACKAGE.rglob("*.py")) if not path.is_relative_to(BENCHMARKS)]
        return digest([path.read_text("utf-8") for path in paths], version("keras"))

    def put_entry(self, source: str, files: dict[str, bytes]) -> Path:
        folder = cache_folder() / "entries" / source
        for name, content in files.items():
            # Another device's workers may be hashing the folder, and a draft in it is hidden from them.
            write_atomically(folder / name, content)
        return folder

    def has(self, prepared: Prepared) -> bool:
        return prepared.exists

    def wants(self, prepared: Prepared) -> bool:
        """If so, `put_data` and `seal_data` must follow."""
        self._draft = self._receiving.enter_context(draft_folder(prepared.folder.parent))
        if has_copy := prepared.exists:
            self._receiving.close()
        return not has_copy

    def put_data(self, name: str, piece: bytes) -> None:
        with (self._draft / name).open("ab") as file:
            file.write(piece)
            file.flush()
            os.fsync(file.fileno())

    def seal_data(self, prepared: Prepared) -> None:
        with self._receiving:
            prepared.install(self._draft)

    def wants_weights(self, weights: WeightsFile) -> bool:
        """If so, `put_data` and `seal_weights` must follow."""
        self._draft = self._receiving.enter_context(draft_folder(cache_folder() / WEIGHTS))
        if has_copy := not fault_of(path_of(weights), weights):
            self._receiving.close()
        return not has_copy

    def seal_weights(self, weights: WeightsFile) -> None:
        with self._receiving:
            path_of(weights).parent.mkdir(exist_ok=True)
            (self._draft / weights.name).replace(path_of(weights))

    def begin(self, number: int, call: Call, reports: bool) -> None:
        workers, messages = self._workers.setdefault(number, (Workers(*self._settings), Queue(1)))
        local_paths = {name: value for name, value in compilation_cache().items() if name in call.environment}
        call = replace(call, environment=call.environment | local_paths)
        on_event = (lambda event: messages.put(("event", event))) if reports else None

        def run() -> None:
            with tempfile.NamedTemporaryFile() as log:
                try:
                    outcome, answer = "returned", workers.run(replace(call, log=Path(log.name)), on_event)
                except Exception as error:
                    outcome, answer = "raised", error
                messages.put((outcome, (answer, last_output(Path(log.name)))))

        threading.Thread(target=run, daemon=True).start()

    def ask(self, number: int) -> tuple[str, Any]:
        return self._workers[number][1].get()

    def abandon(self, number: int) -> None:
        """Ends a call whose events nobody will ask for, so that they do not reach the next call."""
        workers, messages = self._workers.pop(number)
        threading.Thread(target=workers.close, daemon=True).start()
        while messages.get()[0] == "event":
            pass

    def stop(self, number: int) -> None:
        if number in self._workers:
            self._workers[number][0].stop()
