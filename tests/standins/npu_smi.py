"""A stand-in for npu-smi: draws its tables, in each family's layout, for the chips of a JSON file."""

import json
import sys
from pathlib import Path

NAMES = {"a2": "910B3", "a3": "Ascend910", "950": "Ascend950PR"}
RULE = "+" + "=" * 90 + "+"


def row(*cells):
    return "| " + " | ".join(f"{cell!s:<24}" for cell in cells) + " |"


def card_of(family, chip):
    """A 950's NPU ID is its logical id."""
    return divmod(chip["id"], 2) if family == "a3" else (chip.get("logical", chip["id"]), 0)


def ids(family, chip):
    """The cells that name a chip: in its first row, in its second, and beside a process."""
    card, index = card_of(family, chip)
    name = chip.get("name", NAMES[family])
    if family == "950":
        return [card, name], ["", ""], card
    return [f"{card}    {name}"], [f"{index}    {chip['id']}" if family == "a3" else index], f"{card}    {index}"


def info(family, chips):
    first, second, owner = {
        "a2": (["NPU   Name"], ["Chip"], "NPU     Chip"),
        "a3": (["NPU   Name"], ["Chip  Phy-ID"], "NPU     Chip"),
        "950": (["NPU ID", "Name"], ["", ""], "NPU ID"),
    }[family]
    yield from [RULE, row("npu-smi 25.2.0      Version: 25.2.0"), RULE]
    yield row(*first, "Health", "Power(W)  Temp(C)  Hugepages-Usage(page)")
    yield row(*second, "Bus-Id", "AICore(%)  Memory-Usage(MB)  HBM-Usage(MB)")
    for chip in chips:
        first, second, _ = ids(family, chip)
        yield from [RULE, row(*first, chip.get("health", "OK"), "-   40   7 / 9")]
        yield row(*second, "NA", f"0   0 / 0   {chip.get('used', 3000)}/ 65536")
    yield from [RULE, row(owner, "Process id", "Process name", "Process memory(MB)"), RULE]
    for chip in chips:
        yield from (row(ids(family, chip)[2], pid, "python", 100) for pid in chip.get("pids", []))
        if not chip.get("pids"):
            yield row(f"No running processes found in NPU {chip['id']}")


def mapping(family, chips):
    columns = {"a2": ["Chip Logic ID"], "a3": ["Chip Logic ID", "Chip Phy-ID"], "950": ["Slot ID", "Chip Phy-ID"]}
    header = ["NPU ID", "Chip ID", *columns[family], "Chip Name"]
    rows = [header]
    for place, chip in enumerate(chips):
        card, index = card_of(family, chip)
        known = {"NPU ID": card, "Chip ID": index, "Chip Logic ID": place, "Chip Name": f"Ascend {NAMES[family]}"}
        rows.append([known.get(column, chip["id"]) for column in header])
        rows.append([card, 2, *["-"] * len(columns[family]), "Mcu"])
    return ("\t" + "".join(f"{cell!s:<31}" for cell in cells) for cells in rows)


def output(host, arguments):
    if "multi-die-policy" in arguments:
        return f"\tMulti-die policy               : {host.get('policy', 'UNION_POLICY')}\n"
    return "\n".join((mapping if "-m" in arguments else info)(host["family"], host["chips"])) + "\n"


if __name__ == "__main__":
    host = json.loads(Path(sys.argv[1]).read_text())
    if host.get("error"):
        sys.exit(host["error"])
    print(output(host, sys.argv[2:]), end="")
