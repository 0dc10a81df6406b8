import pytest
from tabulate import tabulate

from harness.tasks import all_tasks
from harness.tasks.preparation import prepare

_figures = []


def pytest_addoption(parser):
    parser.addoption(
        "--tiny", action="store_true", help="run one shrunken case of each benchmark, to see that it works"
    )
    parser.addoption("--short", action="store_true", help="time only each network's training steps")
    parser.addoption(
        "--stop-at",
        type=float,
        metavar="N",
        help="stop a plain search once it has taken N times as long as the fast one",
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("short"):
        items[:] = [item for item in items if item.name.startswith(("test_steps", "test_matrix_product"))]
    if config.getoption("tiny"):
        first = {}
        for item in items:
            first.setdefault(item.function, item)
        items[:] = first.values()


@pytest.fixture(scope="session")
def tiny(request):
    return request.config.getoption("tiny")


@pytest.fixture(scope="session")
def data(real, cache):
    """The folder of the real data, with both tasks prepared."""
    for task in all_tasks():
        prepare(task, real(task.folder))
    return real("")


@pytest.fixture
def note():
    """Takes a line of figures that are not wall times, to be printed after pytest-benchmark's tables."""
    return lambda **figures: _figures.append(figures)


def pytest_terminal_summary(terminalreporter):
    if _figures:
        terminalreporter.write_line(tabulate(_figures, "keys", "github", floatfmt=".2f"))
