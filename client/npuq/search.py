"""A sweep as a search: the shapes to try, and the best configuration for each."""

import csv
import io
import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npuq.errors import InvalidJob
from npuq.formatting import estimate_of, latency_of, soc_of, used_kernels
from npuq.models.job import Result
from npuq.params import format_params, format_value, parse_value

if TYPE_CHECKING:
    from npuq.job import Job

Point = dict[str, Any]


def read_points(path: str | os.PathLike[str]) -> list[Point]:
    """The rows of a CSV file with a header, or the objects of a JSON Lines file, for `Options(points=...)`."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig").strip("\n")
        points = list(_objects(text) if text.lstrip().startswith(("{", "[")) else _rows(text))
    except OSError as error:
        raise InvalidJob(f"Cannot read {os.fspath(path)}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InvalidJob(f"{os.fspath(path)} is not UTF-8. Save it as CSV UTF-8.") from error
    except (ValueError, csv.Error, RecursionError) as error:
        raise InvalidJob(f"{os.fspath(path)}: {error}") from error
    if not points:
        raise InvalidJob(f"{os.fspath(path)} lists no points. It needs a header, and a row for each.")
    return points


def _objects(text: str) -> Iterator[Point]:
    for number, line in enumerate(text.split("\n"), 1):
        if isinstance(point := parse_value(line), dict):
            yield point
        elif line.strip():
            raise ValueError(f"line {number} is not a JSON object. JSON Lines has a whole one on each line.")


def _rows(text: str) -> Iterator[Point]:
    if text.lower().startswith("sep="):  # Excel's way to name the separator, which the header shows too.
        text = text.partition("\n")[2]
    separator = max(",;\t|", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    names = [name.strip() for name in next(reader, [])]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"the header names {twice[0]} twice.")
    for row in reader:
        cells = {position: cell.strip() for position, cell in enumerate(row) if cell.strip()}
        if any(position >= len(names) or not names[position] for position in cells):
            raise ValueError(f"line {reader.line_num} has a value in a column that the header does not name.")
        if cells:
            yield {names[position]: _cell(cell, separator, reader.line_num) for position, cell in cells.items()}


def _cell(text: str, separator: str, line: int) -> Any:
    """A spreadsheet writes TRUE, spells numbers as its locale does, and may give a whole number decimals."""
    if re.fullmatch(r"-?\d[\d ]*([.,]\d+)*", number := unicodedata.normalize("NFKC", text)):
        is_grouped = re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", number) and ("," in number or separator == ";")
        if is_grouped or separator in number or len(re.findall("[.,]", number)) > 1:
            raise ValueError(f"line {line}: {text} can be read in two ways. Write numbers as 1024 or 0.5.")
        text = number.replace(" ", "").replace(",", ".")
    value = parse_value(text.lower() if text in ("TRUE", "FALSE") else text)
    return int(value) if isinstance(value, float) and value.is_integer() and "e" not in text.lower() else value


def varying(jobs: list[Result]) -> list[str]:
    """The parameters that are not the same in all the jobs."""
    names = dict.fromkeys(name for job in jobs for name in job.params)
    return [name for name in names if len({format_value(job.params.get(name)) for job in jobs}) > 1]


def by_point(jobs: list[Result]) -> list[tuple[Point, list[Result]]]:
    """A sweep's jobs, in groups that can be ranked. An axis that changes the tensors' shapes belongs to the point."""
    shaping = [name for name in dict.fromkeys(name for job in jobs for name in job.params) if _is_shaping(name, jobs)]
    groups: dict[str, tuple[Point, list[Result]]] = {}
    for job in jobs:
        point = job.point | {name: job.params[name] for name in shaping if name in job.params}
        groups.setdefault(format_params(point), (point, []))[1].append(job)
    return list(groups.values())


def _is_shaping(name: str, jobs: list[Result]) -> bool:
    seen = defaultdict(set)
    for job in jobs:
        if job.verdict in ("passed", "compiled", "unverified") and name not in job.point:
            others = format_params({other: value for other, value in job.params.items() if other != name})
            seen[others].add(json.dumps([kernel.shapes for kernel in used_kernels(job)]))
    return any(len(shapes) > 1 for shapes in seen.values())


def winner(jobs: list[Result]) -> Result | None:
    """Of those that passed: by latency if any has one, and else by the estimate's high end."""
    passed = [job for job in jobs if job.verdict == "passed"]
    times = {job.id: time for job in passed if (time := latency_of(job))}
    times = times or {job.id: ends[1] for job in passed if (ends := estimate_of(job))}
    return min((job for job in passed if job.id in times), key=lambda job: times[job.id], default=None)


def best(jobs: Iterable["Job | Result"]) -> list[dict[str, Any]]:
    """Wait for a sweep's jobs, and give what `--save-best` writes: one entry for each point."""
    results = [job if isinstance(job, Result) else job.result() for job in jobs]
    varied, entries = varying(results), []
    for point, tried in by_point(results):
        entry: dict[str, Any] = {"point": point, "config": None}
        if job := winner(tried):
            ends, time = estimate_of(job), latency_of(job)
            entry["config"] = {
                name: value for name, value in job.params.items() if name in varied and name not in point
            }
            entry |= {"by": "latency", "latency_us": time} if time else {"by": "estimate", "estimate_us": ends}
            entry |= {"soc": soc_of(job), "job": job.id}
        entries.append(entry)
    return entries


def without_misfits(jobs: list[Result]) -> list[Result]:
    """A configuration that does not fit on the chip is normal in a search, as long as another does at that point."""
    kept = []
    for _, tried in by_point(jobs):
        misfits = {
            job.id for job in tried if any(f.code == "over_capacity" and f.severity == "error" for f in job.findings)
        }
        kept += [job for job in tried if job.id not in misfits] or tried
    return kept
