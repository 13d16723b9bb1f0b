"""`python -m npuq_runner SETTINGS VERSION`: the inside of a sandbox. The worker talks to it over stdin and stdout."""

import sys

from npuq_base import protocol
from npuq_runner.supervisor.supervisor import serve

if __name__ == "__main__":
    if (version := int(sys.argv[2])) != protocol.VERSION:
        sys.exit(protocol.version_mismatch(worker=version, runner=protocol.VERSION))
    serve(protocol.Settings.from_json(sys.argv[1]))
