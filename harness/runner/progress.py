"""Progress with time left: bars on a terminal, plain log lines anywhere else."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from harness.runner.plan import StudyPlan
from harness.units import duration

_SECONDS_BETWEEN_LINES = 60

log = logging.getLogger(__name__)


class Tracker:
    """Weighs trials by the plan's estimates, and corrects those by the pace so far."""

    def __init__(self, plans: Sequence[StudyPlan]) -> None:
        self.to_train = sum(plan.trials - plan.stored for plan in plans)
        self.total = sum(plan.seconds for plan in plans)
        self.count, self.done = 0, 0.0
        self.started = self.logged_at = time.monotonic()
        console = Console(stderr=True)
        self.bars = Progress(
            BarColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not console.is_terminal,
        )
        self.run_bar, self.trial_bar = self.bars.add_task("", total=1), self.bars.add_task("", total=1)

    @contextmanager
    def trial(self, label: str, plan: StudyPlan) -> Iterator[Callable[[float], None]]:
        """Yields the function that takes the share of this trial that is done."""
        weight = plan.seconds / max(plan.trials - plan.stored, 1)
        self.count += 1

        def advance(share: float) -> None:
            done = self.done + share * weight
            status = f"{self.position}, about {self._time_left(done)} left"
            self.bars.update(self.run_bar, completed=done / (self.total or 1), description=status)
            self.bars.update(self.trial_bar, completed=share, description=label)
            if self.bars.disable and time.monotonic() - self.logged_at > _SECONDS_BETWEEN_LINES:
                self.say(f"{label}: {share:.0%}", done)

        advance(0)
        yield advance
        self.done += weight

    @property
    def position(self) -> str:
        return f"trial {self.count}/{max(self.to_train, self.count)}"

    def say(self, text: str, done: float | None = None) -> None:
        self.logged_at = time.monotonic()
        log.info("[%s, about %s left] %s", self.position, self._time_left(done or self.done), text)

    def _time_left(self, done: float) -> str:
        # The first seconds say little about the pace, so the estimate counts as half a minute's evidence.
        pace = (time.monotonic() - self.started + 30) / (done + 30)
        return duration(max(self.total - done, 0) * pace)
