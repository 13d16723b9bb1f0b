"""`python -m npuq_runner SETTINGS`: the inside of a sandbox. The worker talks to it over stdin and stdout."""

import sys

from npuq_runner.parent.settings import Settings
from npuq_runner.parent.supervisor import serve

if __name__ == "__main__":
    serve(Settings.from_json(sys.argv[1]))
