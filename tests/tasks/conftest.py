import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/breast-cytology"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder into which pip has installed the example package."""
    folder = tmp_path_factory.mktemp("site")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check", "--no-cache-dir"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", folder, EXAMPLE], check=True
    )
    return folder


@pytest.fixture
def package(site, registry, monkeypatch):
    """As in a new process, with the example package installed. Gives the folder of its source."""
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.setattr(registry.registry, "_loaded", threading.Event())
    yield EXAMPLE
    sys.modules.pop("harness_cytology", None)
