"""Takes the code out of a language model's answer."""

import ast
import codecs
import re
import symtable
import textwrap
from contextlib import suppress
from pathlib import Path

from npuq_runner.source import Loader

_FENCED = re.compile(rb"^[ \t]*(?P<fence>`{3,}|~{3,})[^`\n]*\n(?P<code>.*?)(^[ \t]*(?P=fence)|\Z)", re.M | re.S)
_DEFINES_THE_MODEL = re.compile(r"^(class ModelNew\b|ModelNew *=)", re.M)


def parse_answer(loader: Loader, path: Path) -> ast.Module:
    """Prose stands for some of its fenced blocks, which keep their line numbers.

    One is the last to define `ModelNew`, since an answer may correct itself. The others define the names that it needs.
    """
    try:
        return loader.parse(path)
    except SyntaxError:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
        if not (found := list(_FENCED.finditer(text))):
            raise
    blocks = {
        text.count(b"\n", 0, each.start("code")): textwrap.dedent(each["code"].decode(errors="surrogateescape"))
        for each in found
    }
    main = next((line for line in reversed(blocks) if _DEFINES_THE_MODEL.search(blocks[line])), min(blocks))
    names = {line: _names(code) for line, code in blocks.items()}
    chosen = {main}
    others = [*(line for line in reversed(blocks) if line < main), *(line for line in blocks if line > main)]
    while True:
        lacking = set().union(*(names[each][1] for each in chosen)).difference(*(names[each][0] for each in chosen))
        if (needed := next((line for line in others if names[line][0] & lacking), None)) is None:
            break
        chosen.add(needed)
    code = ""
    for line in sorted(chosen):
        code += "\n" * (line - code.count("\n")) + blocks[line]
    path.write_bytes(code.encode(errors="surrogateescape"))
    return loader.parse(path)


def _names(code: str) -> tuple[set[str], set[str]]:
    """The globals that a block defines, and those that it uses."""
    with suppress(SyntaxError, ValueError):
        tables = [symtable.symtable(code, "block", "exec")]
        for table in tables:
            tables += table.get_children()
        defined = {each.get_name() for each in tables[0].get_symbols() if each.is_assigned() or each.is_imported()}
        symbols = (each for table in tables for each in table.get_symbols())
        return defined, {each.get_name() for each in symbols if each.is_global() and each.is_referenced()}
    return set(), set()
