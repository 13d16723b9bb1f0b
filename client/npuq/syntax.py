"""Reads Python source without running it. A syntax tree takes 500 times a file's size, so this does without."""

import re
from collections.abc import Iterator
from importlib.util import decode_source

_NOT_CODE = "|".join(["#.*", '(?s:""".*?""")', "(?s:'''.*?''')", r'"[^"\n]*"', r"'[^'\n]*'"])
_NAMES = r"\([^)]{0,4000}|(?:[^\n;#\\]|\\\n){0,4000}"
_IMPORT = (
    r"\bfrom(?P<origin>[ \t.]{1,20}(?:\w[\w.]{0,400}[ \t]{1,200})?)(?:\\\n\s{0,200})?\bimport\b[ \t]{0,200}"
    + f"(?P<members>{_NAMES})"
    f"|\\bimport[ \\t](?P<modules>{_NAMES})"
    r"""|\b(?:import_module|importorskip)\(\s{0,200}["'](?P<named>\w[\w.]{0,400})["']\s{0,200}\)"""
)


def in_code(pattern: str, source: bytes) -> Iterator[re.Match[str]]:
    """The matches that start outside comments and strings. Each branch of the pattern needs a named group."""
    try:
        text = decode_source(source)
    except (SyntaxError, ValueError, LookupError):  # Running it is what reports the error.
        return
    text = text.replace("\\\\", "").replace("\\'", "").replace('\\"', "")
    yield from (found for found in re.finditer(f"{_NOT_CODE}|{pattern}", text) if found.lastgroup)


def imports(source: bytes) -> Iterator[tuple[int, str]]:
    """Each import's leading dots and dotted name, wherever it stands. `from a import b` gives `a.b`."""
    for found in in_code(_IMPORT, source):
        origin = "".join((found["origin"] or "").split())
        names = re.sub("#.*", "", found["members"] or found["modules"] or found["named"] or "")
        for name in re.findall(r"(?:^|,)[\s(\\]*(\w[\w.]*|\*)", names):
            yield len(origin) - len(origin.lstrip(".")), f"{origin}.{name}".lstrip(".")
