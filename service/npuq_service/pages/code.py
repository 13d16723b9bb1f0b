"""Users' files as highlighted lines."""

import difflib
import importlib.util
import itertools
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath

from markupsafe import Markup, escape
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, Operator, String, _TokenType, is_token_subtype

MAX_SHOWN_BYTES = 1024 * 1024
MAX_LINES = 4000
# A lexer's regular expressions hold the interpreter for all other requests, so large files stay plain.
MAX_HIGHLIGHTED_CHARACTERS = 200_000
MAX_HIGHLIGHTED_LINE = 2000

_LANGUAGES = {".py": "python", ".json": "json", ".sh": "bash", ".toml": "toml"} | dict.fromkeys(
    [".asc", ".c", ".cc", ".cce", ".cpp", ".h", ".hpp"], "cpp"
)
_STYLES = [
    (Comment.Preproc, "keyword"),
    (Comment.PreprocFile, "string"),
    (Comment, "comment"),
    (Keyword.Type, "builtin"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (String, "string"),
    (Number, "number"),
    (Name.Builtin, "builtin"),
    (Name.Function, "name"),
    (Name.Class, "name"),
    (Name.Decorator, "name"),
]


@dataclass(frozen=True)
class Listing:
    name: str
    texts: list[str]
    lines: tuple[Markup, ...]
    """The same, highlighted."""
    is_cut: bool


@dataclass(frozen=True)
class DiffRow:
    """A line of each of two listings, by its number, or of only one."""

    left: int | None
    right: int | None
    changed: bool


def decode(name: str, content: bytes) -> str:
    """The text with the lines that Python would count in it."""
    if name.endswith(".py"):
        try:
            return importlib.util.decode_source(content).encode(errors="replace").decode()
        except (SyntaxError, ValueError, LookupError):
            pass  # The job reports that. The page shows what it can.
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def listing(name: str, content: bytes) -> Listing:
    lines = decode(name, content[:MAX_SHOWN_BYTES]).removesuffix("\n").split("\n", MAX_LINES)
    is_cut = len(content) > MAX_SHOWN_BYTES or len(lines) > MAX_LINES
    lines = lines[:MAX_LINES]
    language = _LANGUAGES.get(PurePosixPath(name).suffix)
    if language and sum(map(len, lines)) <= MAX_HIGHLIGHTED_CHARACTERS and max(map(len, lines)) <= MAX_HIGHLIGHTED_LINE:
        return Listing(name, lines, _highlight("\n".join(lines), language), is_cut)
    return Listing(name, lines, tuple(map(escape, lines)), is_cut)


@lru_cache(maxsize=32)
def _highlight(text: str, language: str) -> tuple[Markup, ...]:
    lines: list[list[str]] = [[]]
    for token, value in get_lexer_by_name(language, stripnl=False).get_tokens(text + "\n"):
        style = _style(token)
        for index, piece in enumerate(value.split("\n")):
            if index:
                lines.append([])
            if piece:
                lines[-1].append(f'<span class="{style}">{escape(piece)}</span>' if style else escape(piece))
    return tuple(Markup("".join(pieces)) for pieces in lines[:-1])


@lru_cache
def _style(token: _TokenType) -> str | None:
    return next((style for kind, style in _STYLES if is_token_subtype(token, kind)), None)


def diff(left: Listing, right: Listing) -> list[list[DiffRow]]:
    """The stretches that differ, each with a few lines around it."""
    return [
        [
            DiffRow(old, new, changed=operation != "equal")
            for operation, left_start, left_end, right_start, right_end in stretch
            for old, new in itertools.zip_longest(
                range(left_start + 1, left_end + 1), range(right_start + 1, right_end + 1)
            )
        ]
        for stretch in difflib.SequenceMatcher(a=left.texts, b=right.texts).get_grouped_opcodes()
    ]
