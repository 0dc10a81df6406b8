"""The published networks' steps compile for an H100, with no more traffic than docs/performance.md states."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT, COMPILER = Path(__file__).parents[4], Path(sys.prefix, "h100")
# One network of each task, in the form with the least traffic. `make h100-counts` has all four.
CASES = [("RNC2", 128, "rewritten"), ("Ribeiro", 16, "direct")]


@pytest.mark.slow
@pytest.mark.skipif(not COMPILER.exists(), reason="`make test-slow` installs XLA's GPU compiler")
def test_no_network_moves_more_bytes_than_plain_keras_or_than_it_did():
    cases = [f"{network.lower()}:{size}:{form}" for network, size, form in CASES]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*sys.path, str(COMPILER)])}
    output = subprocess.check_output([sys.executable, ROOT / "tests/perf/h100.py", *cases, "--json"], env=environment)
    page = (ROOT / "docs/performance.md").read_text().partition("## Counts for an H100")[2]
    for (network, size, form), found in zip(CASES, json.loads(output), strict=True):
        cells = re.search(rf"^\| {network} \| {size} \|(.*)\|$", page, re.MULTILINE)[1].split("|")
        stated = dict(zip(("plain", "direct", "rewritten"), map(float, cells[3:]), strict=True))
        assert found["MB a sample"] <= stated["plain"] / (3 if form == "rewritten" else 1), found
        # Another release of the compiler fuses a little differently.
        if f"JAX {version('jax')}" in page:
            assert found["MB a sample"] == pytest.approx(stated[form], rel=0.02), found
