"""One job, from its request to its `end` event."""

import sys
from contextlib import suppress

from npuq_base.protocol import Request
from npuq_runner import toolchain
from npuq_runner.reporter import Reporter


def run(request: Request, reporter: Reporter) -> None:
    tools = toolchain.start(request, reporter)
    # The flow imports torch, which has to wait until the toolchain has loaded it in its own order.
    from npuq_runner import flow, verdict

    ending = flow.probe(tools, reporter) if request.mode == "probe" else flow.run(request, reporter, tools)
    ending = verdict.with_hints(ending, reporter.findings)
    tools.close()
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # The script may have closed or replaced it.
            stream.flush()
    reporter.send("end", verdict=ending.verdict, summary=ending.summary)
