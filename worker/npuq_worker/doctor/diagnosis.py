"""What the self-test finds."""

from typing import Literal

from pydantic import BaseModel

from npuq.models.pool import Device


class Diagnosis(BaseModel):
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None
    device: str | None = None


class Report(BaseModel):
    """The document of `npuq doctor --json`."""

    ok: bool
    devices: list[Device]
    checks: list[Diagnosis]


def ok(name: str, detail: str) -> Diagnosis:
    return Diagnosis(name=name, status="ok", detail=detail)


def warning(name: str, detail: str, remedy: str) -> Diagnosis:
    return Diagnosis(name=name, status="warning", detail=detail, remedy=remedy)


def failed(name: str, detail: str, remedy: str) -> Diagnosis:
    return Diagnosis(name=name, status="failed", detail=detail, remedy=remedy)
