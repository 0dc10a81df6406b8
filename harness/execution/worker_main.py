"""The inside of a worker process: it answers calls until its parent is gone."""

import faulthandler
import fcntl
import gc
import os
import pkgutil
import select
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from harness.core.deferred_imports import deferred
from harness.core.errors import BrokenRuleError, is_disk_full, summary
from harness.execution.compilation_cache import replace_damaged_programs

# Keras imports them for its plots and its audio files, which takes a fifth of a worker's start.
_SELDOM_USED = ("matplotlib", "matplotlib.patches", "matplotlib.pyplot", "scipy.signal")
_IMPORT_KERAS = ("harness.training.", "harness.search.")


class _Reporter:
    """Sends results at once, and progress a few times a second or by tenths. Keras may call it from several threads."""

    def __init__(self, pipe: Connection) -> None:
        self.pipe, self.lock, self.sent_at = pipe, threading.Lock(), 0.0
        self.share = 0.0

    def __call__(self, event: object) -> None:
        with self.lock:
            if isinstance(event, float):
                if time.monotonic() - self.sent_at <= 0.25 and abs(event - self.share) < 0.1:
                    return
                self.share = event
            self.sent_at = time.monotonic()
            self.pipe.send(("event", event))


def _serve(pipe: Connection) -> None:
    while True:
        function, arguments, log, reports, needs_gpu = pipe.recv()
        answer = _answer(function, (*arguments, _Reporter(pipe)) if reports else arguments, log, needs_gpu)
        with suppress(OSError):  # A finished trial matters more than the end of its log.
            sys.stdout.flush()
            sys.stderr.flush()
        pipe.send(answer)


def _answer(function: str, arguments: tuple[Any, ...], log: Path, needs_gpu: bool) -> tuple[str, Any]:
    try:
        with log.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        imported = _imported(function)
        if needs_gpu and not _imported("harness.training.gpu_probe:has_gpu")():
            return "no gpu", f"{os.environ['KERAS_BACKEND']} does not find it."
        return "returned", imported(*arguments)
    except (Exception, SystemExit) as error:
        # That is no fault of the entry's.
        if isinstance(error, OSError) and is_disk_full(error):
            return "disk full", OSError(error.errno, error.strerror, error.filename)
        with suppress(OSError):
            traceback.print_exc()
        return ("refused", str(error)) if isinstance(error, BrokenRuleError) else ("raised", summary(error))


def _imported(function: str) -> Any:
    """Libraries make many objects that live for good. Collecting among them would slow imports and every trial."""
    if function.partition(":")[0] in sys.modules:
        return pkgutil.resolve_name(function)
    gc.collect()  # Or an earlier call's garbage would be kept too.
    gc.disable()
    try:
        with deferred(_SELDOM_USED if function.startswith(_IMPORT_KERAS) else ()):
            return pkgutil.resolve_name(function)
    finally:
        gc.freeze()
        gc.enable()


def _die_with_parent() -> None:
    """Nothing is written to our stdin, and it closes however the parent ends. Then the kernel kills our group.

    A thread could not do that while an entry hangs in C code.
    """
    fcntl.fcntl(0, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([0], [], [], 0)[0]:
        sys.exit()


if __name__ == "__main__":
    _die_with_parent()
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, chain=True)
    # When memory runs out, the kernel is to take a worker, not the run.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    replace_damaged_programs()
    os.set_inheritable(int(sys.argv[1]), False)
    _serve(Connection(int(sys.argv[1])))
