"""Which lines a job's findings lead to."""

from npuq.models.job import Result
from npuq.models.outcome import Finding
from npuq_base.findings import Code

_SEVERITIES = {"error": 0, "warning": 1}
_OF_A_CHECK = (Code.CHECK_FAILED, Code.OUTPUT_NOT_FINITE, Code.OUTPUT_UNWRITTEN, Code.TEST_FAILED)
_CAUSES = (Code.STORES_COLLIDE, Code.FIRST_NAN, Code.COPY_OUTSIDE, Code.INPUT_UNREAD)
"""The surest first."""


def worst_first(job: Result) -> list[Finding]:
    return sorted(job.findings, key=lambda finding: _SEVERITIES.get(finding.severity, len(_SEVERITIES)))


def cause_of(job: Result) -> Finding | None:
    """The note that names the line behind a failed check."""
    if job.verdict != "mismatch" or not job.findings or worst_first(job)[0].code not in _OF_A_CHECK:
        return None
    return next(
        (each for code in _CAUSES for each in job.findings if each.code == code and each.file and each.line), None
    )


def marks_of(job: Result) -> list[Finding]:
    """Each line that a finding names, from the one to look at first."""
    cause, findings = cause_of(job), worst_first(job)
    marks = [cause, *(each for each in findings if each is not cause), *map(_other_end, findings)]
    return [each for each in marks if each and each.file and each.line]


def _other_end(finding: Finding) -> Finding | None:
    """What stands at the line of a hazard's earlier access."""
    if not (hazard := finding.hazard) or (hazard.earlier.file, hazard.earlier.line) == (finding.file, finding.line):
        return None
    earlier, later = hazard.earlier, hazard.later
    message = (
        f"{earlier.pipe} {'writes' if earlier.writes else 'reads'} `{hazard.buffer}` here, "
        f"and {later.pipe} does not wait for that at line {later.line}."
    )
    return finding.model_copy(update={"file": earlier.file, "line": earlier.line, "message": message})
