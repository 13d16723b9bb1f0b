"""`npuq doctor`."""

import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from npuq.cli.console import AsJson, console, print_json
from npuq.report import line
from npuq.saving import require_replaceable, write_file
from npuq_pool.settings import load_settings
from npuq_worker.doctor.archive import archive_of, is_archive
from npuq_worker.doctor.diagnosis import Diagnosis, Report
from npuq_worker.doctor.examination import Examination

_STYLES = {"ok": "green", "warning": "bold yellow", "failed": "bold red"}
_INDENT = " " * 9


def doctor(
    devices: Annotated[str | None, typer.Option(help="The NPUs to try, such as 0,1, or none. Default: all.")] = None,
    sandbox: Annotated[str | None, typer.Option(help="docker or process.")] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write a zip of versions and logs, to send with a bug report."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check that this host can run jobs, under the settings that `npuq worker` would use. Exits 1 if it cannot."""
    if report:
        require_replaceable(report, "a report", is_archive)
    settings = load_settings(devices=devices, sandbox=sandbox)
    examination = Examination(settings)
    checks = []
    for diagnosis in examination.run():
        checks.append(diagnosis)
        if not as_json:
            _show(diagnosis)
    failures = sum(check.status == "failed" for check in checks)
    found = Report(ok=not failures, devices=examination.devices, checks=checks)
    if report:
        write_file(report, archive_of(found, examination.evidence, settings))
    if as_json:
        print_json(found)
    else:
        print(f"\n{failures} of {len(checks)} checks failed." if failures else "\nNo check failed.")
    raise typer.Exit(1 if failures else 0)


def _show(diagnosis: Diagnosis) -> None:
    subject = " ".join(filter(None, [diagnosis.device, diagnosis.name]))
    detail = textwrap.indent(diagnosis.detail, _INDENT).lstrip()
    output = console(sys.stdout)
    output.print(
        line((diagnosis.status.ljust(len(_INDENT)), _STYLES[diagnosis.status]), (subject, "bold"), ": ", detail)
    )
    if diagnosis.remedy:
        output.print(line(_INDENT, diagnosis.remedy))
