"""Decides, before a file runs, where each parameter goes: to an argument, an option, a constant or a kernel."""

import ast
import inspect
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from npuq_base.findings import Code
from npuq_runner.errors import Invalid
from npuq_runner.job import Job
from npuq_runner.parameters.binding import fitting, like
from npuq_runner.parameters.constants import constant_names, replace_constants
from npuq_runner.parameters.kernels import KernelArguments
from npuq_runner.parameters.options import ParserHook, declared_options
from npuq_runner.runs.survey import is_any_kernel
from npuq_runner.wording import listed

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def route(
    job: Job,
    trees: Mapping[Path, ast.Module],
    running: Iterable[ast.AST],
    arguments: Collection[str] | None = None,
    among: Iterable[str] | None = None,
    calls_its_kernels: bool = False,
) -> list[str]:
    """Arrange for options and constants to get their parameters, and return the parameters left for arguments.

    `running` is the code that the job will run. `arguments` are the names that the kind of job binds itself, as far
    as the text shows them; a script has none, and runs as `__main__`.
    """
    parameters = job.parameters
    options = declared_options(running) if parameters.values else []
    constants = [name for tree in trees.values() for name in constant_names(tree, as_main=arguments is None)]
    tiers = {"argument": arguments or (), "option": options, "constant": constants}
    parameters.offer(name for names in tiers.values() for name in names)
    goes_to = {parameter: _tier(parameter, tiers) for parameter in (parameters.values if among is None else among)}

    def bound_for(*wanted: str | None) -> list[str]:
        return [parameter for parameter, tier in goes_to.items() if tier in wanted]

    def edit(tree: ast.Module, path: Path, source: bytes) -> None:
        if path in trees:
            replace_constants(tree, chosen, parameters)

    if chosen := parameters.match(constants, bound_for("constant")):
        job.loader.edits.append(edit)
    awaited = bound_for(*tiers) if arguments is None else list(parameters.values)
    if calls_its_kernels and bound_for(None):
        kernels = KernelArguments(parameters, job.reporter.root, bound_for(None), is_any_kernel)
        job.loader.edits += [kernels.edit] * bool(kernels.awaited)
        awaited += kernels.awaited
    ParserHook(parameters, bound_for("option", None), awaited, job.loader, job.reporter).install()
    if arguments is None and bound_for(None) and not _may_parse(job.request.root, trees):
        parameters.refuse_unreached(awaited)
    return bound_for("argument", None)


def _tier(parameter: str, tiers: Mapping[str, Collection[str]]) -> str | None:
    return next((tier for tier, names in tiers.items() if fitting(parameter, names)), None)


def _may_parse(root: Path, scripts: Iterable[Path]) -> bool:
    files = (path for path in (*scripts, *root.rglob("*.py")) if path.is_file())
    return any(b"add_argument" in path.read_bytes() for path in files)


def named_parameters(signature: inspect.Signature) -> dict[str, inspect.Parameter]:
    return {name: parameter for name, parameter in signature.parameters.items() if parameter.kind not in _VARIADIC}


def arguments_for(wanted: Mapping[str, inspect.Parameter], values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that a function takes, each in the type of its default."""
    return {name: like(parameter.default, values[name]) for name, parameter in wanted.items() if name in values}


def require(owner: str, missing: Collection[str]) -> None:
    if missing:
        example = " ".join(f"-p {name}=..." for name in dict.fromkeys(missing))
        raise Invalid(Code.MISSING_PARAMETER, f"{owner} needs a value for {listed(missing)}: pass {example}")
