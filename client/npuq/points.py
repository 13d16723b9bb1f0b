"""The shapes of a search, from a file as people and their programs save it."""

import csv
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from npuq.errors import InvalidJob
from npuq.formatting import size
from npuq.models.request import MAX_POINTS
from npuq.params import parse_value

Point = dict[str, Any]
_Line = tuple[int, str]

_LONGEST_FILE = 2**20
_SEPARATORS = ",;\t|"
_NAME = re.compile(r"-{0,2}[^\W\d][\w.-]*")
_INDEX = re.compile(r"|#|Unnamed: \d+")
"""What pandas and spreadsheets put above the numbers of the rows."""
_FAILED_FORMULA = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_REMARK = re.compile(rf'[\s"]*(?!{_FAILED_FORMULA.pattern})(#|//|```|(?i:sep)=.\W*$)')
_LINES_ABOVE = 50


def read_points(path: str | os.PathLike[str]) -> list[Point]:
    """The rows of a CSV file with a header, or the objects of a JSON Lines file, for `Options(points=...)`."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(_LONGEST_FILE + 1)
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(f' "{_SEPARATORS}')]
        if len(text) > _LONGEST_FILE or len(lines) > MAX_POINTS:
            raise ValueError(
                f"it is past the limit of {MAX_POINTS:,} lines or {size(_LONGEST_FILE)}. "
                "A sweep takes 256 points, unless NPUQ_MAX_SWEEP_POINTS raises that."
            )
        data = [each for each in lines if not _REMARK.match(each[1])]
        is_json = any(re.match(r'\s*(\{\s*["}]|\[\s*(\{|$))', line) for _, line in data[:2])
        points = list(_objects(data) if is_json else _rows(lines, data))
    except OSError as error:
        raise InvalidJob(f"Cannot read {os.fspath(path)}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InvalidJob(f"{os.fspath(path)} is not UTF-8. Save it as CSV UTF-8.") from error
    except (ValueError, csv.Error, RecursionError) as error:
        raise InvalidJob(f"{os.fspath(path)}: {error}") from error
    if not points:
        raise InvalidJob(f"{os.fspath(path)} lists no points. It needs a header, and a row for each.")
    return points


def _objects(lines: list[_Line]) -> Iterator[Point]:
    for position, (number, line) in enumerate(lines):
        if isinstance(point := parse_value(line), dict):
            yield point
        elif position or line.lstrip().startswith(("{", "[")):  # Else it is a title.
            raise ValueError(f"line {number} is not a JSON object. JSON Lines has a whole one on each line.")


def _rows(lines: list[_Line], data: list[_Line]) -> Iterator[Point]:
    if not data:
        return
    (header_number, header), separator = _find_header(lines, data)
    names = _cells(header, separator)
    if twice := [name for name, many in Counter(names).items() if name and many > 1]:
        raise ValueError(f"the header names {twice[0]} twice.")
    first = next(position for position, name in enumerate(names) if not _INDEX.fullmatch(name))
    for number, line in data:
        cells = _cells(line, separator) if number > header_number else names
        if cells != names:
            if line.count('"') % 2:
                raise ValueError(f"line {number} has a quote that it does not close. A cell is one line.")
            filled = {position: cell for position, cell in enumerate(cells) if cell and position >= first}
            if any(position >= len(names) or not names[position] for position in filled):
                raise ValueError(f"line {number} has a value in a column that the header does not name.")
            if filled:
                yield {names[position]: _cell(cell, separator, number) for position, cell in filled.items()}


def _find_header(lines: list[_Line], data: list[_Line]) -> tuple[_Line, str]:
    """The first of the lines with the most names. A title has fewer, or has spaces in it."""
    top = data[:_LINES_ABOVE]
    # numpy writes the header as a comment.
    comments = [(number, line.lstrip("# ")) for number, line in lines[:_LINES_ABOVE] if number < data[0][0]]
    for candidates in (top, comments[-1:]):
        splits = {line: max(_SEPARATORS, key=partial(_fit, line[1])) for line in candidates}
        widths = {line: _count_names(line[1], separator) for line, separator in splits.items()}
        if most := max(widths.values(), default=0):
            first, *others = (line for line, width in widths.items() if width == most)
            # `Shapes`, above `rows`, above numbers.
            is_title = len(others) == 1 and others[0] != top[-1] and re.match(r'"?[A-Z][a-z]', first[1])
            header = others[0] if is_title else first
            if not any(_is_numbers(line[1], splits[header], most) for line in top if line[0] < header[0]):
                return header, splits[header]
    raise ValueError(f"line {data[0][0]} is no header, and none follows it. A header names the parameters: `m,n`.")


def _is_numbers(line: str, separator: str, least: int) -> bool:
    """Such a line is no title, so a line of words below it is a row."""
    cells = [cell for cell in _cells(line, separator) if cell]
    return len(cells) >= least and all(" " not in cell for cell in cells) and any(cell.isdigit() for cell in cells)


def _fit(line: str, separator: str) -> tuple[int, int]:
    return _count_names(line, separator), len(_cells(line, separator))


def _count_names(line: str, separator: str) -> int:
    names = [cell for cell in _cells(line, separator) if not _INDEX.fullmatch(cell)]
    return len(names) if all(map(_NAME.fullmatch, names)) else 0


def _cells(line: str, separator: str) -> list[str]:
    line = line if '"' in line else re.sub(r" #\s.*", "", line)
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _cell(text: str, separator: str, line: int) -> Any:
    """A spreadsheet writes TRUE, spells numbers as its locale does, and may give a whole number decimals."""
    if _FAILED_FORMULA.fullmatch(text):
        raise ValueError(f"line {line}: {text} is a spreadsheet's error, and no value.")
    if re.fullmatch(r"-?\d[\d ]*([.,]\d+)*", number := unicodedata.normalize("NFKC", text)):
        is_grouped = re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", number) and ("," in number or separator == ";")
        if is_grouped or separator in number or len(re.findall("[.,]", number)) > 1:
            raise ValueError(f"line {line}: {text} can be read in two ways. Write numbers as 1024 or 0.5.")
        text = number.replace(" ", "").replace(",", ".")
    value = parse_value(text.lower() if text in ("TRUE", "FALSE") else text)
    return int(value) if isinstance(value, float) and value.is_integer() and "e" not in text.lower() else value
