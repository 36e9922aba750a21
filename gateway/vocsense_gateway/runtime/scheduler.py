"""The gateway's one scheduler. All its repeated work but ingest is a `Job` here.

Each job has a thread, so a slow one holds up no other. A job that raises is logged and tried again, and
until it succeeds its part is reported as failing. So is the part of a job that runs past its patience.

On simulated time, `step` runs the jobs that follow the data, in the caller's thread. The others keep their
threads, and are given the time of the last step, so that they never see a clock that is ahead of the data.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from vocsense_core.errors import VocsenseError
from vocsense_core.times import MINUTE_S
from vocsense_gateway.store.database import LeaseLost

_log = logging.getLogger(__name__)
_HUNG_S = 15 * MINUTE_S  # after this, only a restart would help


@dataclass(eq=False)
class Job:
    name: str
    part: str  # shown as `<part>_ok`
    run: Callable[[int], bool | None]  # is given the time in ms, and returns True to be run again at once
    interval_s: float
    share: float = 1.0  # the most of the time that it may take, so that a large fleet is looked at less often
    least_pause_s: float = 0.0  # even when it is woken
    patience_s: float = _HUNG_S
    stepped: bool = False
    wake: threading.Event = field(default_factory=threading.Event)  # set it to have the job run now
    lock: threading.Lock = field(default_factory=threading.Lock)  # `step` and its thread never overlap
    failures: int = 0
    problem: str = ""
    done: bool = False  # at least once
    began: float | None = None  # while it runs, on the monotonic clock

    def running_s(self) -> float:
        began = self.began
        return 0.0 if began is None else time.monotonic() - began

    @property
    def working(self) -> bool:
        return not self.problem and self.running_s() <= self.patience_s


class Scheduler:
    def __init__(self, clock_ms: Callable[[], int], *, simulated: bool) -> None:
        self.jobs: list[Job] = []
        self.stopping = threading.Event()
        self._clock_ms, self._simulated = clock_ms, simulated
        self._stepped_ms = 0
        self._threads: list[threading.Thread] = []

    def start(self, jobs: Sequence[Job]) -> None:
        self.jobs = list(jobs)
        if not self._simulated:
            self._start_threads(self.jobs)

    def step(self) -> None:
        """For simulated time. A job's exception is raised here too."""
        self._stepped_ms = now_ms = self._clock_ms()
        for job in self.jobs:
            while job.stepped and self._run(job, now_ms):
                pass
        if not self._threads:
            self._start_threads([job for job in self.jobs if not job.stepped])

    def stop(self) -> None:
        self.stopping.set()
        for job in self.jobs:
            job.wake.set()
        deadline = time.monotonic() + 10  # one that waits on a dead server is left: its work stays due
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def parts(self) -> dict[str, bool]:
        """Whether all the jobs of each part are working."""
        failing = {job.part for job in self.jobs if not job.working}
        return {job.part: job.part not in failing for job in self.jobs}

    @property
    def hung(self) -> bool:
        return any(job.running_s() > _HUNG_S for job in self.jobs)

    def _start_threads(self, jobs: Sequence[Job]) -> None:
        self._threads = [
            threading.Thread(target=self._repeat, args=[j], name=j.name, daemon=True) for j in jobs
        ]
        for thread in self._threads:
            thread.start()

    def _now_ms(self) -> int:
        return self._stepped_ms if self._simulated else self._clock_ms()

    def _run(self, job: Job, now_ms: int) -> bool:
        try:
            with job.lock:
                job.began = time.monotonic()
                again = job.run(now_ms)
        except Exception as error:
            problem = str(error) or type(error).__name__
            if problem != job.problem and not self.stopping.is_set():
                _log.error("%s failed: %s", job.name, problem, exc_info=not isinstance(error, VocsenseError))
            job.problem, job.failures = problem, job.failures + 1
            raise
        finally:
            job.began = None
        job.problem, job.done = "", True
        return bool(again)

    def _repeat(self, job: Job) -> None:
        while not self.stopping.is_set():
            began, now_ms = time.monotonic(), self._now_ms()
            try:
                if self._run(job, now_ms):
                    continue
            except LeaseLost:
                return
            except Exception:  # noted by `_run`
                pass
            self._pause(job, now_ms, time.monotonic() - began)

    def _pause(self, job: Job, ran_ms: int, took_s: float) -> None:
        """Until the job is woken, or its interval has passed on the real clock or the gateway's."""
        interval_s = min(job.interval_s, MINUTE_S) if job.problem else job.interval_s
        due = time.monotonic() + max(interval_s, took_s * (1 / job.share - 1))
        self.stopping.wait(job.least_pause_s)
        while not job.wake.wait(min(due - time.monotonic(), MINUTE_S)):
            if time.monotonic() >= due or (
                interval_s > MINUTE_S and self._now_ms() - ran_ms >= 1000 * interval_s
            ):
                break
        if not self.stopping.is_set():
            job.wake.clear()
