"""The job's side of the event channel: one JSON object a line, on a descriptor of its own.

The payloads are the wire documents of `npuq.models`, which the worker validates. Each is sent as soon as it is
known, so a crash loses nothing.
"""

import dis
import json
import linecache
import os
import threading
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from npuq_base.findings import IGNORABLE_ERRORS, Code, Finding, SourceLocation
from npuq_base.protocol import Stage

_MAY_BE_A_HABIT = ("compile_error", "runtime_error", "invalid", "unsupported")


class Reporter:
    def __init__(self, descriptor: int, root: Path, ignored: Collection[str] = ()) -> None:
        self._channel = os.fdopen(descriptor, "wb")
        self._lock = threading.Lock()
        self.root = root.resolve()
        self.findings: list[Finding] = []
        self.interceptors: list[Callable[[Finding], bool]] = []
        """Each sees a finding first, and says whether it has taken it over."""
        self.excused: frozenset[str] = frozenset()
        """The codes that the running test's marker ignores."""
        self.advise: Callable[[str], str] = lambda text: ""
        """Gives what to add to an error with this message and line."""
        self._ignored = IGNORABLE_ERRORS.intersection(ignored)
        self._versions: dict[str, str] = {}
        self._user_files: dict[str | None, str | None] = {}

    def send(self, type: str, **fields: Any) -> None:
        line = json.dumps({"type": type, **fields}).encode() + b"\n"
        with self._lock:
            self._channel.write(line)
            self._channel.flush()

    def environment(self, soc: str | None, **versions: str) -> None:
        """Say what the job runs on. Versions add to those given before."""
        self._versions |= versions
        self.send("environment", soc=soc, versions=self._versions)

    def stage(self, stage: Stage) -> None:
        self.send("stage", stage=stage)

    def finding(self, finding: Finding) -> None:
        finding = finding.unless_in(self.excused | self._ignored)
        if not any(intercept(finding) for intercept in self.interceptors):
            self.publish(finding)

    def warn(self, code: Code, message: str, location: SourceLocation | None = None) -> None:
        self.finding(Finding(code, message, "warning", location))

    def note(self, code: Code, message: str, location: SourceLocation | None = None) -> None:
        self.finding(Finding(code, message, "note", location))

    def publish(self, finding: Finding) -> None:
        if finding in self.findings:
            return
        self.findings.append(finding)
        self.send("finding", **self.document(finding))

    @contextmanager
    def diverting_errors(self) -> Iterator[list[Finding]]:
        """Gives a list of the errors that are found meanwhile, which are not reported."""
        errors: list[Finding] = []

        def divert(finding: Finding) -> bool:
            if is_error := finding.severity == "error":
                errors.append(finding)
            return is_error

        self.interceptors.insert(0, divert)
        try:
            yield errors
        finally:
            self.interceptors.remove(divert)

    def document(self, finding: Finding) -> dict[str, Any]:
        """The finding, and the verdict that it leads to."""
        document: dict[str, Any] = {"code": finding.code, "severity": finding.severity, "message": finding.message}
        if hazard := finding.hazard:
            earlier, later = (
                {"pipe": each.pipe, "writes": each.writes, **self.describe(each.location)}
                for each in (hazard.earlier, hazard.later)
            )
            document["hazard"] = {"buffer": hazard.buffer, "earlier": earlier, "later": later}
        document |= self.describe(finding.location)
        if finding.verdict in _MAY_BE_A_HABIT and (
            advice := self.advise(f"{finding.message}\n{document.get('source')}")
        ):
            first, *rest = finding.message.split("\n")
            document["message"] = "\n".join([f"{first.rstrip('.')}. {advice}", *rest])
        return {"finding": document, "verdict": finding.verdict}

    def describe(self, location: SourceLocation | None) -> dict[str, Any]:
        """The file, the line and its text."""
        if not location:
            return {}
        location = self.location(*location) or location
        source = linecache.getline(str(self.root / location.file), location.line or 0).rstrip()
        return location._asdict() | {"source": source or None}

    def location(self, file: str | None, line: int | None) -> SourceLocation | None:
        """That line, if the file is one of the user's."""
        if file not in self._user_files:
            path = (self.root / (file or "")).resolve()
            is_users = path.is_relative_to(self.root) and path.is_file()
            self._user_files[file] = path.relative_to(self.root).as_posix() if is_users else None
        return SourceLocation(name, line) if (name := self._user_files[file]) else None

    def nearest(self, place: tuple[str, int | None] | None) -> SourceLocation | None:
        """That line if it is the user's, else the one of theirs that is running."""
        return (place and self.location(*place)) or self.user_location()

    def is_users(self, file: str) -> bool:
        return self.location(file, None) is not None

    def is_objection(self, error: BaseException) -> bool:
        """Whether the script ended so on purpose, as it does when it finds a result wrong."""
        if isinstance(error, AssertionError | SystemExit) or type(error).__name__ == "Failed":
            return getattr(error, "code", 1) not in (None, 0)
        trace = error.__traceback__
        while trace and trace.tb_next:
            trace = trace.tb_next
        if not (trace and self.is_users(trace.tb_frame.f_code.co_filename)):
            return False
        return dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"

    def user_location(self, error: BaseException | None = None) -> SourceLocation | None:
        """The innermost line of the user's code: in the error's traceback, else on the current stack."""
        frames = reversed(list(traceback.walk_tb(error.__traceback__))) if error else traceback.walk_stack(None)
        return next(filter(None, (self.location(frame.f_code.co_filename, line) for frame, line in frames)), None)
