import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.search.halving import Rung, rungs


@pytest.mark.parametrize(
    ("points", "epochs", "expected"),
    [
        (27, 27, [(0, 3, 27), (3, 9, 9), (9, None, 3)]),
        (10, 10, [(0, 1, 10), (1, 3, 4), (3, None, 2)]),
        (81, 81, [(0, 3, 81), (3, 9, 27), (9, 27, 9), (27, None, 3)]),
        (3, 18, [(0, 2, 3), (2, None, 1)]),
        (9, 2, [(0, 1, 9), (1, None, 3)]),
        (9, 1, [(0, None, 9)]),
        (1, 30, [(0, None, 1)]),
    ],
)
def test_rungs(points, epochs, expected):
    assert rungs(points, epochs) == [(Rung(start, stop), count) for start, stop, count in expected]


@given(st.integers(18, 10_000), st.integers(9, 1000))
def test_a_search_trains_at_most_a_third_of_the_epochs_of_a_random_one(points, epochs):
    found = rungs(points, epochs)
    assert [rung.start for rung, _ in found] == [0, *(rung.stop for rung, _ in found[:-1])]
    assert sum(((rung.stop or epochs) - rung.start) * count for rung, count in found) <= points * epochs / 3
