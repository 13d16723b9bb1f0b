import json
import logging
import os
import re

import pytest

from npuq.errors import InvalidJob
from npuq_pool.logs import configure_logging
from npuq_pool.settings import Settings, load_settings, variable
from tests.support.helpers import CHECKOUT

TABLE = dict(re.findall(r"^\| `(NPUQ_\w+)` \| (.*?) \|", (CHECKOUT / "docs/settings.md").read_text(), re.MULTILINE))


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("NPUQ_")]:
        monkeypatch.delenv(name)


def test_the_table_has_every_setting_and_no_other():
    assert set(TABLE) == {*map(variable, Settings.model_fields), "NPUQ_URL", "NPUQ_TOKEN", "NPUQ_HOME"}


def test_the_table_has_the_true_defaults(monkeypatch):
    for name, field in Settings.model_fields.items():
        literal = re.fullmatch(r"`([^`]+)`", TABLE[variable(name)])
        assert bool(literal) == (not field.default_factory and field.default not in (None, [])), name
        if literal:
            monkeypatch.setenv(variable(name), literal[1])
            assert getattr(load_settings(), name) == field.default


def test_every_setting_is_read():
    parts = ("pool", "service", "worker")
    source = "".join(path.read_text() for part in parts for path in (CHECKOUT / part).rglob("*.py"))
    by_toolchain = ("_python", "_image")  # read by a name that is put together
    unread = [name for name in Settings.model_fields if f"settings.{name}" not in source]
    assert [name for name in unread if not name.endswith(by_toolchain)] == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NPUQ_PORT", "70000"),
        ("NPUQ_MAX_BUNDLE_BYTES", "lots"),
        ("NPUQ_LEASE_SECONDS", "nan"),
        ("NPUQ_SANDBOX", "none"),
        ("NPUQ_WORKER_NAME", "a/b"),
        ("NPUQ_DEFAULT_TIMEOUT", "7201"),
        ("NPUQ_REDIS_URL", "redis://:hunter2@host:port"),
        ("NPUQ_REDIS_URL", "redis://:hunter2/x@host:0"),
        ("NPUQ_REDIS_URL", "hunter2@host"),
    ],
)
def test_a_bad_value_is_named_and_no_password_shown(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InvalidJob, match=name) as raised:
        load_settings()
    assert "hunter2" not in str(raised.value)


def test_options_win_and_empty_variables_are_unset(monkeypatch):
    for name, value in {"NPUQ_PORT": "1", "NPUQ_DEVICES": "0, 3", "NPUQ_MAX_ATTEMPTS": ""}.items():
        monkeypatch.setenv(name, value)
    settings = load_settings(port=0, devices=None)
    assert (settings.port, settings.devices, settings.max_attempts) == (0, ["0", "3"], 3)


def test_a_misspelt_name_gets_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("NPUQ_LEASE_SECOND", "5")
    load_settings()
    assert "Did you mean NPUQ_LEASE_SECONDS?" in caplog.text


def test_a_log_record_is_one_line_with_its_fields_and_no_secret(monkeypatch, capsys, caplog):
    monkeypatch.setattr(logging.root, "handlers", [])
    for name in (None, "npuq_pool", "npuq_service", "npuq_worker"):
        caplog.set_level(logging.WARNING, name)  # for its restoring of the level
    configure_logging(Settings())
    token = "npuq_" + "ab" * 24
    error = ValueError("redis://host?password=hunter2")
    logging.getLogger("npuq_worker").info(
        "lost\n%s", "rediss://:hunter2@host/0", extra={"job": "abc", "caller": token}, exc_info=error
    )
    [line] = capsys.readouterr().err.splitlines()
    assert {"message": "lost\nrediss://***@host/0", "job": "abc", "caller": "***"}.items() <= json.loads(line).items()
    assert "hunter2" not in line
