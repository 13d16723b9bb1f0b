"""One job, from its request to its `end` event."""

import platform
import sys
from contextlib import suppress

import torch

from npuq_base.protocol import Request
from npuq_runner import flow, verdict
from npuq_runner.context import Job
from npuq_runner.reporter import Reporter


def run(request: Request, reporter: Reporter) -> None:
    job = Job(request, reporter)
    versions = job.language.versions() | job.target.versions()
    reporter.environment(request.soc, python=platform.python_version(), torch=str(torch.__version__), **versions)
    job.target.begin()
    job.language.begin()
    ending = verdict.with_hints(flow.run_probe(job) if request.mode == "probe" else flow.run(job), reporter.findings)
    job.target.close()
    job.language.close()
    if not job.target.is_rehearsal:
        ending = verdict.of_the_host(reporter.findings) or ending
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # The script may have closed or replaced it.
            stream.flush()
    reporter.send("end", verdict=ending.verdict, summary=ending.summary)
