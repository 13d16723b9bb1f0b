"""The way in for Python programs."""

import os
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from npuq.bundle.pack import Limits, TooLarge
from npuq.bundle.source import Source, Submitted
from npuq.bundle.submission import build_submission
from npuq.evaluation import Evaluation
from npuq.job import Job, job_route
from npuq.labels import ancestors_of, git_labels
from npuq.login import find_login
from npuq.models.job import JobPage, Result
from npuq.models.pool import Worker, WorkerList
from npuq.models.request import MAX_LABELS, Options
from npuq.solutions import Batch, matched
from npuq.tensors import Framework, is_torch
from npuq.transport import Transport

_PAGE_SIZE = 100


class Client:
    """A connection to a pool. `url` and `token` default to NPUQ_URL and NPUQ_TOKEN, then to the saved login."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        login = find_login(url, token)
        self._transport = Transport(login.url, login.token)

    def __repr__(self) -> str:
        return f"<Client {self._transport.url}>"

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def submit(self, path: Submitted, /, *, options: Options | None = None, **params: Any) -> Job:
        """Queue a file or a `Source`, and return at once. Every keyword but `options` is a parameter of the job.

        A parameter sets the script's argparse option, constant or function argument of that name:

            job = client.submit("gemm_relu.py", m=256, options=Options(device="emulator"))
            result = job.result()
            print(result.verdict, result.summary)

        Raises `InvalidJob` if the job cannot be put together here, `Refused` if the pool will not take it, and
        `Unreachable` if the pool does not answer. A wrong kernel raises nothing: see `Result.raise_for_verdict`.
        """
        return self._send(path, options, params, axes=None)[0]

    def sweep(self, path: Submitted, /, *, options: Options | None = None, **params: Any) -> list[Job]:
        """Queue one job for each combination. A list, tuple, range or array is an axis; any other value is fixed.

        With `Options(points=[{"m": 256}, ...])`, each combination is tried at each point. `npuq.best` ranks them.
        """
        axes = {name: values for name, values in params.items() if _is_axis(values)}
        return self._send(path, options, {name: params[name] for name in params if name not in axes}, axes)

    def evaluate(
        self, solutions: Batch, problems: Batch, /, *, options: Options | None = None, **params: Any
    ) -> Evaluation:
        """Judge KernelBench solutions. Each side is a folder, a file, a text, or a list or a dict of those.

            evaluation = client.evaluate("solutions", "problems", options=Options(strict=True), rows=8)
            for result in evaluation:  # as they finish
                print(result.path, result.verdict)
            print(evaluation.pass_rate, evaluation.fast_p)

        A parameter reaches the pairs that have it.
        """

        def submit(solution: Submitted, problem: Submitted) -> Job:
            unsaved = problem if isinstance(problem, Source) else None
            model = unsaved.name if unsaved else os.fspath(problem)  # type: ignore[arg-type]
            own = (options or Options()).model_copy(update={"model": model, "optional_params": bool(params)})
            return self._send(solution, own, params, None, unsaved)[0]

        return Evaluation(matched(solutions, problems), submit, sum(len(each.devices) for each in self.workers()))

    def job(self, id: str) -> Job:
        return Job(self._transport, self._transport.document(Result, "GET", job_route(id)))

    def jobs(
        self,
        *,
        user: str | None = None,
        verdict: str | None = None,
        state: str | None = None,
        device: str | None = None,
        path: str | None = None,
        sweep: str | None = None,
        label: Mapping[str, str] | None = None,
        limit: int = 50,
    ) -> list[Job]:
        """The newest jobs that pass every filter given."""
        filters = {"user": user, "verdict": verdict, "state": state, "device": device, "path": path, "sweep": sweep}
        query: dict[str, Any] = {name: str(value) for name, value in filters.items() if value is not None}
        query["label"] = [f"{key}={value}" for key, value in (label or {}).items()]
        found: list[Result] = []
        while len(found) < limit:
            size = min(limit - len(found), _PAGE_SIZE)
            page = self._transport.document(JobPage, "GET", "/jobs", params={**query, "limit": size})
            found += page.jobs
            if page.next is None:
                break
            query["cursor"] = page.next
        return [Job(self._transport, snapshot) for snapshot in found]

    def workers(self) -> list[Worker]:
        return self._transport.document(WorkerList, "GET", "/workers").workers

    def _send(
        self,
        path: Submitted,
        options: Options | None,
        params: Mapping[str, Any],
        axes: Mapping[str, Any] | None,
        beside: Source | None = None,
    ) -> list[Job]:
        options = options or Options()
        has_room = len(options.label) <= MAX_LABELS - 4
        automatic = git_labels(path) if isinstance(path, str | os.PathLike) and has_room else {}
        options = options.model_copy(update={"label": automatic | options.label})
        if not isinstance(path, Source) and (commit := automatic.get("commit")) and options.label["commit"] == commit:
            options.ancestors = options.ancestors or ancestors_of(path, commit)
        try:
            submission = build_submission(path, options, params, axes, Limits(), beside)
        except TooLarge:
            limits = self._transport.document(Limits, "GET", "/limits")
            submission = build_submission(path, options, params, axes, limits, beside)
        request: dict[str, Any] = {
            "content": submission.model_dump_json(exclude_defaults=True),
            "headers": {"Content-Type": "application/json", "Idempotency-Key": uuid.uuid4().hex},
        }
        if axes is None:
            snapshots = [self._transport.document(Result, "POST", "/jobs", **request)]
        else:
            snapshots = self._transport.document(JobPage, "POST", "/sweeps", **request).jobs
        framework: Framework = "torch" if any(map(is_torch, options.inputs.values())) else "numpy"
        return [Job(self._transport, snapshot, framework) for snapshot in snapshots]


def _is_axis(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
