"""Finds the calls in a Python file that ask a library for pretrained weights by name, without running it."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from harness.core.imports import parse

_KEYWORD = re.compile(r"pretrained=True|\w*weights=((?i:'imagenet\w*')|'DEFAULT'|[\w.]+_Weights\.\w+)")
_LOADER = re.compile(r"\b(from_pretrained|from_preset|hf_hub_download|load_state_dict_from_url|hub\.load)$")


def pretrained_calls(path: Path) -> Iterator[str]:
    """Each is quoted in brief, such as `weights='imagenet'`."""
    tree = parse(path)
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Call):
            yield from filter(_KEYWORD.fullmatch, map(ast.unparse, node.keywords))
            if loader := _LOADER.search(ast.unparse(node.func)):
                names = [given.value for given in node.args[:1] if isinstance(given, ast.Constant)]
                yield from (f"{loader[0]}({name!r:.80})" for name in names)
