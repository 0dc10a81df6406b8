from itertools import count

import pytest

from harness.bundle import write_result
from harness.report import publish
from harness.report.pages.figures import FigureSpec
from harness.scoring.results import current_sources


@pytest.fixture(scope="session")
def built_in_sources():
    return current_sources()


@pytest.fixture
def add(tmp_path, monkeypatch, built_in_sources):
    """Publishes each result from a bundle of its own, as if from another machine."""
    monkeypatch.setattr(FigureSpec, "svg", lambda figure: "<svg/>")
    monkeypatch.setattr("harness.report.current_sources", lambda home: built_in_sources)
    machines = count()

    def publish_all(*results, to="board"):
        bundles = [tmp_path / f"machine-{next(machines)}" for _ in results]
        for bundle, result in zip(bundles, results, strict=True):
            write_result(bundle, result)
        return publish(bundles, tmp_path / to)

    return publish_all
