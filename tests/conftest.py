import signal
from pathlib import Path

import pytest

# Every `*_fixtures.py` in tests/support offers its fixtures to the whole suite.
pytest_plugins = [f"tests.support.{path.stem}" for path in sorted(Path(__file__).parent.glob("support/*_fixtures.py"))]
pytest.register_assert_rewrite(*pytest_plugins)

# Under nohup or `&`, the commands that tests interrupt would inherit an ignored signal. They do not inherit a handler.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)
