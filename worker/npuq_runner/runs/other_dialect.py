"""A package may have kernels for both TileLangs, and a process has one. The others' are left out, and not blamed."""

import ast
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from npuq_base.findings import Code, Finding, SourceLocation
from npuq_runner.errors import Stop
from npuq_runner.job import Job
from npuq_runner.source import expose
from npuq_runner.syntax import Function, hook_call, statements

_CHIPS = {"adapter": "the A2 and A3", "mainline": "the 950"}


class _Absent:
    def __init__(self, refuse: Callable[[], NoReturn]) -> None:
        self._refuse = refuse

    def __call__(self, *args: Any, **options: Any) -> NoReturn:
        self._refuse()

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith(("_", "pytest")):  # Libraries ask any object for these.
            raise AttributeError(name)
        self._refuse()


class OtherDialect:
    def __init__(self, job: Job) -> None:
        self._job, self._request = job, job.request
        self._optional: set[str] = set()
        """The modules that are imported under `try`, where the script expects them to fail."""
        self._hook = expose("absent", lambda file: _Absent(lambda: self._refuse(file)))

    def edit(self, tree: ast.Module, path: Path, source: bytes) -> None:
        tried = (node for each in ast.walk(tree) if isinstance(each, ast.Try) for node in each.body)
        imports = (ast.unparse(node) for node in tried if isinstance(node, ast.Import | ast.ImportFrom))
        self._optional.update(word for text in imports for word in text.replace(".", " ").replace(",", " ").split())
        file, options = path.relative_to(self._job.reporter.root).as_posix(), self._request.options
        if file not in self._request.other_dialect or path.stem in self._optional:
            return
        if options.pytest and not options.dialect:
            self._report(file)
        if options.pytest or path != self._job.path:
            self._leave_out(tree, file)

    def _leave_out(self, tree: ast.Module, file: str) -> None:
        """What needs no TileLang stays, since tests of either dialect may share a reference."""
        absent: set[str] = set()

        def without_tilelang(node: Any) -> list[Any]:
            stand_in = hook_call(self._hook, file, at=node)
            if isinstance(node, ast.Import | ast.ImportFrom):
                return imports_without_tilelang(node, stand_in)
            if isinstance(node, Function) and _uses(absent, *node.decorator_list, node.args):
                return [_assignment(node.name, stand_in)]
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr) and _uses(absent, node):
                names = [e.id for e in ast.walk(node) if isinstance(e, ast.Name) and isinstance(e.ctx, ast.Store)]
                absent.update(names)
                return [_assignment(name, stand_in) for name in names or ["_"]]
            return [node]

        def imports_without_tilelang(node: Any, stand_in: ast.expr) -> list[Any]:
            origins = {each: (getattr(node, "module", None) or each.name).partition(".")[0] for each in node.names}
            gone = [each for each, origin in origins.items() if origin in ("tilelang", "tvm")]
            node.names = [each for each in node.names if each not in gone]
            absent.update(names := [each.asname or each.name.partition(".")[0] for each in gone])
            return [node] * bool(node.names) + [_assignment(name, stand_in) for name in names]

        scopes = [tree, *(each for each in statements(tree) if not isinstance(each, Function))]
        for scope in scopes:
            for block in filter(None, (getattr(scope, name, None) for name in ("body", "orelse"))):
                block[:] = [each for statement in block for each in without_tilelang(statement)]

    def _refuse(self, file: str) -> NoReturn:
        if not self._request.options.pytest:
            raise Stop(self._finding(file))
        if not self._request.options.dialect:
            self._report(file)
        reason = f"{file} is not for {_CHIPS[str(self._request.dialect)]}"
        raise sys.modules["pytest"].skip.Exception(reason, allow_module_level=True)

    def _report(self, file: str) -> None:
        self._job.reporter.publish(self._finding(file))

    def _finding(self, file: str) -> Finding:
        request = self._request
        own, other = sorted(_CHIPS, key=lambda dialect: dialect != request.dialect)
        commands = (f"`npuq submit --pytest {shlex.quote(request.path)} --dialect {each}`" for each in (own, other))
        remedy = f"Run both {' and '.join(commands)}: each skips the other's tests."
        message = f"This file is for {_CHIPS[other]}, and others for {_CHIPS[own]}. One job cannot have both. "
        message += remedy if request.options.pytest else "Give each kind a script of its own."
        return Finding(Code.MIXED_DIALECTS, message, location=SourceLocation(file), verdict="unverified")


def _uses(names: set[str], *nodes: ast.AST) -> bool:
    return any(isinstance(each, ast.Name) and each.id in names for node in nodes for each in ast.walk(node))


def _assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.fix_missing_locations(ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), value))
