"""Stops an entry that reads weights which entry.yaml does not declare, or that connects to a server.

It watches Python's audit events, so it finds accidents whichever library is behind them. It is no sandbox.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, wraps
from importlib import import_module
from pathlib import Path
from typing import Any

from harness.core.declarations import DECLARE_WEIGHTS
from harness.core.entries import WEIGHT_SUFFIXES, unchanged_source
from harness.core.errors import BrokenRuleError
from harness.core.files import cache_folder
from harness.core.imports import is_local
from harness.data.prepared import OWN_CACHE
from harness.data.weights import WEIGHTS, cached_weights

# Installed packages keep tables of constants in these.
_GENERAL_SUFFIXES = {".bin", ".npy", ".npz", ".pickle", ".pkl"}
# A file's time can lag the clock by a tick of the kernel.
_TICK_SECONDS = 0.02


@dataclass(frozen=True)
class _Watch:
    allowed: set[Path]
    started: float

    def is_undeclared(self, given: Path) -> bool:
        """By the name as given, since a library's cache may link it to a file without a suffix."""
        if not (suffixes := WEIGHT_SUFFIXES.intersection(map(str.lower, given.suffixes))) or not given.is_file():
            return False
        path, home = given.resolve(), given.parent.parent.parent
        in_cache = (home == cache_folder() and given.parts[-3] != WEIGHTS) or home.name == OWN_CACHE
        is_prepared_data = given.suffix == ".npy" and in_cache
        is_own = path in self.allowed or path.stat().st_ctime > self.started - _TICK_SECONDS
        return not (is_own or is_prepared_data or (suffixes <= _GENERAL_SUFFIXES and not is_local(path)))


_watches: list[_Watch] = []


@contextmanager
def refusing_undeclared_weights(folder: Path, entry_source: str) -> Iterator[None]:
    """The entry may read its source, its declared weights, and the files that it writes within the block."""
    _listen()
    # Loading an entry whose source has changed fails by itself.
    source = unchanged_source(folder, entry_source)
    allowed = [*source.files.values(), *cached_weights(source.declarations).values()] if source else []
    _watches.append(watch := _Watch({path.resolve() for path in allowed}, time.time()))
    try:
        yield
    finally:
        _watches.remove(watch)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _watches:
        name, _, flags = arguments
        is_read = isinstance(name, str | bytes | os.PathLike) and not flags & (os.O_WRONLY | os.O_TRUNC)
        if is_read and _watches[-1].is_undeclared(path := Path(os.fsdecode(name))):
            raise BrokenRuleError(f"It reads undeclared weights or data, {path.name}. {DECLARE_WEIGHTS}")
    elif event in ("socket.getaddrinfo", "socket.connect") and _watches:
        # A name's look-up comes first, and may be all that an offline machine gets to. Local sockets have no port.
        address = arguments[:2] if event == "socket.getaddrinfo" else arguments[1]
        if isinstance(address, tuple) and address[1]:
            raise BrokenRuleError(f"It connects to {address[0]}, but training must stay offline. {DECLARE_WEIGHTS}")


@cache
def _listen() -> None:
    """An audit hook stays for the life of the process. h5py and safetensors open files in compiled code, unseen."""
    sys.addaudithook(_on_event)
    file_class = import_module("h5py").File
    file_class.__init__ = _audited(file_class.__init__, lambda _, name, mode="r", *__, **___: (name, mode))
    with suppress(ModuleNotFoundError):
        original = import_module("safetensors").safe_open
        safe_open = _audited(original, lambda filename, *_, **__: (filename, "r"))
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "safetensors" and vars(module).get("safe_open") is original:
                vars(module)["safe_open"] = safe_open


def _audited(function: Callable[..., Any], file_and_mode: Callable[..., tuple[Any, str]]) -> Callable[..., Any]:
    @wraps(function, updated=())
    def audited(*arguments: Any, **named: Any) -> Any:
        file, mode = file_and_mode(*arguments, **named)
        _on_event("open", (file, mode, os.O_TRUNC if mode == "w" else os.O_RDONLY))
        return function(*arguments, **named)

    return audited
