"""Runs upstream's examples, unmodified, on the emulator: prints each verdict, and the missing operations by frequency.

    python -m tools.conformance.run FOLDER...

A file is run if it defines a kernel, or if `cases/*.json` names it. A case maps the end of a path to the job's
`params` and to any of its `Options`, or to `{"library": true}` for a file that only others can run. `from` is the
folder, relative to the file's, that the job is submitted from, and `through` the file beside it that runs it.
`package` is a folder of modules that go with it, less the `__init__.py` that would load a compiled library.
`replace` edits the file, where its sizes are out of a parameter's reach. It exits 1 if a verdict is not the one that
`expected.json` gives, which is `passed` for a file that it does not name.
"""

import argparse
import json
import os
import re
import tempfile
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

from npuq.bundle.pack import Limits as BundleLimits
from npuq.bundle.pack import pack
from npuq.dialect import detect_dialect
from npuq.models.request import File, Options
from npuq_base.findings import NO_DOUBT
from npuq_worker.sandbox import Limits, ProcessSandbox, SandboxSpec
from npuq_worker.stages import Task, execute
from tests.support.runner_fixtures import TRITON, Recorder

CASES = {
    ending: case
    for file in sorted(Path(__file__).with_name("cases").glob("*.json"))
    for ending, case in json.loads(file.read_text()).items()
}
EXPECTED = json.loads(Path(__file__).with_name("expected.json").read_text())
_NO_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
_KERNEL = re.compile(rb"\bT\.(Mixed)?Kernel\(|@triton\.jit")
_FIRST_TEST = b"""
def pytest_collection_modifyitems(items):
    items[:] = [each for each in items if not each.get_closest_marker("skip")][:1]
"""
_TEST = re.compile(rb"^\s*def test_", re.MULTILINE)


@dataclass
class Row:
    file: str
    verdict: str
    summary: str
    seconds: float
    missing: list[str]
    tests: dict[str, int]
    findings: list[str]
    log: str
    controls: int
    has_doubt: bool
    reached: list[str]


def case_of(file):
    return next((case for ending, case in CASES.items() if file.match(ending)), None)


def expected_of(name):
    return next((verdict for verdict, files in EXPECTED.items() if any(map(Path(name).match, files))), "passed")


def examples(path):
    """A file that is asked for by name is always run."""
    if path.is_file():
        return [path]
    return [
        file
        for file in sorted(path.rglob("*.py"))
        if (_KERNEL.search(file.read_bytes()) if (case := case_of(file)) is None else not case.get("library"))
    ]


def packed(file, folder, options):
    here = Path.cwd()
    os.chdir(folder)
    try:
        return pack(file.relative_to(folder), options, BundleLimits())
    finally:
        os.chdir(here)


def _modules(package):
    contents = {each: each.read_bytes() for each in package.rglob("*.py")} | {package / "__init__.py": b""}
    return [File(path=each.relative_to(package.parent).as_posix(), content=text) for each, text in contents.items()]


def run(sandbox, compiler, file, name, dialect, timeout, is_sampled):
    case = {key: value for key, value in (case_of(file) or {}).items() if key != "library"}
    params = case.pop("params", {})
    is_test = file.name.startswith("test_") and bool(_TEST.search(file.read_bytes()))
    folder = (file.parent / case.pop("from", ".")).resolve()
    edits = case.pop("replace", {})
    package = case.pop("package", None)
    timeout = max(timeout, case.pop("timeout", 0))
    bundle = packed(file.with_name(case.pop("through", file.name)), folder, Options(**{"pytest": is_test} | case))
    bundle["options"].args += ["-p", "xdist.plugin"] * is_test  # Some ask for its fixtures.
    if is_test and is_sampled:
        bundle["files"].append(File(path="first_test.py", content=_FIRST_TEST))
        bundle["options"].args += ["-p", "first_test"]
    bundle["files"] += _modules((file.parent / package).resolve()) if package else []
    for main in (each for each in bundle["files"] if each.path == bundle["path"]):
        for old, new in edits.items():
            main.content = main.content.replace(old.encode(), new.encode())
    dialect = dialect or detect_dialect(bundle["files"], bundle["path"])
    recorder, start = Recorder(), time.monotonic()
    task = Task(kind="emulator", user="conformance", dialect=dialect, params=params, timeout=timeout, **bundle)
    outcome = execute(sandbox, task, recorder, compiler).outcome
    lacking = [each.message for each in outcome.findings if each.code == "unsupported"]
    return Row(
        name,
        outcome.verdict,
        outcome.summary,
        round(time.monotonic() - start, 1),
        sorted({match[1] if (match := re.search("`(.+)`", message)) else message for message in lacking}),
        dict(Counter(test.outcome for test in outcome.tests)),
        [f"{each.code} at {each.file}:{each.line}: {each.message}" for each in outcome.findings],
        recorder.log[-4000:],
        outcome.controls,
        any(each.severity == "warning" and each.code not in NO_DOUBT for each in outcome.findings),
        [each.compile.reached for each in outcome.kernels],
    )


def show(row, verbose):
    tests = ", ".join(f"{count} {outcome}" for outcome, count in row.tests.items())
    print(f"{row.verdict:14}{row.seconds:6.1f} s  {row.file}" + (f"  ({tests})" if tests else ""), flush=True)
    if row.verdict != "passed":
        print("\n".join(f"{'':24}{line}" for line in [row.summary, *(row.findings if verbose else [])]), flush=True)
        if verbose:
            print(row.log, flush=True)


def totals(rows):
    verdicts = Counter(row.verdict for row in rows)
    print(f"\n{len(rows)} files: " + ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    passed = [row for row in rows if row.verdict == "passed"]
    controlled, doubted = sum(row.controls > 0 for row in passed), sum(row.has_doubt for row in passed)
    print(f"Of those that passed, {controlled} needed a control, and {doubted} have a warning that casts doubt.")
    if surprises := [row for row in rows if row.verdict != expected_of(row.file)]:
        print("\nNot as expected.json says:")
        for row in surprises:
            print(f"  {row.file} is {row.verdict}, not {expected_of(row.file)}")
    if missing := Counter(name for row in rows for name in row.missing):
        print("\nMissing operations, by the number of files that need them:")
        for name, count in missing.most_common():
            print(f"{count:5}  {name}")
    return surprises


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("paths", nargs="+", type=Path, metavar="FOLDER", help="a folder of examples, or one file")
    parser.add_argument("-k", dest="pattern", default="", help="only paths that match this regular expression")
    parser.add_argument("--dialect", choices=["mainline", "adapter", "triton"], help="default: read from each file")
    parser.add_argument("--adapter-python", help="a Python with tilelang-ascend, which then judges what builds")
    parser.add_argument("--first", action="store_true", help="only the first test of each pytest file")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each file")
    parser.add_argument("--cache", type=Path, help="keep lowered kernels here between runs")
    parser.add_argument("--json", type=Path, help="write each file's result to this file, one a line")
    parser.add_argument("-v", "--verbose", action="store_true", help="findings and log of what did not pass")
    args = parser.parse_args(argv)
    for path in args.paths:
        if not path.exists():
            parser.error(f"no such file or folder: {path}")
    found = {file: file.relative_to(path.parent) for path in map(Path.resolve, args.paths) for file in examples(path)}
    chosen = {file: name.as_posix() for file, name in found.items() if re.search(args.pattern, name.as_posix())}
    if not chosen:
        parser.error("found no example to run")

    rows, emulator = [], SandboxSpec("emulator", limits=Limits(threads=1), environment=_NO_PLUGINS)
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessSandbox(emulator, cache=args.cache or Path(scratch), triton=TRITON) as sandbox,
    ):
        spec, cache = SandboxSpec("npu", limits=Limits(threads=1)), args.cache or Path(scratch)
        compiler = args.adapter_python and ProcessSandbox(spec, python=args.adapter_python, cache=cache)
        for file, name in chosen.items():
            rows.append(run(sandbox, compiler, file, name, args.dialect, args.timeout, args.first))
            show(rows[-1], args.verbose)
            if args.json:
                args.json.write_text("".join(json.dumps(asdict(row)) + "\n" for row in rows))
        if compiler:
            compiler.stop()
    return int(bool(totals(rows)))


if __name__ == "__main__":
    raise SystemExit(main())
