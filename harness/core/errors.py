"""Errors that users can fix, and the words to help them."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

# A folder's name may have spaces, but not at its ends.
_FOLDERS = r"(?<![\w.])/(?:(?! )[^/'\"]{1,255}(?<! )/)+"


class InputError(Exception):
    """Bad input. The message says what is wrong and how to fix it; commands exit with 2.

    Examples:
        >>> harness.load("lungs")
        Traceback (most recent call last):
        harness.core.errors.InputError: unknown track 'lungs'. Did you mean 'lung'? Valid: ...
    """

    def __init__(self, message: str) -> None:
        # A URI can be typed in place of any argument, and most messages quote what was typed.
        super().__init__(without_secrets(message))


class BrokenRuleError(Exception):
    """An entry does what no entry may. Its trial fails with this message, and no other engine tries it."""


class CallFailedError(Exception):
    """A call to a worker raised, or its process died. The message is one line; the call's log has the rest."""


def without_secrets(text: str) -> str:
    """Hides the credentials of any URI in it, even one that has lost its scheme or a slash."""
    text = re.sub(r"(\w:/{0,2})\S{0,2000}@", r"\1***@", text)
    return re.sub(r"(?i)([?&,=]\w*(?:password|token|secret)[=:])[^\s&]+", r"\1***", text)


def unknown(kind: str, name: object, valid: Iterable[object]) -> str:
    """A sentence on a name that is not among `valid`, offering the nearest one."""
    names = [str(option) for option in valid]
    if not names:
        return f"unknown {kind} '{name}': there is none to choose from."
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"unknown {kind} '{name}'.{hint} Valid: {some(names, most=15)}."


def some(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    shown = separator.join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown}{separator}and {len(items) - most:,} more"


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def explaining_full_disk(advice: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        place = f" at {error.filename}" if error.filename else ""
        raise InputError(f"The disk is full{place}. {advice}") from error


def summary(error: BaseException) -> str:
    """One line that can be published: the folders in it are left out."""
    text = re.sub(r"\x1b\[\d*m", "", " ".join(str(error).split()))
    if isinstance(error, ModuleNotFoundError) and error.name in ("torch", "safetensors"):
        text += ". Install the extra for PyTorch: pip install 'clinical-harness[torch]'"
    return f"{type(error).__name__}: " + re.sub(_FOLDERS, "", text)[:300]
