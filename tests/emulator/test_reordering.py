"""The hazard checker against an executor that really queues each pipe, on seeded random kernels.

The executor has no clocks. It holds one instruction back for as long as the flags allow, and sees what changes.
"""

import json
import random

PIPES = ("mte2", "v", "mte3")
BUFFERS = ("a", "b", "c")
JOB = """\
import json
import tilelang
import tilelang.language as T
import torch
from npuq_base import diagnostics

heard = []
diagnostics.listeners[:] = [lambda finding: heard[-1].append(finding.code)]
"""
KERNEL = """
@T.prim_func
def kernel(G: T.Tensor((2, 16, 8), "float32"), Out: T.Tensor((2, 16, 8), "float32")):
    with T.Kernel(1, is_npu=True) as (_, vid):
        a, b, c = T.alloc_ub((8,), "float32"), T.alloc_ub((8,), "float32"), T.alloc_ub((8,), "float32")
        with T.Scope("V"):
            {}
heard.append([])
tilelang.compile(kernel)(torch.ones(2, 16, 8).npu(), torch.ones(2, 16, 8).npu())
"""


def random_kernel(rng):
    """Instructions are (pipe, read, written), flags ("set" or "wait", source, target, id) and ("barrier", pipe)."""
    program, pending = [], []
    for number in range(rng.randint(2, 6)):
        one, other = rng.choices(BUFFERS, k=2)
        row = f"[vid, {number}, :]"
        program.append(rng.choice([("mte2", f"G{row}", one), ("v", one, other), ("mte3", one, f"Out{row}")]))
        for _ in range(rng.randint(0, 4)):
            if (draw := rng.random()) < 0.12:
                program.append(("barrier", rng.choice([*PIPES, "all"])))
            elif pending and draw < 0.65:
                program.append(("wait", *pending.pop(rng.randrange(len(pending)))))
            elif (flag := (*rng.sample(PIPES, 2), rng.randrange(2))) not in pending:
                pending.append(flag)
                program.append(("set", *flag))
    return program + [("wait", *flag) for flag in pending]


def in_tilelang(step):
    match step:
        case ("barrier", pipe):
            return f"T.pipe_barrier({pipe!r})"
        case ("set" | "wait" as kind, *flag):
            return f"T.{kind}_flag{tuple(flag)}"
        case ("v", source, target):
            return f"T.tile.abs({target}, {source})"
    return f"T.copy({step[1]}, {step[2]})"


def pipes_of(step):
    kind = step[0]
    pipe = step[2] if kind == "wait" else step[1] if kind in ("set", "barrier") else kind
    return set(PIPES) if pipe == "all" else {pipe}


def execute(program, held=None):
    """What each instruction read, and the order in which each buffer was written."""
    waiting, fired, seen, versions = list(enumerate(program)), [], {}, {}

    def can_run(position, step):
        earlier = [each for number, each in waiting if number < position and pipes_of(each) & pipes_of(step)]
        if step[0] in ("set", "barrier", "v"):
            return not [each for each in earlier if step[0] != "v" or each[0] != "set"]
        # A transfer or a wait may start while earlier transfers are still under way.
        is_next = not any(each[0] in ("wait", "barrier") for each in earlier)
        return is_next and (step[0] != "wait" or step[1:] in fired)

    while waiting:
        ready = [each for each in waiting if can_run(*each)]
        position, step = next((each for each in ready if each[0] != held), ready[0])
        waiting.remove((position, step))
        if step[0] == "set":
            fired.append(step[1:])
        elif step[0] == "wait":
            fired.remove(step[1:])
        elif step[0] in PIPES:
            seen[position] = versions.get(step[1], [None])[-1]
            versions.setdefault(step[2], []).append(position)
    return seen, versions


def test_a_hazard_is_reported_exactly_if_some_order_of_the_pipes_changes_what_is_read(run_job):
    programs = [random_kernel(random.Random(seed)) for seed in range(150)]
    kernels = [KERNEL.format(("\n" + " " * 12).join(map(in_tilelang, program))) for program in programs]
    # Each in a module of its own, since tracing reads a function's whole file.
    files = {f"kernel{number}.py": f"from __main__ import *\n{kernel}" for number, kernel in enumerate(kernels)}
    imports = "".join(f"import {name.removesuffix('.py')}\n" for name in files)
    ran = run_job(f"{JOB}{imports}print(json.dumps(heard))", files=files)
    reported = ["pipe_hazard" in codes for codes in json.loads(ran.log.splitlines()[-1])]
    reorders = [any(execute(each, held) != execute(each) for held in range(len(each))) for each in programs]
    assert [program for program, one, other in zip(programs, reported, reorders, strict=True) if one != other] == []
    assert 30 < sum(reorders) < 120
