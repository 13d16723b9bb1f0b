"""`--model`: a KernelBench or MultiKernelBench pair, with `ModelNew` in the job's file and `Model` in the other."""

import ast
import codecs
import re
import textwrap
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from npuq_base.findings import Code, SourceLocation
from npuq_runner.context import Job
from npuq_runner.errors import Invalid
from npuq_runner.harness.pair import Group, Pair, Side
from npuq_runner.harness.rounds import reseed
from npuq_runner.kinds.fallback import Fallbacks
from npuq_runner.kinds.routing import route
from npuq_runner.syntax import in_scope

_FENCED = re.compile(rb"^[ \t]*(?P<fence>`{3,}|~{3,})[^`\n]*\n(?P<code>.*?)(^[ \t]*(?P=fence)|\Z)", re.M | re.S)
_DEFINES_THE_MODEL = re.compile(rb"^[ \t]*(class ModelNew\b|ModelNew *=)", re.M)


def run_model(job: Job, reference_file: str) -> None:
    reference_path = job.reporter.root / reference_file
    trees = {reference_path: job.loader.parse(reference_path), job.path: _parse_answer(job, job.path)}
    route(job, trees, [node for tree in trees.values() for node in in_scope(tree, as_main=False)], arguments=())

    fallbacks = Fallbacks(job)
    # The reference is built first, out of reach of any global setting that the candidate changes.
    problem = job.loader.load(reference_path)
    reference = _build(job, problem, problem, "Model")
    solution = problem if job.path == reference_path else job.loader.load(job.path)
    job.parameters.refuse_unreached()
    candidate = _build(job, problem, solution, "ModelNew")

    lines = (node.lineno for node in trees[job.path].body if isinstance(node, ast.ClassDef) and node.name == "ModelNew")
    location = SourceLocation(job.request.path, next(lines, None))
    pair = Pair(job, Side("ModelNew", candidate), Side("Model", reference), lambda: _input_groups(problem), location)
    pair.run()
    if job.failed():
        _note_other_weights(job, reference, candidate, location)
    elif job.target.computes:
        fallbacks.judge(pair.launched, location)


def _parse_answer(job: Job, path: Path) -> ast.Module:
    """A language model's answer stands for one of its fenced blocks, which keeps its line numbers.

    That is the last to define `ModelNew`, since an answer may correct itself; else the first.
    """
    try:
        return job.loader.parse(path)
    except SyntaxError:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
        if not (blocks := list(_FENCED.finditer(text))):
            raise
    block = next((each for each in reversed(blocks) if _DEFINES_THE_MODEL.search(each["code"])), blocks[0])
    code = textwrap.dedent(block["code"].decode(errors="surrogateescape")).encode(errors="surrogateescape")
    path.write_bytes(b"\n" * text.count(b"\n", 0, block.start("code")) + code)
    return job.loader.parse(path)


def _needed(module: ModuleType, name: str) -> Any:
    if not callable(found := getattr(module, name, None)):
        raise Invalid(Code.UNKNOWN_FUNCTION, f"{Path(module.__file__ or '').name} must define {name}, for --model.")
    return found


def _build(job: Job, problem: ModuleType, module: ModuleType, name: str) -> Any:
    """The two models get the same weights by drawing the same random numbers."""
    model_class = _needed(module, name)
    reseed(job.request.seed)
    arguments = problem.get_init_inputs() if hasattr(problem, "get_init_inputs") else []
    reseed(job.request.seed)
    model = model_class(*arguments)
    return model.to(job.target.device) if isinstance(model, torch.nn.Module) else model


def _input_groups(problem: ModuleType) -> list[Group]:
    grouped = hasattr(problem, "get_input_groups")
    groups = list(problem.get_input_groups()) if grouped else [_needed(problem, "get_inputs")()]
    if not groups:
        raise Invalid(Code.BAD_INPUTS, "get_input_groups() returned no group of inputs.")
    return [list(group) if isinstance(group, list | tuple) else [group] for group in groups]


def _note_other_weights(job: Job, reference: Any, candidate: Any, location: SourceLocation) -> None:
    if not isinstance(reference, torch.nn.Module) or not isinstance(candidate, torch.nn.Module):
        return
    weights = dict(reference.named_parameters())
    for name, weight in candidate.named_parameters():
        if name in weights and not torch.equal(weight.detach().cpu().to(weights[name].dtype), weights[name].cpu()):
            message = f"The models' {name} differ. They share weights only by creating them in the same order."
            job.reporter.note(Code.WEIGHTS_DIFFER, message, location)
            return
