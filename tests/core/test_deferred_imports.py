import sys
from importlib import import_module

import pytest

from harness.core.deferred_imports import deferred


@pytest.mark.parametrize("used_at_once", [False, True])
def test_a_module_is_imported_when_it_is_first_used(tmp_path, monkeypatch, used_at_once):
    name = f"seldom_{used_at_once}"
    (tmp_path / name).mkdir()
    (tmp_path / name / "plots.py").write_text("ANSWER = 42")
    (tmp_path / f"uses_{name}.py").write_text(f"import {name}.plots as a\nfrom {name} import plots as b\nimport json")
    monkeypatch.syspath_prepend(tmp_path)
    with deferred([name, f"{name}.plots", "json"]):
        library = import_module(f"uses_{name}")
        assert not used_at_once or library.a.ANSWER == 42
    assert (name in sys.modules) == used_at_once
    assert library.a.ANSWER == library.b.ANSWER == sys.modules[f"{name}.plots"].ANSWER == 42
    assert library.json is sys.modules["json"]
