"""What a verdict rests on. With several kernels, the weakest speaks for all."""

from dataclasses import dataclass

from npuq.formatting import SYNCHRONISATION, count, used_kernels
from npuq.models.job import Result
from npuq.models.kernel import Kernel

_MOST_OUTPUTS = 4


@dataclass(frozen=True)
class Ground:
    title: str
    word: str
    tone: str
    detail: str


_OF_A_PAIR = Ground(
    "Judged",
    "in three runs",
    "good",
    "One made the inputs, one ran the solution, and one ran the reference and compared. They are the stages below.",
)


def grounds_of(job: Result) -> list[Ground]:
    built = [kernel for kernel in used_kernels(job) if kernel.compile.reached]
    if job.verdict not in ("passed", "compiled", "unverified") or not built:
        return []
    launched = [kernel for kernel in built if kernel.launches]
    is_cpu = bool(job.ran_on and job.ran_on.kind == "cpu")
    ordering = [Ground("Synchronisation", *_ordering(job, launched))] if launched and not is_cpu else []
    return [
        Ground("Compared", *_compared(launched)),
        *ordering,
        *[_OF_A_PAIR] * bool(job.options.get("model") and job.verdict == "passed"),
        Ground("Compiler", *_compiler(launched or built, is_cpu)),
    ]


def _compared(launched: list[Kernel]) -> tuple[str, str, str]:
    if not any(kernel.checked for kernel in launched):
        return "nothing", "warn", "No check compared a kernel's output." if launched else "No kernel was launched."
    outputs = [each for kernel in launched for each in kernel.outputs if each.elements > 0]
    if not outputs:
        return "share unknown", "quiet", "A check compared an output. How much of it is not known."
    if controlled := [f"`{each.name}`" for each in outputs if each.by_control and not each.compared]:
        detail = f"The script ran again with {', '.join(controlled[:_MOST_OUTPUTS])} spoilt, and noticed."
        return "shown by a control", "quiet", f"{detail} How much of it the checks compare is not known."
    outputs.sort(key=lambda each: each.compared * 1000 // each.elements)
    share = 100 * sum(each.compared for each in outputs) // sum(each.elements for each in outputs)
    parts = [
        f"`{each.name}`: {each.compared:,} of {count(each.elements, 'element')}." for each in outputs[:_MOST_OUTPUTS]
    ]
    parts += [f"And {len(outputs) - _MOST_OUTPUTS:,} more."] * (len(outputs) > _MOST_OUTPUTS)
    parts += ["The script ran again with an output spoilt, and noticed."] * any(each.by_control for each in outputs)
    return f"{share}% of the output", "good" if share == 100 else "warn", " ".join(parts)


def _ordering(job: Result, launched: list[Kernel]) -> tuple[str, str, str]:
    ways = {kernel.synchronisation for kernel in launched}
    if ways == {"checked"}:
        return "checked", "good", SYNCHRONISATION["checked"]
    if ways <= {"checked", "automatic"}:
        return "left to the compiler", "quiet", SYNCHRONISATION["automatic"]
    advice = "On a card, a race can pass by luck. `--sanitize` looks for races."
    return "not checked", "warn", advice if job.ran_on and job.ran_on.kind == "npu" else "Nothing looked for races."


def _compiler(kernels: list[Kernel], is_cpu: bool) -> tuple[str, str, str]:
    reached = {kernel.compile.reached for kernel in kernels}
    if reached == {"binary"} and is_cpu:
        return "for the CPU", "quiet", "The host's compiler built it. No Ascend compiler saw it."
    if reached == {"binary"}:
        return "device compiler", "good", "The device's compiler built it."
    if reached == {"lowered"} and all("triton" in (kernel.compile.compiler or "") for kernel in kernels):
        return "Triton's lowering", "quiet", "Triton-Ascend and AscendNPU-IR planned its memory. No binary was made."
    if reached <= {"binary", "lowered"}:
        return "TileLang's lowering", "quiet", "TileLang made its Ascend C. No device compiler saw that."
    return "none", "warn", "It was traced and interpreted. No Ascend compiler saw it."
