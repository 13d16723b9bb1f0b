"""A 1024-cubed GEMM on the emulator, against torch's float32 product on the CPU with the same threads.

python -m tests.benchmarks.emulated_gemm
"""

import argparse
import runpy
import statistics
import time
from pathlib import Path

import torch

from npuq_emulator import session

SIZE = 1024
KERNEL = Path(__file__).parents[2] / "kernels" / "gemm_relu.py"


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    session.install()
    session.begin()

    gemm_relu = runpy.run_path(str(KERNEL))["gemm_relu"]
    a, b = torch.randn(2, SIZE, SIZE)
    a16, b16 = a.bfloat16().npu(), b.bfloat16().npu()
    a_half, b_half = a.half().npu(), b.half().npu()
    contenders = {
        "torch, float32 on the CPU": lambda: a @ b.T,
        "kernels/gemm_relu.py": lambda: gemm_relu(a16, b16),
        "a script's own float16 product": lambda: a_half @ b_half.T,
    }
    torch.testing.assert_close(gemm_relu(a16, b16), (a16.float() @ b16.float().T).relu(), rtol=1e-3, atol=1e-3)

    # Turn about, so that a change in the machine's load touches all alike.
    rounds = [[seconds(work) for work in contenders.values()] for _ in range(args.rounds)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, median in zip(contenders, medians, strict=True):
        print(f"{name:32}{median * 1000:8.1f} ms{median / medians[0]:7.2f}x")


if __name__ == "__main__":
    main()
