"""A job's `--env` values are for its owner. Others see their names, and a mask wherever the job printed one."""

import re
from collections.abc import Mapping
from typing import Any

from npuq.models.job import Result
from npuq.models.outcome import Outcome

HIDDEN = "[hidden]"
_SHORTEST = 8
"""A value such as `1` or `float16` is no secret, and masking it would garble a log."""


class Mask:
    def __init__(self, options: Mapping[str, Any]) -> None:
        values = [str(value) for value in options.get("env", {}).values()]
        # A program may print one line of a key, or the password of an address.
        parts = [part for value in values for part in (value, *value.splitlines(), *re.findall(r":([^:/@]+)@", value))]
        self._secrets = sorted({part for part in parts if len(part) >= _SHORTEST}, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._secrets)

    @property
    def reach(self) -> int:
        """How far a secret can stretch into the text around a piece."""
        return len(self._secrets[0]) if self._secrets else 0

    def piece(self, text: str, before: str = "", after: str = "") -> str:
        """The text, masked. A secret counts that begins in what came before, or ends in what follows."""
        whole, hidden = before + text + after, bytearray(len(before + text + after))
        for secret in self._secrets:
            for found in re.finditer(re.escape(secret), whole):
                hidden[found.start() : found.end()] = b"\1" * len(secret)
        runs = re.finditer(b"\0+|\1+", hidden[len(before) : len(before) + len(text)])
        return "".join(HIDDEN if run[0][0] else text[run.start() : run.end()] for run in runs)

    def content(self, content: bytes) -> bytes:
        """Each secret keeps its length, so that a binary file stays whole."""
        for secret in (each.encode() for each in self._secrets):
            content = content.replace(secret, b"*" * len(secret))
        return content

    def job(self, job: Result) -> Result:
        if env := job.options.get("env"):
            # In a list, long options are cut to the text that they start with.
            job.options["env"] = dict.fromkeys(env, HIDDEN) if isinstance(env, dict) else HIDDEN
        if not self:
            return job
        said = self._within(job.model_dump(mode="json", include=set(Outcome.model_fields) - {"verdict", "ran_on"}))
        outcome = Outcome.model_validate(said)
        return job.model_copy(update={name: getattr(outcome, name) for name in said})

    def _within(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._within(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self._within(each) for each in value]
        return self.piece(value) if isinstance(value, str) else value
