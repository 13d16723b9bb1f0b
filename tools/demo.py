"""`make demo`: start a pool, submit a kernel through the client, print its report, and stop the pool."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from npuq import Client
from npuq.cli.console import console
from npuq.exit_codes import exit_code
from npuq.report import report

KERNEL = Path(__file__).resolve().parents[1] / "kernels" / "gemm_relu.py"


def main() -> int:
    # A home of its own keeps the demo apart from the user's login and jobs.
    with tempfile.TemporaryDirectory(prefix="npuq-demo-") as home:
        os.environ.update(NPUQ_HOME=home, NPUQ_LOG_LEVEL="warning")
        for name in ("NPUQ_URL", "NPUQ_TOKEN"):
            os.environ.pop(name, None)
        print("Starting a pool.", flush=True)
        command = [sys.executable, "-m", "npuq", "up", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as pool:
            try:
                if not any("is ready" in line for line in pool.stdout or ()):
                    return pool.wait()
                return submit()
            finally:
                pool.terminate()


def submit() -> int:
    print('client.submit("kernels/gemm_relu.py", m=256)', flush=True)
    job = Client().submit(KERNEL, m=256)
    for text in job.logs(follow=True):
        print(text, end="", flush=True)
    result = job.result()
    # The job's page goes with the pool.
    console(sys.stdout).print(report(result.model_copy(update={"url": None})))
    print("\nStopping the pool. `npuq up` starts one that stays.", flush=True)
    return exit_code([result])


if __name__ == "__main__":
    sys.exit(main())
