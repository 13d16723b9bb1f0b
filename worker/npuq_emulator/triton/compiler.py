"""Triton-Ascend's own passes, and then AscendNPU-IR's as far as they go without CANN: to planned memory and flags."""

import hashlib
import json
import os
import re
import subprocess
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from triton._C.libtriton import ir
from triton.compiler.compiler import make_backend
from triton.compiler.errors import MLIRCompilationError

from npuq_base import chips, notes
from npuq_emulator.triton.ttir import MEMORIES

_FLAGS = {
    "multibuffer": "enable-auto-multi-buffer",
    "enable_auto_bind_sub_block": "enable-auto-bind-sub-block",
    "enable_hivm_auto_cv_balance": "enable-hivm-auto-cv-balance",
    "sync_solver": "enable-hivm-graph-sync-solver",
    "unit_flag": "enable-hivm-unit-flag-sync",
    "inject_barrier_all": "enable-hivm-inject-barrier-all-sync",
    "inject_block_all": "enable-hivm-inject-block-all-sync",
}
_FLAGS |= {
    name: name.replace("_", "-")
    for name in (
        "disable_auto_inject_block_sync",
        "limit_auto_multi_buffer_of_local_buffer",
        "limit_auto_multi_buffer_only_for_local_buffer",
        "set_workspace_multibuffer",
        "tile_mix_cube_loop",
        "tile_mix_vector_loop",
    )
}
# With threads, its passes race over a kernel that has both cube and vector work, and it crashes now and then.
_ALWAYS = """
    --enable-hfusion-compile --enable-hivm-compile --enable-triton-kernel-compile --enable-memory-display
    --mlir-disable-threading
"""
_OF_THE_LAST_STAGE = re.compile(r"hivmc|Failed to run BiShengIR pipeline")
_JOB = "<job>"
_FORMAT = Path(__file__).read_text(encoding="utf-8")


class Buffer(NamedTuple):
    memory: str
    bytes: int
    end: int
    place: str
    """As MLIR gives a location."""


class Build(NamedTuple):
    ttir: str
    planned: str
    """The compiler's last IR."""
    log: str
    buffers: list[Buffer]
    cached: bool


class Refused(MLIRCompilationError):  # type: ignore[misc]
    """Of the type for which an autotuner skips a configuration."""

    def __init__(self, stage: str, log: str, buffers: list[Buffer]) -> None:
        super().__init__(stage, log)
        self.buffers = buffers


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("triton-ascend", "ascendnpu-ir")}


def build(source: Any, target: Any, settings: dict[str, Any], cache: Path | None, root: str) -> Build:
    """Tracing is never cached: Triton's own key leaves out the values of globals. `root` differs from job to job."""
    backend, context, stages = make_backend(target), ir.context(), dict[str, Any]()
    options = backend.parse_options(settings | {"force_simt_only": False})
    backend.add_stages(stages, options)
    context.disable_multithreading()
    ir.load_dialects(context)
    metadata = {"target": target, "hash": "", **vars(options)}
    module = source.make_ir(options, backend.get_codegen_implementation(), backend.get_module_map(), context)
    ttir = str(stages["ttir"](module, metadata))
    flags = [f"--{flag}={metadata[name]}" for name, flag in _FLAGS.items() if metadata[name] is not None]
    flags += ["--enable-auto-blockify-loop"] * (os.environ.get("TRITON_ALL_BLOCKS_PARALLEL") in ("1", "true"))
    key = repr([_FORMAT, versions(), ttir.replace(root, _JOB), target.arch, flags, options])
    path = cache and cache / hashlib.sha256(key.encode()).hexdigest()
    if not (is_cached := bool(made := path and notes.read(path))):
        made = {"text": json.dumps(_lower(stages["ttadapter"], ttir, metadata, flags)).replace(root, _JOB)}
    assert made
    stage, log, planned, buffers = json.loads(made["text"].replace(_JOB, root))
    if not planned:
        raise Refused(stage, log, list(map(Buffer._make, buffers)))
    if path and not is_cached:
        notes.write(path, made)
    return Build(ttir, planned, log, list(map(Buffer._make, buffers)), is_cached)


def _lower(to_linalg: Any, ttir: str, metadata: dict[str, Any], flags: list[str]) -> tuple[str, str, str, list[Buffer]]:
    try:
        linalg = to_linalg(ttir, metadata)
    except subprocess.CalledProcessError as error:
        return "ConvertTritonIRToLinalgIR", error.stderr.decode(errors="replace"), "", []
    spec = find_spec("ascendnpuir")
    assert spec
    assert spec.origin
    programs, soc = Path(spec.origin).with_name("bin"), metadata["target"].arch
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "kernel.mlir").write_text(re.sub(r', mix_mode = "\w+"', "", linalg), encoding="utf-8")
        command = [f"{programs}/bishengir-compile", "kernel.mlir", f"--target={soc}", *flags, *_ALWAYS.split()]
        run = subprocess.run(
            [*command, "--enable-debug-info", "--save-temps=.", "-o", "kernel"],
            cwd=folder,
            env=os.environ | {"PATH": str(programs)},
            capture_output=True,
            errors="replace",
        )
        lines = [line for line in (run.stdout + run.stderr).splitlines() if not _OF_THE_LAST_STAGE.search(line)]
        lines += [f"Ended by signal {-run.returncode}."] * (run.returncode < 0)
        # It fails for a good kernel too, since the wheel lacks the last stage.
        planned = "".join(each.read_text(encoding="utf-8") for each in folder.glob("module.hivm.opt.mlir"))
        buffers = [each for file in folder.glob("memory_info_*.json") for each in _buffers(file)]
    return "ConvertLinalgRToBinary", "\n".join(lines).strip(), planned, buffers


def _buffers(file: Path) -> list[Buffer]:
    records = json.loads(file.read_bytes()).get("Record") or []
    return [
        Buffer(MEMORIES[space[1]], size, max(each["offset"] or [0]) + size, each["source_location"])
        for each in (each for record in records for each in record.get("memory_info_array") or [])
        if (space := re.search(rf"address_space<({'|'.join(MEMORIES)})>", each["buffer"]))
        and (size := each["extent"] // 8)
    ]


def usage(buffers: list[Buffer], soc: str) -> dict[str, tuple[int, int]]:
    limits = (chips.family_of(soc) or chips.A2).capacities
    ends = {each.memory: each.end for each in sorted(buffers, key=lambda each: each.end)}
    return {name: (end, limits[name]) for name, end in ends.items()}
