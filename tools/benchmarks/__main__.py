"""`make bench`. Name some groups to run only those. docs/performance.md explains each figure."""

import argparse

from tools.benchmarks import batch, emulated_gemm, emulated_triton, floor, pool, release, store

GROUPS = {group.__name__: group for group in (pool.kernels, pool.overhead, pool.docker, pool.memory)}
GROUPS |= {group.__name__: group for group in (store.scale, store.throughput, store.size, emulated_gemm.emulator)}
GROUPS |= {"triton": emulated_triton.triton, "floor": floor.floor, "release": release.release}
GROUPS["batch"] = batch.batch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
chosen = parser.parse_args().groups or GROUPS
if unknown := set(chosen) - set(GROUPS):
    parser.error(f"no such group: {', '.join(unknown)}")
for name in chosen:
    for figure in GROUPS[name]():
        print(figure, flush=True)
