"""Holds the emulator's estimates against published times.

    python -m tools.estimates ADAPTER MAINLINE

The arguments are the `examples` of tile-ai/tilelang-ascend and `examples/ascend` of TileLang. Most published shapes are
too large to emulate, so a smaller one runs, with whole waves of the same blocks, and its estimate is scaled.
"""

import argparse
import json
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from npuq.formatting import latency
from npuq.models.request import File, Options
from npuq_runner.work import Work
from npuq_worker.sandbox import Limits, ProcessSandbox, SandboxSpec
from npuq_worker.stages import Recorder, Task, execute
from tools.conformance.run import packed

A3, PR, DT = "Ascend910_9391", "Ascend950PR_9589", "Ascend950DT_9582"


@dataclass(frozen=True)
class Run:
    file: str
    soc: str
    params: dict = field(default_factory=dict)
    args: tuple = ()
    driver: str = ""
    """A script to run in the file's place, beside it."""


@dataclass(frozen=True)
class Case:
    name: str
    published_us: float
    run: Run
    scale: float = 1
    byte_scale: float | None = None
    is_fitted: bool = False


def gdn(name, milliseconds, shape, scale, is_fitted=False):
    run = Run(f"linear_attention_and_rnn/opt_gdn/opt_gdn_{name}.py", "Ascend910B1", {"test_configs": [shape]})
    return Case(f"GDN {name}", milliseconds * 1000, run, scale, is_fitted=is_fitted)


def sparse(suffix, microseconds):
    file = "sparse_flash_attention/bench_sfa/bench_sfa.py"
    run = Run(file, A3, args=("--file", f"sparse_flash_attn_pa{suffix}"))
    return Case(f"Sparse attention{suffix.replace('_', ', ', 1)}", microseconds, run)


def driven(file, soc, call, *shapes, dtype="bfloat16"):
    tensors = ", ".join(f"torch.randn({shape}, device='npu').to(torch.{dtype})" for shape in shapes)
    return Run(file, soc, driver=f"import tilelang, torch\nfrom {Path(file).stem} import *\n{call}({tensors})")


def gemm(m, n, k):
    return driven("example_gemm.py", DT, f"tilelang.compile(gemm({m}, {k}, {n}), out_idx=-1)", (m, k), (n, k))


def cast(name, m, n, gb_per_s, scale=1, is_fitted=False):
    run = driven("example_per_token_cast_to_fp8.py", DT, f"per_token_cast_to_fp8({m}, {n})", (m, n), dtype="float32")
    return Case(
        f"Cast to fp8, {name}", m * n * scale * (5 + 4 / 128) / gb_per_s / 1000, run, scale, is_fitted=is_fitted
    )


def gqa(name, microseconds, manual):
    call = f"tilelang.compile(gqa(256, 32, 2048, manual_schedule={manual}), out_idx=-1)"
    run = driven("flash_attention/example_gqa.py", PR, call, (8192, 128), (2048, 128), (2048, 128))
    return Case(name, microseconds, run, 128, 30)


_CHUNKS = 16 * 16 * 16384 / (24 * 128)
_ATTENTION = Run(
    "flash_attention/fa_opt/flash_attn_bhsd_expert_h16_d128.py", A3, {"B": 1, "S": 2048, "q_heads": 12, "kv_heads": 1}
)
CASES = [
    gdn("chunk_cumsum", 1.93, [1, 48, 1024, 128], _CHUNKS / 16, is_fitted=True),
    gdn("chunk_scaled_dot_kkt", 8.76, [1, 6, 512, 128, 128], _CHUNKS, is_fitted=True),
    gdn("wy_fast", 9.92, [1, 6, 512, 128, 128, 128], _CHUNKS, is_fitted=True),
    gdn("solve_tril", 24.89, [1, 6, 512, 128, 128], _CHUNKS, is_fitted=True),
    gdn("chunk_o", 13.19, [1, 6, 512, 128, 128, 128], _CHUNKS, is_fitted=True),
    gdn("chunk_h", 9.38, [1, 24, 2048, 128, 128, 128], 11 * 8),
    *(
        Case(f"Attention, S {length}K", milliseconds * 1000, _ATTENTION, (length / 2) ** 2, length / 2)
        for length, milliseconds in ((32, 46.643), (64, 185.188), (128, 741.211))
    ),
    *map(sparse, ("_baseline", "_developer", "", "_no_cv_pipeline"), (602, 347, 127, 109)),
    Case("MHA", 26.8, Run("flash_attention/example_mha.py", PR, args=("--no-bench",))),
    gqa("GQA", 3030, manual=False),
    gqa("GQA, manual schedule", 3125, manual=True),
    Case("GEMM 1K³", 9.7, gemm(1024, 1024, 1024), is_fitted=True),
    Case("GEMM 4K³", 323, gemm(4096, 4096, 4096), is_fitted=True),
    Case("GEMM 8K³", 2549, gemm(4096, 4096, 4096), 8, 4),
    Case("GEMM 4K x 7K x 2K", 283, gemm(4096, 7168, 2048)),
    cast("1K x 4K", 1024, 4096, 2316, is_fitted=True),
    cast("4K x 4K", 4096, 4096, 3042),
    cast("4K x 8K", 4096, 4096, 3206, scale=2),
    cast("8K x 8K", 4096, 4096, 3295, scale=4),
]


def kernel_of(sandbox, run, adapter, mainline):
    is_mainline = run.soc in (PR, DT)
    file = (mainline if is_mainline else adapter).resolve() / run.file
    bundle = packed(file, file.parent, Options(profile=True, soc=run.soc, args=list(run.args), ignore=["pipe_hazard"]))
    if run.driver:
        bundle |= {
            "path": "driver.py",
            "files": [*bundle["files"], File(path="driver.py", content=run.driver.encode())],
        }
    task = Task(kind="emulator", dialect="mainline" if is_mainline else "adapter", params=run.params, **bundle)
    outcome = execute(sandbox, task, Recorder()).outcome
    if not (kernel := next((each for each in outcome.kernels if each.estimate), None)):
        raise RuntimeError(f"{run.file} gave no estimate: {outcome.summary}")
    return kernel


def row(case, kernel):
    work, estimate = kernel.work, kernel.estimate
    flops = (work.flops or 0) * (1 - (work.padding or 0)) * case.scale
    unique = (work.unique_bytes or 0) * (case.byte_scale or case.scale)
    bound = Work(None, False, flops, flops, 16, None, None, unique).bound_us(case.run.soc)
    low, high = max(bound, estimate.low_us * case.scale), estimate.high_us * case.scale
    return [each / case.published_us for each in (bound, low, high)]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("adapter", type=Path)
    parser.add_argument("mainline", type=Path)
    parser.add_argument("-k", dest="pattern", default="", help="only cases that match this regular expression")
    parser.add_argument("--json", type=Path, help="write each case's work and estimate to this file")
    args = parser.parse_args(argv)
    kernels, held, beaten = {}, [], 0
    print("| Kernel | Chip | Published | Bound | Low | High | Holds |\n|---|---|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessSandbox(SandboxSpec("emulator", limits=Limits(threads=1)), cache=Path(cache)) as sandbox,
    ):
        for case in (each for each in CASES if re.search(args.pattern, each.name)):
            if repr(case.run) not in kernels:
                kernels[repr(case.run)] = kernel_of(sandbox, case.run, args.adapter, args.mainline)
            bound, low, high = row(case, kernels[repr(case.run)])
            held += [] if case.is_fitted else [low <= 1 <= high]
            beaten += bound > 1
            holds = ("yes" if low <= 1 <= high else "**no**") + " (fitted)" * case.is_fitted
            figures = f"{latency(case.published_us)} | {bound:.2f} | {low:.2f} | {high:.2f}"
            print(f"| {case.name} | {case.run.soc.removeprefix('Ascend')} | {figures} | {holds} |", flush=True)
    if args.json:
        args.json.write_text(
            json.dumps({run: each.model_dump(include={"work", "estimate"}) for run, each in kernels.items()})
        )
    print(f"\nThe range holds {sum(held)} of the {len(held)} that were not fitted. Bounds that were beaten: {beaten}.")
    return int(beaten > 0 or sum(held) < 0.8 * len(held))


if __name__ == "__main__":
    raise SystemExit(main())
