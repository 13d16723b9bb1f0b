"""Which of a file's labelled jobs follows which."""

from npuq.models.job import Result

_COMMIT_LENGTH = 10


class Lineage:
    def __init__(self, jobs: list[Result]) -> None:
        """`jobs` are in the order in which they were submitted."""
        self.steps: list[str] = []
        """Each commit once, before those that descend from it, and each job of uncommitted work."""
        ancestors: dict[str, list[str]] = {}
        for job in jobs:
            if (step := _step_of(job)) not in ancestors:
                later = (place for place, each in enumerate(self.steps) if step in ancestors[each])
                self.steps.insert(next(later, len(self.steps)), step)
                ancestors[step] = _ancestors_of(job)

    def place_of(self, job: Result) -> int:
        return self.steps.index(_step_of(job))

    def before(self, job: Result, usable: list[Result]) -> Result | None:
        """The job of its nearest ancestor that has one. Failing that, the one before it on its branch."""
        committed = [each for each in usable if "dirty" not in each.labels]
        # Of several runs of one commit, the last before this job is the nearest in time.
        committed.sort(key=lambda each: (each.submitted_at <= job.submitted_at, each.submitted_at))
        by_step = {_step_of(each): each for each in committed}
        if nearest := next(filter(None, map(by_step.get, _ancestors_of(job))), None):
            return nearest
        on_its_branch = {_step_of(e): e for e in committed if e.labels.get("branch") == job.labels.get("branch")}
        if "commit" in job.labels and "branch" not in job.labels:
            return None
        return next(filter(None, map(on_its_branch.get, reversed(self.steps[: self.place_of(job)]))), None)


def _step_of(job: Result) -> str:
    return job.id if "dirty" in job.labels else job.labels.get("commit", "")[:_COMMIT_LENGTH] or job.id


def _ancestors_of(job: Result) -> list[str]:
    own = [job.labels.get("commit", "")] * ("dirty" in job.labels)
    return [each[:_COMMIT_LENGTH] for each in (*own, *job.ancestors)]
