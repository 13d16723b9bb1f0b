"""What all documents have in common."""

from enum import Enum

from pydantic import BaseModel, ConfigDict


class Document(BaseModel):
    """Something the service says. Unknown fields are kept, so an old client can read a newer service."""

    model_config = ConfigDict(extra="allow", defer_build=True)


class Word(str, Enum):
    """An enum that prints as its value."""

    def __str__(self) -> str:
        return str(self.value)
