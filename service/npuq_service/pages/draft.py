"""The submit form's files. Text comes back as it was edited, and the rest by reference or in hidden fields."""

import base64
import importlib.util
import io
import re
import tokenize
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, unquote

from werkzeug.datastructures import MultiDict

from npuq.bundle.secrets import looks_secret
from npuq.formatting import size
from npuq.models.request import File
from npuq.syntax import imports

_CLUTTER = re.compile(r"/(\.git|\.venv|__pycache__)/")
"""Of a folder. draft.js leaves out the same."""
_MOST_EDITORS = 20
_MOST_EDITED_BYTES = 256 * 1024
"""Of a file other than the one under Source."""


@dataclass(frozen=True)
class Attachment:
    path: str
    size: int
    field: str | None
    """Under which it is sent back, unless it is the origin's as it stands."""
    text: str | None = None
    encoded: str | None = None


class Draft:
    def __init__(self, origin: list[File], path: str = "") -> None:
        """`origin` holds the files of the job or the example from which the form was opened."""
        self._origin = {file.path: file for file in origin}
        self.files = {file.path: file.content for file in origin}
        self.path = path
        self.objections: list[str] = []
        """What the user must settle before the draft is sent."""
        self._typed: set[str] = set()

    def apply(self, form: MultiDict[str, str], uploads: list[dict[str, Any]], most_bytes: int) -> None:
        self.path = form.get("path", "").strip()
        for field, value in form.items():
            kind, _, name = field.partition(":")
            if kind == "text":
                self._edit(unquote(name), value)
            elif kind == "data":
                with suppress(ValueError):
                    self.files[unquote(name)] = base64.b64decode(value)
        for name in form.getlist("remove"):
            self.files.pop(unquote(name), None)
        self._take_source(unquote(form.get("source_name", "")), form.get("source", ""))
        self._take_uploads(uploads, form, most_bytes)

    def _take_source(self, shown_as: str, text: str) -> None:
        """A new name under `path` renames the file that Source showed."""
        if shown_as and (self._is_folder() or self.path in self.files.keys() - {shown_as}):
            self._edit(shown_as, text)
            return
        if text.strip():
            self.path = self.path or "kernel.py"
            self._edit(self.path, text)
        if shown_as != self.path or not text.strip():
            self.files.pop(shown_as, None)

    def _take_uploads(self, given: list[dict[str, Any]], form: Mapping[str, str], most_bytes: int) -> None:
        """A name that was typed is never replaced by a guess."""
        is_as_opened = self.path in self._origin and self._origin[self.path].content == self.files.get(self.path)
        uploads = {each["path"]: each["content"] for each in given if not _CLUTTER.search(each["path"])}
        earlier = set(self.files)
        for name, content in uploads.items():
            self._take_upload(name, content, earlier - (uploads.keys() - {name}), most_bytes)
        new = [name for name in uploads if name in self.files.keys() - earlier]
        if PurePosixPath(self.path).name in uploads:
            self.path = self.path if self.has_something_to_run() else PurePosixPath(self.path).name
        elif new and (not self.path or is_as_opened):
            roots = self._roots(new, " ".join(form.get(field, "") for field in ("model", "args", "others")))
            if len(choices := roots or ([] if self.path else new)) == 1:
                self.path = choices[0]

    def _take_upload(self, name: str, content: bytes, earlier: set[str], most_bytes: int) -> None:
        """It replaces its one namesake, unless that holds what was typed. The form cannot hold one past the limit."""
        namesakes = [name] if name in earlier else [each for each in earlier if PurePosixPath(each).name == name]
        path = namesakes[0] if len(namesakes) == 1 else self.path if self.path in namesakes else name
        if path in self._typed and text_of(path, content) != text_of(path, self.files[path]):
            self.objections.append(f"`{name}` was both typed and uploaded. Clear the text, or leave the upload out.")
            path = f"uploaded/{name}"
        elif "/" in name and looks_secret(PurePosixPath(name), lambda: content):
            self.objections.append(f"`{name}` looks like a key. Leave it out, or upload it by itself to send it.")
        if len(content) + sum(len(each) for other, each in self.files.items() if other != path) > most_bytes:
            self.objections.append(f"`{name}` would take the job past {size(most_bytes)} (NPUQ_MAX_BUNDLE_BYTES).")
        else:
            self.files[path] = content

    def _roots(self, names: list[str], options: str) -> list[str]:
        """The scripts among them that nothing imports, and that no option names."""
        sources = (content for path, content in self.files.items() if path.endswith(".py"))
        used = {part for source in sources for _, name in imports(source) for part in name.split(".")}
        used |= set(re.findall(r"\w+", options))
        return [name for name in names if name.endswith(".py") and PurePosixPath(name).stem not in used]

    def _edit(self, path: str, text: str) -> None:
        """A file that was not changed keeps its very bytes."""
        text = text.replace("\r\n", "\n")
        if path not in self.files or text_of(path, self.files[path]) != text:
            self.files[path] = _encode(text)
            self._typed.add(path)

    def _is_folder(self) -> bool:
        return self.path == "." or any(name.startswith(f"{self.path}/") for name in self.files)

    def has_something_to_run(self) -> bool:
        return self.path in self.files or self._is_folder()

    def documents(self) -> list[dict[str, Any]]:
        return [
            {"path": path, "content": content, "executable": path in self._origin and self._origin[path].executable}
            for path, content in self.files.items()
        ]

    def removed(self) -> list[str]:
        return [path for path in self._origin if path not in self.files]

    def source(self, blamed: str | None) -> tuple[str, str]:
        """The name and the text that stand under Source. For a folder, those of one of its tests."""
        tests = sorted(self.files, key=lambda name: (name != blamed, "test" not in PurePosixPath(name).name))
        for name in [name for name in tests if name.endswith(".py")] if self._is_folder() else [self.path]:
            if name in self.files and (text := text_of(name, self.files[name])):
                return name, text
        return "", ""

    def attachments(self, source: str, blamed: str | None) -> list[Attachment]:
        found: list[Attachment] = []
        for path in sorted(
            self.files.keys() - {source}, key=lambda name: (name != blamed, not name.endswith(".py"), name)
        ):
            content = self.files[path]
            is_editable = len(found) < _MOST_EDITORS and len(content) <= _MOST_EDITED_BYTES
            if is_editable and (text := text_of(path, content)) is not None:
                found.append(Attachment(path, len(content), f"text:{quote(path)}", text=text))
            elif path in self._origin and self._origin[path].content == content:
                found.append(Attachment(path, len(content), None))
            else:
                found.append(
                    Attachment(path, len(content), f"data:{quote(path)}", None, base64.b64encode(content).decode())
                )
        return found


def text_of(path: str, content: bytes) -> str | None:
    """None if a text area would change what the file means."""
    try:
        text = importlib.util.decode_source(content) if path.endswith(".py") else content.decode()
        text.encode()
    except (SyntaxError, ValueError, LookupError):
        return None
    return None if re.search("[\0\r]", text) else text


def _encode(source: str) -> bytes:
    """In the encoding that the text declares."""
    try:
        return source.encode(tokenize.detect_encoding(io.BytesIO(source.encode()).readline)[0])
    except (SyntaxError, UnicodeError, LookupError):
        return source.encode()  # the job reports what Python makes of it
