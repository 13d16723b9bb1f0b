"""Parses npu-smi's tables. Columns move between chips and driver versions, so each is found by its header."""

import re
from dataclasses import dataclass

_MEMORY = re.compile(r"(\d+)\s*/\s*(\d+)")


class SmiError(Exception):
    """npu-smi did not run, or did not print a table that we know."""


@dataclass(frozen=True)
class InfoRow:
    card: int
    chip: int | None
    """The 950 has one chip to an id, and shows none."""
    physical_id: int | None
    name: str
    health: str
    memory_used_mb: int | None
    memory_total_mb: int | None
    pids: tuple[int, ...]


@dataclass(frozen=True)
class MapRow:
    card: int
    chip: int
    slot: int | None
    logical_id: int | None
    physical_id: int | None
    name: str


def parse_version(text: str) -> str | None:
    found = re.search(r"Version:\s*([\w.]+)", text)
    return found[1] if found else None


def parse_info(text: str) -> list[InfoRow]:
    """The output of `npu-smi info`: two rows a chip, then a table of processes."""
    rows = [_cells(line) for line in text.splitlines() if line.strip().startswith("|")]
    try:
        start = next(index for index, cells in enumerate(rows) if "Health" in cells)
        end = next((index for index, cells in enumerate(rows) if "Process id" in cells), len(rows))
        header, second_header, *chips = rows[start:end]
        column = header.index("Health")
        id_names = " ".join(second_header[:column]).split()
        processes = _processes(rows[end:])
        return [_chip(*pair, column, id_names, processes) for pair in zip(chips[::2], chips[1::2], strict=True)]
    except (StopIteration, ValueError, IndexError) as error:
        raise SmiError(f"`npu-smi info` printed no table of devices: {text.strip()[:300]}") from error


def parse_map(text: str) -> list[MapRow]:
    """The output of `npu-smi info -m`, less the cards' management controllers."""
    lines = [re.split(r"\s{2,}|\t", line.strip()) for line in text.splitlines()]
    header = next((cells for cells in lines if "NPU ID" in cells), [])
    rows = [dict(zip(header, cells, strict=True)) for cells in lines if cells != header and len(cells) == len(header)]
    try:
        return [
            MapRow(
                card=int(row["NPU ID"]),
                chip=int(row["Chip ID"]),
                slot=_number(row.get("Slot ID")),
                logical_id=_number(row.get("Chip Logic ID")),
                physical_id=_number(row.get("Chip Phy-ID")),
                name=row["Chip Name"],
            )
            for row in rows
            if row["Chip Name"] != "Mcu"
        ]
    except (KeyError, ValueError) as error:
        raise SmiError(f"`npu-smi info -m` printed an unknown table: {text.strip()[:300]}") from error


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip().strip("|").split("|")]


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def _chip(
    first: list[str], second: list[str], column: int, id_names: list[str], processes: list[tuple[list[int], int]]
) -> InfoRow:
    card, name = " ".join(first[:column]).split(maxsplit=1)
    ids = dict(zip(id_names, " ".join(second[:column]).split(), strict=False))
    chip = _number(ids.get("Chip"))
    used, total = (_MEMORY.findall(second[-1]) or [(None, None)])[-1]
    return InfoRow(
        card=int(card),
        chip=chip,
        physical_id=_number(ids.get("Phy-ID") or ids.get("Device")),
        name=name,
        health=first[column],
        memory_used_mb=_number(used),
        memory_total_mb=_number(total),
        pids=tuple(pid for owner, pid in processes if owner in ([int(card)], [int(card), chip or 0])),
    )


def _processes(rows: list[list[str]]) -> list[tuple[list[int], int]]:
    """Each process's card and chip, and its id."""
    if not rows:
        return []
    column = rows[0].index("Process id")
    return [
        ([int(word) for word in " ".join(cells[:column]).split()], int(cells[column]))
        for cells in rows[1:]
        if len(cells) > column and cells[column].isdecimal()
    ]
