"""Parameters that replace a kernel's own arguments, such as `block_m`, wherever the job calls it."""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from npuq_runner.parameters.binding import Parameters, fitting, like
from npuq_runner.source import expose
from npuq_runner.syntax import Function, calls, functions, hook_call, last_name


class KernelArguments:
    def __init__(
        self, parameters: Parameters, root: Path, among: Collection[str], is_kernel: Callable[[Function], bool]
    ) -> None:
        self._parameters, self._taken = parameters, set[str]()
        self._kernels = {name: each for name, each in _functions_in(root, among).items() if is_kernel(each)}
        self._chosen = {name: parameters.match(_settable(each), among) for name, each in self._kernels.items()}
        self.awaited = [each for each in among if any(fitting(each, chosen) for chosen in self._chosen.values())]
        self._hook = expose("tuned", self._tuned)

    def edit(self, tree: ast.Module, path: Path, source: bytes) -> None:
        """One kernel's call of another is traced and not run, so it stays as it is."""
        inside = {node for name, each in functions(tree).items() if name in self._kernels for node in ast.walk(each)}
        for call in list(calls(ast.walk(tree))):
            name = last_name(call.func.value if isinstance(call.func, ast.Subscript) else call.func)
            if self._chosen.get(name) and call not in inside and not isinstance(call.func, ast.Call):
                call.func = hook_call(self._hook, name, call.func, at=call)

    def _tuned(self, name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        positions = [each.arg for each in (*self._kernels[name].args.posonlyargs, *self._kernels[name].args.args)]
        # One that a parser or a function has taken reaches the kernel by the script's own way.
        self._taken.update(set(self._chosen[name].values()) & set(self._parameters.unreached))
        values = {each: self._parameters.take(key) for each, key in self._chosen[name].items() if key in self._taken}

        def call(*args: Any, **options: Any) -> Any:
            given: Mapping[str, Any] = dict(zip(positions, args, strict=False))
            own = [like(value, values[each]) if each in values else value for each, value in given.items()]
            options |= {each: like(options.get(each), value) for each, value in values.items() if each not in given}
            return kernel(*own, *args[len(own) :], **options)

        return call


def _functions_in(root: Path, parameters: Collection[str]) -> dict[str, Function]:
    """Of the files that mention one of the parameters."""
    words = re.compile("|".join(re.escape(each.replace("-", "_")) for each in parameters).encode(), re.IGNORECASE)
    found: dict[str, Function] = {}
    for file in sorted(root.rglob("*.py")):
        with suppress(OSError, SyntaxError, ValueError):  # If the job loads it, that reports the error.
            found |= (
                functions(ast.parse(source)) if b"@" in (source := file.read_bytes()) and words.search(source) else {}
            )
    return found


def _settable(kernel: Function) -> list[str]:
    """Not its tensors. Of Triton's, only its constants."""
    arguments = [*kernel.args.posonlyargs, *kernel.args.args, *kernel.args.kwonlyargs]
    if any("triton" in ast.unparse(each) for each in kernel.decorator_list):
        return [each.arg for each in arguments if each.annotation and last_name(each.annotation) == "constexpr"]
    tensors = {last_name(node.target) for node in ast.walk(kernel) if isinstance(node, ast.AnnAssign)}
    tensors |= {each.arg for each in arguments if each.annotation and "Tensor" in ast.unparse(each.annotation)}
    return [each.arg for each in arguments if each.arg not in tensors]
