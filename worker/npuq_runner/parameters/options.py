"""Parameters that reach the script's argparse parsers, as words on their command lines."""

import argparse
import ast
import json
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from npuq_base import patching
from npuq_base.findings import Code, Finding
from npuq_runner.errors import Invalid, RefusedArguments
from npuq_runner.parameters.binding import Parameters, like
from npuq_runner.reporter import Reporter
from npuq_runner.source import Loader
from npuq_runner.syntax import calls, last_name


def declared_options(nodes: Iterable[ast.AST]) -> list[str]:
    """The options that this code adds to its parsers, as far as its text shows."""
    names = []
    for call in calls(nodes):
        if last_name(call) == "add_argument":
            flags = [flag for flag in _texts(call.args) if flag.startswith("-")]
            destinations = _texts(keyword.value for keyword in call.keywords if keyword.arg == "dest")
            names += [_name(flag) for flag in flags] + destinations
    return names


def pytest_words(parameters: Parameters, nodes: Iterable[ast.AST]) -> list[str]:
    """The words that hand parameters to the options which this code adds to pytest."""
    added = [call for call in calls(nodes) if last_name(call) == "addoption"]
    by_name = {_name(flag): (flag, call) for call in added for flag in _texts(call.args)}
    words = []
    for name, value in parameters.bind(by_name, parameters.values).items():
        flag, call = by_name[name]
        if "store_true" in _texts(keyword.value for keyword in call.keywords if keyword.arg == "action"):
            words += [flag] * bool(like(False, value))
        else:
            words.append(f"{flag}={_word(value)}")
    return words


def _texts(nodes: Iterable[ast.expr]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _name(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


class ParserHook:
    """Hands each parser that the user's code runs the parameters that name its options."""

    def __init__(
        self,
        parameters: Parameters,
        eligible: Collection[str],
        awaited: Collection[str],
        loader: Loader,
        reporter: Reporter,
    ) -> None:
        self._parameters = parameters
        self._eligible = eligible
        self._awaited = awaited
        self._loader = loader
        self._reporter = reporter
        self._depth = 0
        self._parses = 0

    def install(self) -> None:
        def parse_known_args(
            parse: Any, parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None
        ) -> Any:
            if not self._called_by_user():
                return parse(parser, args, namespace)
            words = self._with_parameters(parser, list(sys.argv[1:] if args is None else args))
            self._depth += 1  # A subcommand's parser runs within its parent's.
            try:
                parsed = parse(parser, words, namespace)
            finally:
                self._depth -= 1
            self._parses += self._depth == 0
            if self._depth == 0 and self._parses >= self._loader.mentions(b".parse_args(", b".parse_known_args("):
                self._parameters.refuse_unreached(self._awaited)
            return parsed

        def error(complain: Any, parser: argparse.ArgumentParser, message: str) -> None:
            try:
                complain(parser, message)
            except SystemExit as refusal:
                text = f"The script refused its arguments: {message}"
                finding = Finding(Code.BAD_ARGUMENTS, text, location=self._reporter.user_location(), verdict="invalid")
                raise RefusedArguments(refusal.code, finding) from None

        for hook in (parse_known_args, error):
            patching.wrap(argparse.ArgumentParser, hook.__name__, hook)

    def _called_by_user(self) -> bool:
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename in (__file__, argparse.__file__, patching.__file__):
            frame = frame.f_back
        return self._reporter.is_users(frame.f_code.co_filename)

    def _with_parameters(self, parser: argparse.ArgumentParser, words: list[str]) -> list[str]:
        actions = [action for action in parser._actions if action.option_strings and action.dest != "help"]
        by_name = {action.dest: action for action in actions}
        by_name |= {_name(flag): action for action in actions for flag in action.option_strings}
        added: list[str] = []
        for name, value in self._parameters.bind(by_name, self._eligible).items():
            added += _words(parser, by_name[name], name, value)
        if any(action.nargs in (argparse.PARSER, argparse.REMAINDER) for action in parser._actions):
            return added + words
        end = words.index("--") if "--" in words else len(words)
        return words[:end] + added + words[end:]


def _words(parser: argparse.ArgumentParser, action: argparse.Action, name: str, value: Any) -> Sequence[str]:
    flag = next((flag for flag in action.option_strings if _name(flag) == name), None)
    if action.nargs == 0:
        return _switch(parser, action, flag, name, value)
    flag = flag or action.option_strings[0]
    if value is None or (action.type is bool and isinstance(value, bool)):  # No word is read as None, or as False.
        parser.set_defaults(**{action.dest: value})
        action.required = False
        return []
    values = value if isinstance(value, list) else [value]
    if action.nargs not in (None, argparse.OPTIONAL):
        return [flag, *map(_word, values)]
    return [f"{flag}={_word(each)}" for each in (values if isinstance(action, argparse._AppendAction) else [value])]


def _switch(
    parser: argparse.ArgumentParser, action: argparse.Action, flag: str | None, name: str, value: Any
) -> Sequence[str]:
    """The words for an option that takes no value, named by one of its flags or else by its destination."""
    value = {"True": True, "False": False}.get(value, value) if isinstance(value, str) else value
    if flag and isinstance(action, argparse._CountAction) and isinstance(value, int):
        return [flag] * value
    if flag and value not in (True, False):
        raise Invalid(Code.BAD_PARAMETER, f"{flag} takes no value, so {name} must be true or false, not {value!r}.")
    if flag and value:
        return [flag]
    if not flag:
        parser.set_defaults(**{action.dest: value})
    elif isinstance(action, argparse.BooleanOptionalAction):
        parser.set_defaults(**{action.dest: flag.startswith("--no-")})
    elif isinstance(action.const, bool):
        parser.set_defaults(**{action.dest: not action.const})
    return []


def _word(value: Any) -> str:
    return json.dumps(value) if isinstance(value, list | dict) else str(value)
