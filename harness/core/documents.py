"""Reads the YAML files that users write, and reports mistakes by file and key.

A file is loaded within limits, so that none can hang a command or fill the memory.
"""

import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from harness.core.errors import InputError, some, unknown

T = TypeVar("T")
ONE_AS_LIST = BeforeValidator(lambda given: given if isinstance(given, list) else [given])
OneOrMore = Annotated[list[T], Field(min_length=1), ONE_AS_LIST]
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]*$"
LONGEST_NAME = 60
Name = Annotated[str, Field(pattern=NAME_PATTERN, max_length=LONGEST_NAME)]
_MOST_BYTES = 2**20
_MOST_LEVELS = 20
_LONGEST_NUMBER = 100
_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"lists and mappings are nested more than {_MOST_LEVELS} deep, or contain themselves. Flatten them."
_HINTS = {
    "duplicate key": "Keep one of the two.",
    "'`'": "Remove the ``` lines around the text.",
    "undefined alias": "Put quotes around text that starts with *.",
    "single document": "Remove the second --- line.",
    "escape": "Put text with backslashes in single quotes.",
    "for the tag": "Put quotes around text that starts with !.",
}
_USUAL_HINT = (
    "Check this line and the one above for tabs, no-break spaces and wrong indentation, "
    "and put quotes around text that has a colon."
)


class Document(BaseModel):
    """A mapping in a user's file. Unknown keys are refused, and a key left empty counts as absent."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
        return {key: value for key, value in given.items() if value is not None}


D = TypeVar("D", bound=Document)


def read_document(path: Path, schema: type[D]) -> D:
    try:
        return schema.model_validate(_load_yaml(path))
    except ValidationError as error:
        problems = [f"{path}: {_place(problem['loc'])}{_explain(problem)}" for problem in error.errors()]
        raise InputError(some(problems, most=20, separator="\n")) from error


def _place(location: Sequence[str | int]) -> str:
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return f"{text.removeprefix('.')}: " if text else ""


def _explain(problem: Any) -> str:
    given = reprlib.repr(problem["input"])
    match problem["type"]:
        case "value_error":
            return str(problem["ctx"]["error"])
        case "missing":
            return "this key is required."
        case "model_type" | "dict_type":
            return "expected `key: value` lines."
        case "too_short":
            return "the list is empty."
        case "string_pattern_mismatch":
            return f"use letters, digits, '-', '_' and '.' only, not {given}."
        case "string_type" if isinstance(problem["input"], int | float):
            return f"expected text, not {given}. Put quotes around it."
        case "bool_type":
            return f"expected true or false, not {given}."
        case "int_type":
            return f"expected a whole number in plain digits, without quotes, not {given}."
        case _:
            return f"{problem['msg'][0].lower()}{problem['msg'][1:]}, not {given}."


class _Constructor(SafeConstructor):
    def construct_document(self, node: Node) -> Any:
        _check_limits(node)
        return super().construct_document(node)

    def construct_object(self, node: Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError) as error:
            problem = f"{reprlib.repr(node.value)} is no {str(node.tag).removeprefix(_TAG)}"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark) from error


# No key takes a date, so what looks like one is text. So is a lone = or <<.
for _kind in ("timestamp", "value", "merge"):
    _Constructor.add_constructor(_TAG + _kind, SafeConstructor.construct_yaml_str)


def _load_yaml(path: Path) -> Any:
    """By YAML 1.2, which reads 1e-3 as a number and `no` as text, and refuses a repeated key."""
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    if len(content) > _MOST_BYTES:
        raise InputError(f"{path} exceeds the limit of 1 MB for a YAML file. Check that it is the file you meant.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.max_depth = _Constructor, _MOST_LEVELS
    try:
        return yaml.load(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except MaxDepthExceededError as error:
        raise InputError(f"{path}: {_TOO_DEEP}") from error
    except MarkedYAMLError as error:
        problem = f"{error.context}, {error.problem}" if "but found another" in error.problem else error.problem
        hint = next((hint for words, hint in _HINTS.items() if words in problem), _USUAL_HINT)
        line = error.problem_mark.line + 1
        raise InputError(f"{path}, line {line}: not valid YAML: {problem[:150]}. {hint}") from error
    except ReaderError as error:
        raise InputError(f"{path}: not readable as YAML text. Save it as UTF-8, as plain text.") from error
    except (YAMLError, ValueError, LookupError, TypeError, OverflowError, AssertionError) as error:
        raise InputError(f"{path}: not valid YAML. Use only plain keys, numbers, words and lists.") from error


def _check_limits(root: Node) -> None:
    """An alias counts as all that it stands for, since nine short lines of them can stand for a billion values."""
    size, pending = 0, [(root, 0)]
    while pending:
        node, level = pending.pop()
        if level > _MOST_LEVELS:
            raise InputError(_TOO_DEEP)
        size += len(node.value)
        if size > _MOST_BYTES:
            raise InputError("its aliases (*name) expand to more than the limit of 1 MB. Use fewer of them.")
        if isinstance(node, MappingNode):
            pending += [(child, level + 1) for pair in node.value for child in pair]
        elif not isinstance(node, ScalarNode):
            pending += [(child, level + 1) for child in node.value]
        elif len(node.value) > _LONGEST_NUMBER and node.tag == f"{_TAG}int":
            raise InputError(f"line {node.start_mark.line + 1} has a number of over {_LONGEST_NUMBER} digits.")
