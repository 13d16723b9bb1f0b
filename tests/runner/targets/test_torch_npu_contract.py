"""Every name, argument and phrase of torch_npu's that we rely on is in the real wheel. It is read, not imported."""

import ast
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import npuq_runner.targets

pytestmark = pytest.mark.wheel

OURS = [ast.parse(path.read_text()) for path in Path(npuq_runner.targets.__file__).parent.glob("*.py")]
PACKAGE_OF = {"self.module": "npu", "self._module": "npu", "device_module": "npu", "profiler": "profiler"}
"""The expressions by which our code reaches each package."""


def uses():
    """(package, name, the attribute taken of it, the call made of it) for each use in our source."""
    for tree in OURS:
        parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        for node, parent in parents.items():
            if isinstance(node, ast.Attribute) and (package := PACKAGE_OF.get(ast.unparse(node.value))):
                member = parent.attr if isinstance(parent, ast.Attribute) else None
                yield package, node.attr, member, parent if getattr(parent, "func", None) is node else None
            by_name = isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr")
            if by_name and (package := PACKAGE_OF.get(ast.unparse(node.args[0]))):
                yield package, node.args[1].value, None, None


class Wheel:
    def __init__(self, path):
        self.archive = zipfile.ZipFile(path)

    def tree(self, module):
        names = (f"{module}.py", f"{module}/__init__.py")
        name = next((name for name in names if name in self.archive.NameToInfo), None)
        return name and (name.rpartition("/")[0], ast.parse(self.archive.read(name)))

    def find(self, module, name):
        """The definition that `module` offers under `name`; "native" if that is compiled code; else None."""
        if module.startswith("torch_npu/_C"):
            return "native" if self.is_native(name) else None
        folder, tree = self.tree(module) or (None, ast.Module([], []))
        for node in reversed(tree.body):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
                return node
            if isinstance(node, ast.ImportFrom) and node.module and {name, "*"} & {alias.name for alias in node.names}:
                source = node.module.replace(".", "/")
                if found := self.find(f"{folder}/{source}" if node.level else source, name):
                    return found
        return None

    def is_native(self, text):
        libraries = (
            name for name in self.archive.namelist() if name.endswith(".so") and "torch_npu" in Path(name).name
        )
        return any(text.encode() in self.archive.read(name) for name in libraries)

    def is_in_python(self, text):
        return any(text.encode() in self.archive.read(name) for name in self.archive.namelist() if name.endswith(".py"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if path := os.environ.get("NPUQ_TEST_TORCH_NPU_WHEEL"):
        return Wheel(path)
    folder = tmp_path_factory.mktemp("torch_npu")
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", folder]
    subprocess.run([*download, "torch_npu==2.13.0"], check=True)
    return Wheel(next(folder.glob("*.whl")))


def members(definition):
    names = {getattr(node, "name", None) for node in definition.body}
    return names | {target.id for node in definition.body for target in getattr(node, "targets", ())}


def assert_accepts(definition, call):
    is_class = isinstance(definition, ast.ClassDef)
    if is_class:
        definition = next(node for node in definition.body if getattr(node, "name", "") in ("__new__", "__init__"))
    signature = definition.args
    positional = [argument.arg for argument in signature.args][is_class:]
    keywords = {keyword.arg for keyword in call.keywords}
    assert keywords <= {*positional, *(argument.arg for argument in signature.kwonlyargs)}
    assert len(call.args) <= len(positional)
    assert set(positional[len(call.args) : len(positional) - len(signature.defaults)]) <= keywords


def test_each_name_and_argument_in_our_source_exists(wheel):
    found = list(uses())
    assert {"Event", "set_op_timeout_ms", "NPUGraph", "_ExperimentalConfig"} <= {name for _, name, _, _ in found}
    for package, name, member, call in found:
        definition = wheel.find(f"torch_npu/{package}", name)
        assert definition, f"torch_npu.{package} has no {name}"
        if member:
            assert wheel.is_native(member) if definition == "native" else member in members(definition), member
        if call:
            assert_accepts(definition, call)


def test_what_does_not_exist_is_not_found(wheel):
    assert wheel.find("torch_npu/npu", "set_op_timeout_seconds") is None
    with pytest.raises(AssertionError):
        assert_accepts(wheel.find("torch_npu/npu", "Event"), ast.parse("Event(timed=True)").body[0].value)


def test_the_methods_that_we_call_or_hook_exist(wheel):
    assert {"record", "elapsed_time"} <= members(wheel.find("torch_npu/npu", "Event"))
    assert {"capture_begin", "capture_end", "replay", "reset"} <= members(wheel.find("torch_npu/npu", "NPUGraph"))
    assert wheel.is_native("total_memory")


@pytest.mark.parametrize(
    "text", ["PYTORCH_HAL_BASED_NPU_CHECK", "kernel_details.csv", "trace_view.json", "Duration(us)"]
)
def test_the_variables_and_files_that_we_name_are_its_own(wheel, text):
    assert wheel.is_in_python(text)


@pytest.mark.parametrize("text", ["error code is ", "NPU out of memory. "])
def test_the_phrases_that_we_read_are_its_own(wheel, text):
    assert wheel.is_native(text)
