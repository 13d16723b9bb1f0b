"""Many solutions against their problems: keeps the pool full, and holds only the jobs that are under way."""

import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator
from concurrent import futures
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from npuq.bundle.pack import TooLarge
from npuq.bundle.source import Source, Submitted
from npuq.completion import future_of
from npuq.errors import NpuqError, Refused
from npuq.job import Job
from npuq.models.job import Result
from npuq.models.outcome import Verdict
from npuq.remarks import remark

_SPEEDUPS = (0, 0.5, 1, 1.5, 2)
_JOBS_FOR_A_DEVICE = 16
_PAUSE_SECONDS = 0.5


def speedup_of(job: Result) -> float | None:
    return next((each.speedup for each in job.comparisons if each.name == "ModelNew"), None)


class Score:
    """The figures of the results so far."""

    def __init__(self, results: Iterable[Result] = ()) -> None:
        self._verdicts: Counter[str] = Counter()
        self._faster: Counter[float] = Counter()
        self._without_kernel = 0
        self._unreached: set[str] | None = None
        for result in results:
            self._add(result)

    @property
    def verdicts(self) -> dict[str, int]:
        return dict(self._verdicts.most_common())

    @property
    def pass_rate(self) -> float:
        return self._verdicts["passed"] / max(self._verdicts.total(), 1)

    @property
    def fast_p(self) -> dict[str, float] | None:
        """The share of all solutions that are right, and more than p times as fast as their problem."""
        shares = {f"{p:g}": self._faster[p] / self._verdicts.total() for p in _SPEEDUPS if self._faster}
        return shares | {"0": self.pass_rate} if shares else None

    def figures(self) -> dict[str, Any]:
        found = {"verdicts": self.verdicts, "pass_rate": self.pass_rate}
        return found | {"passed_without_kernel": self._without_kernel, "fast_p": self.fast_p}

    def warn_of_lost_parameters(self) -> None:
        if self._unreached:
            remark(f"No pair had the parameter {', '.join(sorted(self._unreached))}.")

    def _add(self, result: Result) -> None:
        self._verdicts[str(result.verdict or result.state)] += 1
        if result.verdict == "passed":
            self._without_kernel += not any(kernel.launches for kernel in result.kernels)
            self._faster.update(p for p in _SPEEDUPS if (speedup_of(result) or 0) > p)
            notes = " ".join(each.message for each in result.findings if each.code == "unknown_parameter")
            lost = {name for name in result.params if f" {name}," in notes}
            self._unreached = lost if self._unreached is None else self._unreached & lost


class Evaluation(Score):
    """Made by `Client.evaluate`. Loop over it, with `for` or `async for`; or `await` it, for the figures alone.

    It submits as the loop goes on. Leaving the loop early cancels the jobs that are under way.
    """

    def __init__(
        self, pairs: Iterator[tuple[Submitted, Submitted]], submit: Callable[[Submitted, Submitted], Job], devices: int
    ) -> None:
        super().__init__()
        self._pairs, self._submit, self._room = pairs, submit, _JOBS_FOR_A_DEVICE * max(devices, 1)
        self._is_abandoned = threading.Event()

    def __repr__(self) -> str:
        return f"<Evaluation {self.verdicts}, pass rate {self.pass_rate:.1%}>"

    def __iter__(self) -> Generator[Result, None, None]:
        under_way: dict[futures.Future[Result], Job] = {}
        try:
            for result in self._results(under_way):
                self._add(result)
                yield result
            self.warn_of_lost_parameters()
        finally:
            with suppress(NpuqError):
                for future, job in reversed(under_way.items()):
                    if future.cancel():
                        job.cancel()

    async def __aiter__(self) -> AsyncIterator[Result]:
        import asyncio

        results, thread = iter(self), futures.ThreadPoolExecutor(1)
        try:
            while result := await asyncio.wrap_future(thread.submit(next, results, None)):
                yield result
        finally:
            self._is_abandoned.set()
            thread.submit(results.close)
            thread.shutdown(wait=False)

    def __await__(self) -> Generator[Any, None, "Evaluation"]:
        async def to_the_end() -> Evaluation:
            async for _ in self:
                pass
            return self

        return to_the_end().__await__()

    def _results(self, under_way: dict["futures.Future[Result]", Job]) -> Iterator[Result]:
        waiting = None
        while not self._is_abandoned.is_set():
            try:
                while len(under_way) < self._room and (waiting := waiting or next(self._pairs, None)):
                    if isinstance(sent := self._send(*waiting), Result):
                        yield sent
                    elif sent:
                        under_way[future_of(sent)] = sent
                    else:
                        break
                    waiting = None
            except Exception:  # What was sent is still worth its results.
                for future in futures.as_completed(list(under_way)):
                    yield future.result()
                raise
            if not under_way:
                if not waiting:
                    return
                self._is_abandoned.wait(_PAUSE_SECONDS)
            for future in futures.wait(under_way, _PAUSE_SECONDS, futures.FIRST_COMPLETED).done:
                del under_way[future]
                yield future.result()

    def _send(self, solution: Submitted, problem: Submitted) -> Job | Result | None:
        """None while the user's quota is full. An answer that is too large to send is `invalid`, and ends nothing."""
        try:
            return self._submit(solution, problem)
        except (TooLarge, Refused) as refusal:
            if (status := getattr(refusal, "status", 413)) == 429:
                return None
            if status != 413:
                raise
            path = solution.name if isinstance(solution, Source) else str(solution)
            ending: dict[str, Any] = {"state": "done", "verdict": Verdict.INVALID, "summary": str(refusal)}
            return Result(id="", user="", path=path, submitted_at=datetime.now(timezone.utc), **ending)
