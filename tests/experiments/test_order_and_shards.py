"""What `paper` trains first, and how it is dealt out. The shipped profiles suffice, so no worker starts."""

from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from harness.core.errors import InputError
from harness.experiments.cost import costs, trial_work
from harness.experiments.order import in_order
from harness.experiments.shards import deal
from harness.experiments.throughput import Throughput, TrialTime, remember_throughput
from harness.runner.context import RunConfig, RunContext


def studies_of(matrix, **options):
    with closing(RunContext(RunConfig(str(matrix), **options))) as context:
        return context.studies(may_read_data=False), context.engine


@pytest.fixture(scope="module")
def paper():
    return {study.experiment.id: study for study in studies_of("paper")[0]}


def test_the_named_best_models_and_winning_cells_come_first(paper):
    batches = in_order(list(paper.values()))
    assert [batch.study.experiment.id for batch in batches[:5]] == [
        *(f"lung-thesis/{row}/published" for row in ("rnc1/first-5", "rnc2/alternating-5", "rnc2/centred-6")),
        *("ecg-paper/ribeiro/grid", "ecg-paper/rajpurkar/grid"),
    ]
    assert [[tuple(point.values()) for point in batch.points] for batch in batches[3:5]] == [
        [(64, "rmsprop", 0.01)],
        [(128, "adam", 0.01)],
    ]
    rest = [(batch.study.experiment.entry, point["batch_size"]) for batch in batches[-10:] for point in batch.points]
    assert (len(rest), rest[0], rest[-1]) == (88, ("ribeiro", 256), ("rajpurkar", 16))


def test_further_seeds_other_work_and_shortened_work_follow_the_claims(write):
    matrix = """
        tracks: lung-thesis
        groups:
          - {name: short, entries: rnc1, published: true, limits: {folds: 1}}
          - {entries: area}
          - {entries: rnc1, published: true, seeds: [3, 4]}
          - {entries: rnc2, search: {method: tpe, trials: 30}}
        """
    order = [batch.study.experiment for batch in in_order(studies_of(write("m.yaml", matrix))[0])]
    assert [(experiment.id.partition("/")[2], experiment.seed) for experiment in order] == [
        *(("rnc1/published", 3), ("rnc2/tpe", 0), ("rnc1/published", 4), ("area", 0), ("rnc1/short", 0))
    ]


def test_a_points_arithmetic_follows_from_the_points_that_were_built(paper):
    searched, published = (paper[f"lung-thesis/rnc1/first-5/{name}"] for name in ("searched", "published"))
    point = published.known_points[0]
    assert searched.profile.size_at(point).flop == pytest.approx(published.profile.default_flop, rel=0.05)


def test_only_a_split_with_validation_data_stops_early(paper):
    study = paper["lung-thesis/rnc1/first-5/searched"]
    tireless = replace(study, profile=replace(study.profile, patience=None))
    [fold] = study.search_folds
    ratios = [
        trial_work(study, None, split).cost / trial_work(tireless, None, split).cost
        for split in (fold.search, fold.evaluation[0])
    ]
    assert ratios == pytest.approx([(4 * 10) ** 0.5 / 10, 1])


@pytest.mark.parametrize("shards", [2, 4, 8])
def test_shards_hold_every_trial_once_and_cost_the_same(paper, shards):
    by_stem = {study.experiment.stem: study for study in paper.values()}
    dealt = [
        [replace(by_stem[stem], share=points) for stem, points in share.items()]
        for share in deal(list(paper.values()), shards)
    ]

    def trials(studies):
        return Counter((s.experiment.id, str(point), split.name) for s in studies for point, split, _ in s.workload())

    assert sum(map(trials, dealt), Counter()) == trials(paper.values())
    loads = [sum(sum(costs(study)) for study in studies) for studies in dealt]
    assert max(loads) < 1.01 * min(loads)


def test_a_machines_measurements_and_engine_do_not_change_its_share(paper, empty_cache):
    def share(**options):
        studies, engine = studies_of("paper", shard="2/3", **options)
        return [(study.experiment.id, study.share) for study in studies], engine

    before, engine = share()
    slow = TrialTime(1, 1, 1)
    remember_throughput(paper["lung-thesis/rnc1/first-5/published"], engine, Throughput(slow, slow, device="slow"))
    assert share()[0] == share(engine="fit", device="cpu")[0] == before


def test_an_entry_that_does_not_build_here_is_not_dealt_around(paper):
    first, *others = paper.values()
    broken = replace(first, profile=replace(first.profile, error="No module named torch."))
    with pytest.raises(InputError, match=r"rnc1 cannot be built\. No module named torch.* --only"):
        deal([broken, *others], 2)


@pytest.mark.parametrize(
    ("shard", "problem"), [("0/2", "I from 1 to N"), ("2", "I from 1 to N"), ("1/46", "cannot fill 46 shards")]
)
def test_a_bad_shard_is_refused(command, shard, problem):
    assert problem in command("plan", "paper", "--only", "ribeiro", "--shard", shard, code=2)["error"]
