"""Reads a file for what it asserts: which comparisons feed each assertion, and which it expects to fail."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

from npuq_runner.checks.operations import GREATER, LESS, LISTINGS
from npuq_runner.syntax import Function, all_functions, calls, functions, in_scope, last_name, lines_of, statements

Definitions = dict[tuple[ast.AST, str], list[ast.expr]]
"""By scope and name, the expressions that the name's value comes from."""

# What these say of a tensor is not its values, so nothing behind them is a comparison of values.
_SIZES = {"len", "numel", "shape", "size"}
_METADATA = _SIZES | {"data_ptr", "device", "dim", "dtype", "element_size", "is_contiguous", "isinstance", "ndim"}
_METADATA |= {"isfinite", "isinf", "isnan", "stride", "type"}
_ASSERTING_A_TRUTH = {"_assert": True, "assert_": True, "assertFalse": False, "assertTrue": True}
_EQUALITY_CALLS = {"eq", "isclose", "ne"}
_ASSERTING_A_RELATION = {
    **dict.fromkeys(("assertAlmostEqual", "assertEqual", "assertListEqual", "assertSequenceEqual")),
    **dict.fromkeys(("assertGreater", "assertGreaterEqual"), 1),
    **dict.fromkeys(("assertLess", "assertLessEqual", "assert_array_less"), 2),
}
"""With the position of the argument that must be the greater, counted from 1."""
_ANSWERING = {"allclose", "array_equal", "equal"}
_MASKING = {"logical_and", "masked_fill", "masked_select", "where"}
_EXITS = ("SystemExit", "exit")
_UNSIGNING = {"abs", "norm", "square"}
_REDUCING = {"float", "item", "max", "mean", "sqrt", "sum"}
_EXPECTING_AN_ERROR = {"assertRaises", "assertRaisesRegex", "assert_raises", "raises"}


@dataclass(frozen=True)
class Claim:
    """An `assert TEST`, an `if` that raises in one of its branches, an exit status, or a call that asserts."""

    holder: ast.Assert | ast.If | ast.IfExp | ast.Call
    scope: ast.AST
    wanted: bool
    """What its test must be, for the script to go on."""

    @property
    def test(self) -> ast.expr:
        """A call that compares two values is its own test."""
        if not isinstance(self.holder, ast.Call):
            return self.holder.test
        return self.holder if last_name(self.holder) in _ASSERTING_A_RELATION else self.holder.args[0]


@dataclass(frozen=True)
class Relation:
    """An expression that sets values against each other."""

    node: ast.Compare | ast.Call
    is_equality: bool
    greater_side: int | None = None
    """The position of the operand that is asked to be the greater."""


class AssertionFinder:
    def __init__(self, tree: ast.Module, source: bytes) -> None:
        """The source's text only tells which searches of the tree can be spared."""
        self._source = source
        self._tree = tree
        self._functions = {each.name: each for each in all_functions(tree)} | functions(tree)
        self._scopes: list[ast.AST] = [tree, *all_functions(tree)]

    @cached_property
    def _definitions(self) -> Definitions:
        definitions: Definitions = defaultdict(list)
        for scope in self._scopes:
            for name, values in _definitions_in(scope, []):
                definitions[scope, name] += values
        return definitions

    def mentions(self, *words: str) -> bool:
        return any(word.encode() in self._source for word in words)

    def claims(self) -> Iterator[Claim]:
        for scope in self._scopes:
            for node in statements(scope):
                if isinstance(node, ast.Assert):
                    yield Claim(node, scope, wanted=True)
                elif isinstance(node, ast.If) and _fails(node.body) != _fails(node.orelse):
                    yield Claim(node, scope, wanted=_fails(node.orelse))
                elif claim := _claim_in(node, scope):
                    yield claim

    def feeding(self, claim: Claim) -> Iterator[ast.expr]:
        """The expressions whose values can flow into a claim, through names and through the file's functions."""
        pending = [(claim.test, claim.scope)]
        seen = set()
        for node, scope in pending:
            if node in seen or self._is_metadata(node, scope):
                continue
            seen.add(node)
            yield node
            if isinstance(node, ast.Name):
                home = scope if (scope, node.id) in self._definitions else self._tree
                pending += [(value, home) for value in self._definitions.get((home, node.id), [])]
            elif isinstance(node, ast.Call) and (callee := self._functions.get(last_name(node))):
                pending += [(value, callee) for value in self._definitions.get((callee, "return"), [])]
            if not (isinstance(node, ast.Compare) and _is_against_none(node)):
                pending += [(child, scope) for child in _operands(node)]

    def _is_metadata(self, node: ast.expr, scope: ast.AST) -> bool:
        """Not so `len(wrong)`, if `wrong` lists the positions at which two tensors differ."""
        if not isinstance(node, ast.Attribute | ast.Call) or last_name(node) not in _METADATA:
            return False
        names = [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]
        sources = [node, *(value for name in names for value in self._definitions.get((scope, name), []))]
        made_by = (call for source in sources for call in calls(ast.walk(source)))
        is_count = last_name(node) in _SIZES and any(last_name(c) in LISTINGS and len(c.args) < 2 for c in made_by)
        return not (is_count or _tests_a_number_for_nan(node))

    def is_distance(self, node: ast.expr, scope: ast.AST, unsigned: bool = False, via: tuple[str, ...] = ()) -> bool:
        """Whether this is plainly the size of a difference, as `(a - b).abs().max()` is."""
        match node:
            case ast.Name(id=name) if name not in via and (values := self._definitions.get((scope, name))):
                return all(self.is_distance(value, scope, unsigned, (*via, name)) for value in values)
            case ast.Call(func=function, args=arguments) if last_name(node) in _UNSIGNING | _REDUCING:
                inner = [*arguments[:1], *([function.value] if isinstance(function, ast.Attribute) else [])]
                unsigned = unsigned or last_name(node) in _UNSIGNING
                return any(self.is_distance(each, scope, unsigned, via) for each in inner)
        return unsigned and isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub)

    def errors_against_limits(self) -> Iterator[tuple[ast.Compare, bool]]:
        """Each `max_diff < tolerance` but those that end a loop, with whether the error is on its left."""
        for scope in self._scopes if self.mentions(*_UNSIGNING) else ():
            loop_tests = {node.test for node in statements(scope) if isinstance(node, ast.While)}
            for node in in_scope(scope):
                if not isinstance(node, ast.Compare) or len(node.ops) > 1 or node in loop_tests:
                    continue
                if (asked := relation(node)) and not asked.is_equality:
                    for error, limit in permutations([node.left, *node.comparators]):
                        if _is_limit(limit) and self.is_distance(error, scope):
                            yield node, error is node.left

    def doubted_lines(self) -> set[int]:
        """Where the script wants a comparison to be false, or allows it to be."""
        tests = [(claim.test, claim.wanted, claim.scope) for claim in self.claims()]
        return {line for test in tests for node in self._doubted(*test) for line in lines_of(node)}

    def lines_expected_to_raise(self) -> set[int]:
        nodes: list[ast.expr | ast.stmt] = []
        for node in ast.walk(self._tree) if self.mentions("raises", "Raises", "except") else ():
            match node:
                case ast.Call() if last_name(node) in _EXPECTING_AN_ERROR:
                    nodes.append(node)
                case ast.With() if any(last_name(item.context_expr) in _EXPECTING_AN_ERROR for item in node.items):
                    nodes += node.body
                case ast.Try() if node.handlers and (_fails(node.orelse) or _fails(node.body)):
                    nodes += node.body
        return {line for node in nodes for line in lines_of(node)}

    def lines_tried(self) -> set[int]:
        """Where the script may catch an error."""
        blocks = (node for scope in self._scopes for node in statements(scope) if isinstance(node, ast.Try))
        return {line for block in blocks if block.handlers for node in block.body for line in lines_of(node)}

    def _doubted(self, test: ast.expr, wanted: bool | None, scope: ast.AST) -> Iterator[ast.expr]:
        """The calls in a test that may be false while it is as wanted. `None` allows either."""
        opposite = None if wanted is None else not wanted
        match test:
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                yield from self._doubted(operand, opposite, scope)
            case ast.Compare(left=left, ops=[operator], comparators=[ast.Constant(value=bool(value))]):
                same = value == isinstance(operator, ast.Is | ast.Eq)
                yield from self._doubted(left, wanted if same else opposite, scope)
            case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() | ast.Is() | ast.IsNot()], comparators=[right]):
                yield from (each for each in (left, right) if last_name(each) in _ANSWERING)
            case ast.BoolOp(op=operator, values=values):
                for operand in values:
                    yield from self._doubted(
                        operand, wanted if wanted == isinstance(operator, ast.And) else None, scope
                    )
            case ast.Name(id=name) if not wanted:
                yield from (value for value in self._definitions.get((scope, name), []) if isinstance(value, ast.Call))
            case ast.Call() if not wanted:
                yield test


def _tests_a_number_for_nan(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) in ("math.isfinite", "math.isnan")


def _claim_in(statement: ast.AST, scope: ast.AST) -> Claim | None:
    match statement:
        case ast.Expr(value=ast.Call(args=[_, _, *_]) as call) if last_name(call) in _ASSERTING_A_RELATION:
            return Claim(call, scope, wanted=True)
        case ast.Expr(value=ast.Call(args=[_, *_]) as call) if last_name(call) in _ASSERTING_A_TRUTH:
            return Claim(call, scope, wanted=_ASSERTING_A_TRUTH[last_name(call)])
        case ast.Expr(value=ast.Call(args=[_]) as call) | ast.Raise(exc=ast.Call(args=[_]) as call):
            return _claim_of_status(call.args[0], call, scope) if last_name(call) in _EXITS else None
        case ast.Return(value=ast.IfExp() as status) if getattr(scope, "name", "") == "main":
            return _claim_of_status(status, None, scope)
    return None


def _claim_of_status(status: ast.expr, call: ast.Call | None, scope: ast.AST) -> Claim | None:
    """`0 if ok else 1`, `not ok` or `int(error > limit)`."""
    match status:
        case ast.IfExp(body=ast.Constant(value=one), orelse=ast.Constant(value=other)) if bool(one) != bool(other):
            return Claim(status, scope, wanted=not one)
        case ast.Call(args=[inner]) if last_name(status) == "int":
            return _claim_of_status(inner, status, scope)
        case ast.UnaryOp(op=ast.Not()) | ast.Compare() if call:
            return Claim(call, scope, wanted=False)
    return None


def _definitions_in(node: ast.AST, conditions: list[ast.expr]) -> Iterator[tuple[str, list[ast.expr]]]:
    """A name, or the returned value, depends on what it is given and on the `if`s around that."""
    for child in ast.iter_child_nodes(node):
        for name, value in _defined_by(child):
            yield name, [value, *(conditions if isinstance(value, ast.Constant) else [])]
        if isinstance(child, ast.stmt | ast.ExceptHandler) and not isinstance(child, Function):
            yield from _definitions_in(child, [*conditions, child.test] if isinstance(child, ast.If) else conditions)


def relation(node: ast.expr) -> Relation | None:
    if _is_sanity_test(node):
        return None
    if isinstance(node, ast.Call) and last_name(node) in _EQUALITY_CALLS:
        return Relation(node, is_equality=True)
    if isinstance(node, ast.Call) and last_name(node) in GREATER | LESS:
        return Relation(node, is_equality=False, greater_side=len(node.args) - (last_name(node) in GREATER))
    if isinstance(node, ast.Call) and last_name(node) in _ASSERTING_A_RELATION:
        greater_side = _ASSERTING_A_RELATION[last_name(node)]
        return Relation(node, greater_side is None, greater_side)
    if not isinstance(node, ast.Compare):
        return None
    if all(isinstance(operator, ast.Eq | ast.NotEq) for operator in node.ops):
        return Relation(node, is_equality=True)
    if all(isinstance(operator, ast.Gt | ast.GtE) for operator in node.ops):
        return Relation(node, is_equality=False, greater_side=0)
    if all(isinstance(operator, ast.Lt | ast.LtE) for operator in node.ops):
        return Relation(node, is_equality=False, greater_side=len(node.ops))
    return None


def _is_limit(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return bool(node.value)
    return not isinstance(node, ast.Call) and any(word in last_name(node).lower() for word in ("tol", "eps", "thresh"))


def is_masking(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.BitAnd)
    return isinstance(node, ast.Subscript) or last_name(node) in _MASKING


def _is_sanity_test(node: ast.expr) -> bool:
    """`x > 0` and `x != 0` set nothing against an expected value."""
    match node:
        case ast.Compare(ops=[ast.Gt() | ast.GtE() | ast.NotEq()], comparators=[ast.Constant(value=0)]):
            return True
        case ast.Compare(left=ast.Constant(value=0), ops=[ast.Lt() | ast.LtE() | ast.NotEq()]):
            return True
        case ast.Call(args=[*_, ast.Constant(value=0)]):
            return last_name(node) in GREATER
    return False


def _is_against_none(node: ast.Compare) -> bool:
    return any(isinstance(each, ast.Constant) and each.value is None for each in node.comparators)


def _fails(block: list[ast.stmt]) -> bool:
    """Whether the block ends by raising an error, or by exiting with a failure."""
    match block:
        case [*_, ast.Assert(test=ast.Constant(value=False))]:
            return True
        case [*_, ast.Raise(exc=ast.expr() as error)] if last_name(error).endswith(("Error", "Exception")):
            return True
        case [*_, ast.Raise(exc=ast.Call(args=[status]) as call) | ast.Expr(value=ast.Call(args=[status]) as call)]:
            failing = isinstance(status, ast.JoinedStr) or (isinstance(status, ast.Constant) and bool(status.value))
            return failing and last_name(call) in ("SystemExit", "exit", "fail")
    return False


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            yield child
        else:
            yield from _operands(child)


def _defined_by(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Return(value=ast.expr() as value):
            yield "return", value
            return
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="append"), args=[value])):
            yield name, value
            return
        case ast.Assign(targets=targets, value=value):
            pass
        case ast.AugAssign(target=target, value=value) | ast.AnnAssign(target=target, value=ast.expr() as value):
            targets = [target]
        case ast.For(target=target, iter=value):
            targets = [target]
        case _:
            return
    for each in targets:
        yield from ((name.id, value) for name in ast.walk(each) if isinstance(name, ast.Name))
