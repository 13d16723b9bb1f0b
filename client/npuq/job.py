"""A handle on one submitted job."""

import math
import os
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, overload
from urllib.parse import quote

from npuq import tensors
from npuq.errors import InvalidJob, StillRunning
from npuq.models.gate import Gate, GateRequest
from npuq.models.job import Event, Result
from npuq.saving import require_folder, save_artifacts
from npuq.transport import LONG_POLL_SECONDS, Crowded, Transport

_ANSWER_SECONDS = 2


def job_route(id: str) -> str:
    return "/jobs/" + quote(id, safe="").replace(".", "%2E")


class Job:
    """Made by `Client`. `snapshot` is the job's document as last seen."""

    def __init__(self, transport: Transport, snapshot: Result, framework: tensors.Framework = "numpy") -> None:
        self._transport = transport
        self._framework = framework
        self._route = job_route(snapshot.id)
        self.snapshot = snapshot

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.snapshot.path} {self.snapshot.verdict or self.snapshot.state}>"

    def __await__(self) -> Generator[Any, None, Result]:
        """`await job` gives what `result()` does."""
        import asyncio

        from npuq.completion import future_of

        return asyncio.wrap_future(future_of(self)).__await__()

    @property
    def id(self) -> str:
        return self.snapshot.id

    @property
    def url(self) -> str | None:
        """The job's page."""
        return self.snapshot.url

    def status(self) -> Result:
        """The job's document now, finished or not."""
        self.snapshot = self._transport.document(Result, "GET", self._route)
        return self.snapshot

    def result(self, timeout: float | None = None) -> Result:
        """Wait for the verdict. Raises `StillRunning` after `timeout` seconds, and the job goes on."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            wait = max(0.0, min(LONG_POLL_SECONDS, deadline - time.monotonic()))
            limit = {} if timeout is None else {"timeout": wait + _ANSWER_SECONDS}
            with suppress(Crowded):
                self.snapshot = self._transport.document(
                    Result, "GET", self._route, params={"wait": f"{wait:.3f}"}, deadline=deadline, **limit
                )
            if self.snapshot.state == "done":
                return self.snapshot
            if time.monotonic() >= deadline:
                raise StillRunning(f"Job {self.id} is still {self.snapshot.state} after {timeout:g} s.")

    @overload
    def logs(self, follow: Literal[False] = False) -> str: ...

    @overload
    def logs(self, follow: Literal[True]) -> Iterator[str]: ...

    def logs(self, follow: bool = False) -> str | Iterator[str]:
        """The output so far. With `follow`, its pieces from the start until the job ends, as they come."""
        if follow:
            return (event.text for event in self._events() if event.type == "log" and event.text)
        return self._transport.request("GET", f"{self._route}/log").content.decode(errors="replace")

    def cancel(self) -> None:
        """Ask for the job to end. A job that has ended keeps its verdict."""
        self._transport.request("POST", f"{self._route}/cancel")

    def download(self, folder: str | os.PathLike[str] = ".") -> list[Path]:
        """Wait for the job, and save its artifacts under `folder`, in the place of an earlier job's."""
        require_folder(Path(folder))
        artifacts = {artifact.name: self._artifact(artifact.name) for artifact in self.result().artifacts}
        return save_artifacts(Path(folder), self.id, artifacts)

    def gate(self, *other_shards: "Job") -> Gate:
        """Wait for a job with a `baseline`, and compare it with that. Only then can it be a baseline itself."""
        request = GateRequest(jobs=[each.result().id for each in (self, *other_shards)])
        return self._transport.document(Gate, "POST", "/gates", json=request.model_dump())

    def outputs(self, framework: tensors.Framework | None = None) -> dict[str, Any]:
        """Wait for a job with `keep_outputs`, and give its outputs by name, whether they were right or not.

        They are torch tensors if an input was one, and else numpy arrays.
        """
        result = self.result()
        if not result.options.get("keep_outputs"):
            raise InvalidJob(f"Job {self.id} kept no outputs. Submit it with Options(keep_outputs=True).")
        if not any(artifact.name == tensors.OUTPUTS for artifact in result.artifacts):
            result.raise_for_verdict()
        return tensors.decode(self._artifact(tensors.OUTPUTS), framework or self._framework)

    def _artifact(self, name: str) -> bytes:
        return self._transport.request("GET", f"{self._route}/artifacts/{quote(name)}").content

    def _events(self) -> Iterator[Event]:
        for event in self._transport.events(f"{self._route}/events"):
            if event.job:
                self.snapshot = event.job
            yield event
