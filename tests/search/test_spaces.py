"""A search tries exactly the space that its entry declares."""

import json
import random
import textwrap
from contextlib import contextmanager
from fractions import Fraction
from types import SimpleNamespace

import keras_tuner
import pytest

from harness.core.errors import InputError
from harness.core.files import cache_put, digest
from harness.experiments import study as studies
from harness.search.compat import describe, position_of, value_at
from harness.search.space import Dimension, DynamicSpace
from harness.training.entries.entry_code import HyperParameters

SHARED_NAME = """
kind = hp.Choice("kind", ["forest", "neighbours"])
with hp.conditional_scope("kind", [kind]):
    hp.Int("size", 10, 12) if kind == "forest" else hp.Int("size", 1, 3)
"""
LOOP = """
depth, dropout = hp.Int("depth", 1, 2), hp.Boolean("dropout")
for i in range(depth):
    if dropout:
        hp.Choice(f"rate{i}", [0.2, 0.5])
"""
SOLVERS = """
penalty = hp.Choice("penalty", ["l1", "l2"])
hp.Choice("solver", ["saga", "liblinear"] if penalty == "l1" else ["saga", "lbfgs"])
"""
MIDDLE = """
if hp.Int("a", 1, 40) == 17:
    hp.Choice("b", [1, 2])
"""


class Unanswered(Exception):
    pass


class BruteForce:
    """An `hp` that shares no code with the harness or Keras Tuner, and counts in exact fractions."""

    def __init__(self, point):
        self.point, self.active = point, True

    def Choice(self, name, values):
        if self.active and name not in self.point:
            raise Unanswered(name, values)
        return self.point[name] if self.active else None

    def Boolean(self, name):
        return self.Choice(name, [True, False])

    def Int(self, name, low, high, step=1, sampling="linear"):
        steps = [low * step**power for power in range(20)] if sampling == "log" else range(low, high + 1, step)
        return self.Choice(name, [value for value in steps if value <= high])

    def Float(self, name, low, high, step, sampling="linear"):
        low, high, step = (Fraction(str(number)) for number in (low, high, step))
        steps = [low * step**index if sampling == "log" else low + index * step for index in range(200)]
        return self.Choice(name, [float(value) for value in steps if value <= high])

    @contextmanager
    def conditional_scope(self, parent, values):
        before, self.active = self.active, self.active and self.point.get(parent) in values
        yield
        self.active = before


def brute_force(code, point=None):
    try:
        exec(code, {"hp": BruteForce(point or {})})
    except Unanswered as asked:
        name, values = asked.args
        return [found for value in values for found in brute_force(code, (point or {}) | {name: value})]
    return [point or {}]


def texts(points):
    """JSON tells 8 from 8.0, and 1 from true."""
    return sorted(json.dumps(point, sort_keys=True) for point in points)


def generated(seed):
    rng = random.Random(seed)
    declarations = [
        "hp.Boolean({})",
        "hp.Choice({}, ['x', 'y'])",
        "hp.Int({}, 8, 32, step=2, sampling='log')",
        "hp.Float({}, 0.1, 0.3, step=0.1)",
    ]
    dependent = ["hp.Int({}, 1, a)", "hp.Choice({}, ['x', 'y', 'z'][a - 1:])", "hp.Float({}, 0, a / 10, step=0.1)"]
    lines = ["a, b = hp.Int('a', 1, 3), hp.Boolean('b')"]
    for name in ("'c'", "'d'"):
        first, second = rng.sample(declarations, 2)
        anywhere = rng.choice(declarations + dependent).format(name)
        lines += rng.choice(
            [
                [anywhere],
                [f"if a == {rng.randint(1, 3)} and {rng.choice(['b', 'not b'])}:", f"    {anywhere}"],
                ["for i in range(a - 1):", "    if b:", "        " + first.format(f"{name} + str(i)")],
                ["with hp.conditional_scope('a', [2]):", f"    {first.format(name)}"],
                [
                    "with hp.conditional_scope('a', [1]):",
                    f"    {first.format(name)}",
                    "with hp.conditional_scope('a', [3]):",
                    f"    {second.format(name)}",
                ],
                ["if b:", f"    {first.format(name)}", "else:", f"    {anywhere}"],
            ]
        )
    return "\n".join(lines)


@pytest.fixture
def tried(monkeypatch):
    """Runs a study's first search with made-up scores, and gives every (point, split) that it asked for."""
    monkeypatch.setattr(studies, "score_trial", lambda trial, *_, only: {"auc": int(trial.spec.key[:4], 16) / 2**16})
    monkeypatch.setattr(studies, "best_trial", lambda trials, _: trials[0])

    def run_searches(study, suggest, search_folds=1):
        asked = []

        def evaluate(wanted, rung=None):
            asked.extend(wanted)
            return [SimpleNamespace(spec=study.spec(point, split)) for point, split in wanted]

        for search_fold in study.searches[:search_folds]:
            study.run_search(search_fold, evaluate, suggest)
        return [point for point, _ in asked]

    return run_searches


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 30))])
def test_searches_of_generated_spaces_agree_with_brute_force(study_of, tried, seed):
    code = generated(seed)
    expected = texts(brute_force(code))
    assert texts(tried(*study_of(code))) == expected
    assert texts(tried(*study_of(code, f"{{method: bayesian, trials: {len(expected)}}}"))) == expected
    assert texts(tried(*study_of(code, "none")))[0] in expected
    for method, trials in [("random", len(expected) - 1), ("tpe", 6)]:
        points = texts(tried(*study_of(code, f"{{method: {method}, trials: {trials}}}")))
        assert len(points) == len(set(points) & set(expected)) == trials


@pytest.mark.parametrize("code", [SHARED_NAME, LOOP, SOLVERS, MIDDLE])
def test_grids_and_bayesian_searches_hold_distinct_complete_points(study_of, tried, code):
    expected = texts(brute_force(code))
    assert texts(tried(*study_of(code))) == expected
    points = texts(tried(*study_of(code, "{method: bayesian, trials: 3, initial: 1, batch: 2}")))
    assert len(points) == len(set(points) & set(expected)) == 3


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_a_name_in_the_middle_of_a_continuous_range_is_searched(study_of, tried, method):
    code = "x = hp.Float('x', 0, 1)\nif 0.3 < x < 0.7:\n    hp.Float('y', x, 2 * x)"
    points = tried(*study_of(code, f"{{method: {method}, trials: 20}}"))
    assert {len(point) for point in points} == {1, 2}
    for point in points:
        assert point["x"] <= point["y"] <= 2 * point["x"] if 0.3 < point["x"] < 0.7 else "y" not in point


def test_points_that_chance_seldom_reaches_fill_the_budget(study_of, tried):
    code = "for i in range(24):\n    if hp.Boolean(f'stop{i}'):\n        break"
    assert len(set(texts(tried(*study_of(code, "{method: random, trials: 24}"))))) == 24


@pytest.mark.parametrize(
    "arguments",
    [(0, 0.5, 0.1), (0.1, 0.7, 0.2), (-0.3, 0.3, 0.1), (0.05, 0.95, 0.05), (0, 1, 0.3), (1e-5, 0.1, 10, "log")],
)
def test_stepped_ranges_hold_the_numbers_that_were_meant(arguments):
    hp = keras_tuner.HyperParameters()
    hp.Float("x", *arguments)
    dimension = Dimension(**describe(hp.space[0]))
    assert texts({"x": value} for value in dimension.values) == texts(brute_force(f"hp.Float('x', *{arguments})"))
    assert [value_at(dimension, position_of(dimension, value)) for value in dimension.values] == dimension.values


def test_ranges_keep_their_digits_and_their_ends():
    hp = keras_tuner.HyperParameters()
    hp.Float("third", 0, 1, step=1 / 3), hp.Int("units", 1, 100, sampling="log"), hp.Choice("c", [0.5, 1.0], default=1)
    third, units, c = (Dimension(**describe(declared)) for declared in hp.space)
    assert third.values == [0, 1 / 3, 2 / 3, 1]
    assert (value_at(units, 0), value_at(units, 1), value_at(c, 0)) == (1, 100, 0.5)
    assert HyperParameters({"bias": 1}).Choice("bias", [False, True]) is True


@pytest.mark.parametrize(
    ("code", "given", "same_as"),
    [
        (LOOP, "{rate1: [0.1, 0.9]}", LOOP.replace("[0.2, 0.5]", "[0.1, 0.9] if i else [0.2, 0.5]")),
        (SHARED_NAME, "{size: 7}", "hp.Choice('kind', ['forest', 'neighbours']), hp.Choice('size', [7])"),
        (MIDDLE, "{b: 5}", MIDDLE.replace("[1, 2]", "[5]")),
        (SOLVERS, "{solver: [liblinear, lbfgs]}", SOLVERS.replace('"saga", ', "")),
    ],
)
def test_a_matrix_overrides_names_under_conditions(study_of, tried, code, given, same_as):
    expected = texts(brute_force(same_as))
    assert texts(tried(*study_of(code, "grid", given))) == expected
    points = texts(tried(*study_of(code, f"{{method: random, trials: {len(expected) - 1}}}", given)))
    assert len(set(points) & set(expected)) == len(expected) - 1


@pytest.mark.parametrize(
    ("code", "search", "given", "words"),
    [
        (LOOP, "grid", "{rate2: 0.1}", "unknown hyperparameter 'rate2'"),
        (LOOP, "none", "{dropout: true, rate0: high}", "rate0: expected a number"),
        (SOLVERS, "grid", "{solver: [saga, lbfsg]}", "unknown value 'lbfsg'"),
        (SOLVERS, "grid", "{solver: lbfgs}", "That is where penalty is l1"),
        (MIDDLE.replace('Choice("b", [1, 2])', 'Float("b", 0, 1)'), "grid", "{}", "needs a list of values for b"),
    ],
)
def test_mistakes_in_the_matrix_are_told_before_training(study_of, code, search, given, words):
    with pytest.raises(InputError, match=words):
        study_of(code, search, given)


@pytest.mark.parametrize("track", ["lung-thesis", "lung"])
@pytest.mark.parametrize("trials", [1, 2, 9])
@pytest.mark.parametrize("code", ["", "hp.Int('a', 1, 3)", LOOP])
def test_the_plan_counts_what_a_run_asks_for(study_of, tried, track, trials, code):
    study, suggest = study_of(code, f"{{method: random, trials: {trials}}}", track=track)
    assert len(study.workload()) == len(tried(study, suggest, search_folds=None))


@pytest.mark.parametrize(
    ("last", "size", "search", "most_builds"),
    [
        ("", 4, "grid", 20),
        ("if values[0] == 1: hp.Boolean('q')", 4, "{method: tpe, trials: 30}", 50),
        ("if values[0] == 1: hp.Boolean('q')", 8, "grid", 200),
    ],
)
def test_planning_builds_few_models(study_of, capsys, last, size, search, most_builds):
    code = f"print('built')\nvalues = [hp.Int(f'p{{i}}', 1, {size}) for i in range(6)]\n{last}"
    if size**6 > 10_000:
        with pytest.raises(InputError, match="limit of 10,000 trials"):
            study_of(code, search)
    else:
        assert study_of(code, search)[0].budget == (size**6 if search == "grid" else 30)
    assert 0 < capsys.readouterr().out.count("built") <= most_builds


@pytest.mark.parametrize(
    "code",
    [
        "if rare: hp.Boolean('x')",
        "rare and hp.Boolean('x')",
        "hp.Int('x', 1, 2 + rare)",
        "if rare: return DummyClassifier()\nhp.Boolean('x')",
        "for i in range(2):\n    hp.Boolean(f'x{i}')\n    if rare: break",
        "[hp.Boolean(f'x{i}') for i in range(2) if not rare]",
        "sizes = [1]\nif rare: sizes.append(2)\nhp.Choice('x', sizes)",
        "sizes = [1]\nalias = sizes\nif rare: alias.append(2)\nhp.Choice('x', sizes)",
        "sizes = [1]\ndef grow(items): items.append(2)\nif rare: grow(sizes)\nhp.Choice('x', sizes)",
        "top = 1\nif rare: top = 2\nhp.Int('x', 1, top)",
        "def declare(): hp.Boolean('x')\nif rare: declare()",
        "other = hp\nif rare: other.Boolean('x')",
        "if hp['a'] + hp.get('b') == 4: hp.Boolean('x')",
        "try:\n    1 / (1 - rare)\n    hp.Boolean('x')\nexcept ZeroDivisionError: pass",
        "import contextlib\nwith contextlib.suppress(ZeroDivisionError):\n    1 / (1 - rare)\n    hp.Boolean('x')",
    ],
)
def test_no_dependence_on_a_combination_of_values_is_taken_for_static(study_of, code):
    study, _ = study_of("rare = hp.Int('a', 1, 2) + hp.Int('b', 1, 2) == 4\n" + code, "none")
    assert isinstance(study.profile.space, DynamicSpace)


def test_helpers_scopes_and_fixed_loops_are_static(study_of):
    code = """
        names = ["a", "b"]
        for name in names:
            helper(hp, name, hp.Boolean("wide"))
        with hp.conditional_scope("wide", [True]):
            hp.Int("extra", 1, len(task.classes) + 1)
        return DummyClassifier()
    """
    helper = "def helper(tuner, name, wide):\n    return tuner.Int(name, 1, 2) * (2 if wide else 1)\n"
    study, _ = study_of(textwrap.dedent(code), before=helper)
    assert not isinstance(study.profile.space, DynamicSpace)
    assert study.profile.space.names == ["wide", "a", "b", "extra"]


@pytest.mark.parametrize(
    ("stored", "is_kept"),
    [
        ([{"kind": "forest", "size": 11}, {"kind": "neighbours", "size": 2}], True),
        ([{"kind": "forest"}, {"kind": "neighbours", "size": 2}], False),
        ([{"kind": "forest", "size": 2}, {"kind": "neighbours", "size": 2}], False),
        ([{"kind": "neighbours", "size": 2}] * 2, False),
    ],
)
def test_suggestions_of_release_0_3_are_kept_if_they_are_sound(study_of, tmp_path, stored, is_kept):
    study, suggest = study_of(SHARED_NAME, "{method: random, trials: 2}")
    hp = keras_tuner.HyperParameters()
    hp.Choice("kind", ["forest", "neighbours"])
    hp.Int("size", 10, 12, parent_name="kind", parent_values=["forest"])
    hp.Int("size", 1, 3, parent_name="kind", parent_values=["neighbours"])
    declared = [(type(dimension).__name__, dimension.get_config()) for dimension in hp.space]
    cache_put(tmp_path / "run/trials/suggestions", digest("random", declared, 5, [], 2), stored)
    points = suggest("random", study.profile.space, 5, [], 2)
    assert (points == stored) == is_kept
    assert len(set(texts(points)) & set(texts(brute_force(SHARED_NAME)))) == 2
