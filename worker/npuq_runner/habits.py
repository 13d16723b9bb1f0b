"""What people and language models bring along from CUDA, and how Ascend spells it."""

import re

_ON_A_950, _ON_AN_A2 = "mainline", "adapter"
_ANYWHERE = "anywhere"

_HABITS = {
    r"argument .threads.": {
        _ON_A_950: "On a 950, write `with T.Kernel(blocks) as i, T.SimtVF(threads=128):`.",
        _ON_AN_A2: "An A2 has no threads: write `with T.Kernel(blocks, is_npu=True) as (cid, vid):`.",
    },
    r"T\.Kernel\(.*\bthreads *=(?!.*is_npu)|T\.get_thread_binding|T\.sync_threads": {
        _ON_AN_A2: "An A2 has no threads: write `with T.Kernel(blocks, is_npu=True) as (cid, vid):`, and use T.tile."
    },
    r"1-D core grid": {_ANYWHERE: "Launch one axis, and split its index with // and %."},
    r"use_swizzle|threadblock_swizzle": {_ON_A_950: "Leave T.use_swizzle out: it orders a GPU's blocks."},
    r"(?s)layout for fragment.*T\.(gemm|clear|alloc_fragment)": {
        _ON_A_950: "A 950's T.gemm takes its operands from T.alloc_l1 and sums into T.alloc_l0c."
    },
    r"CUDA target|target *= *.cuda": {_ON_A_950: 'Write target="ascend", with `import tilelang.ascend.language as T`.'},
    r"load_inline|CUDA_HOME|\bnvcc\b": {_ANYWHERE: "An NPU runs no CUDA C++: write the kernel in TileLang or Triton."},
    r"extra\.cuda|\btl\.math\.tanh": {_ANYWHERE: "On Ascend, use `triton.language.extra.cann.libdevice`."},
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|'CUDA' backend|\bis_cuda\b": {
        _ANYWHERE: 'On Ascend the device is "npu": write .npu(), is_npu and torch.npu.'
    },
}


def advice(dialect: str | None, text: str) -> str:
    """For an error with this message and source line."""
    fitting = (spellings for habit, spellings in _HABITS.items() if re.search(habit, text))
    return next(filter(None, (each.get(dialect or _ON_A_950) or each.get(_ANYWHERE) for each in fitting)), "")
