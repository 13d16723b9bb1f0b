"""Running a job again, with the labels that still hold."""

from npuq.models.request import MAX_LABELS, Submission
from npuq_service.api import access


def request_of(job_id: str) -> Submission:
    """A branch that has moved on no longer holds: its old commit would become that branch's newest baseline."""
    job, submission = access.jobs().get(job_id), access.jobs().submission(job_id)
    labels = dict(job.labels)
    if "branch" in labels:
        wanted = [f"{key}={labels[key]}" for key in ("repository", "branch") if key in labels]
        newest = access.jobs().list(label=wanted, limit=1).jobs
        if any(each.labels.get("commit") != labels.get("commit") for each in newest):
            del labels["branch"]
    submission.options.label, submission.options.ancestors = labels, job.ancestors
    return submission


def follow(origin: Submission, edited: Submission) -> None:
    """Files that were edited are not their commit's, nor the baseline that the job carried."""
    labels, was = edited.options.label, origin.options
    if labels.get("commit") == was.label.get("commit"):
        edited.options.ancestors = was.ancestors
    if {each.path: each.content for each in origin.files} == {each.path: each.content for each in edited.files}:
        return
    key, _, value = (was.baseline or "").partition("=")
    if key not in ("commit", "branch") and labels.get(key) == value:
        del labels[key]
    if {"commit", "branch"} & labels.keys() and len(labels) < MAX_LABELS:
        labels["dirty"] = "true"
