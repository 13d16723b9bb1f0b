"""The library functions by which scripts compare, as checks. The function's own answer decides; we add the detail."""

import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.testing
import torch
from torch.testing._comparison import default_tolerances

from npuq_base import patching, poison
from npuq_runner.checks.control import Control
from npuq_runner.checks.evidence import Evidence
from npuq_runner.checks.log import Check, site_of
from npuq_runner.checks.operations import is_plain
from npuq_runner.checks.taint import Taint, merged
from npuq_runner.compare.difference import Difference, Tolerance, compare
from npuq_runner.compare.opinion import Sample
from npuq_runner.reporter import Reporter

_LONGEST_REMARK = 600


@dataclass(frozen=True)
class Comparer:
    owners: tuple[str, ...]
    name: str
    parameters: tuple[str, ...]
    """Its leading parameters. The first two are the values."""
    tolerance: Tolerance | None
    """Its default. `None` stands for torch's, which depends on the dtype."""
    raises: bool
    """Whether it fails by raising `AssertionError`, rather than by returning false."""


_LIMITS = ("rtol", "atol", "equal_nan")
_TILELANG = ("tilelang.utils.tensor", "tilelang.utils", "tilelang.profiler", "tilelang.testing")
_COMPARERS = (
    Comparer(("torch.testing",), "assert_close", ("actual", "expected"), None, raises=True),
    Comparer(("torch",), "allclose", ("input", "other", *_LIMITS), Tolerance(1e-5, 1e-8), raises=False),
    Comparer(("torch.Tensor",), "allclose", ("self", "other", *_LIMITS), Tolerance(1e-5, 1e-8), raises=False),
    Comparer(("torch", "torch.Tensor"), "equal", ("input", "other"), Tolerance(0, 0), raises=False),
    Comparer(("numpy",), "allclose", ("a", "b", *_LIMITS), Tolerance(1e-5, 1e-8), raises=False),
    Comparer(("numpy",), "array_equal", ("a1", "a2", "equal_nan"), Tolerance(0, 0), raises=False),
    Comparer(("numpy",), "array_equiv", ("a1", "a2"), Tolerance(0, 0), raises=False),
    Comparer(("numpy.testing",), "assert_allclose", ("actual", "desired", *_LIMITS), Tolerance(1e-7, 0, True), True),
    Comparer(("numpy.testing",), "assert_array_equal", ("actual", "desired"), Tolerance(0, 0, True), raises=True),
    Comparer(("numpy.testing",), "assert_equal", ("actual", "desired"), Tolerance(0, 0, True), raises=True),
    *(
        Comparer(("numpy.testing",), name, ("actual", "desired", "decimal"), Tolerance(0, atol, True), raises=True)
        for name, atol in (("assert_almost_equal", 1.5e-7), ("assert_array_almost_equal", 1.5e-6))
    ),
    Comparer(
        _TILELANG, "torch_assert_close", ("tensor_a", "tensor_b", "rtol", "atol"), Tolerance(1e-2, 1e-3, True), True
    ),
)


class Comparers:
    def __init__(
        self, evidence: Evidence, control: Control | None, reporter: Reporter, is_made_up: Callable[[], bool]
    ) -> None:
        """`is_made_up` says whether kernels were launched without arithmetic, so that every check has to hold."""
        self._evidence, self._control, self._reporter, self._is_made_up = evidence, control, reporter, is_made_up
        self._provenance = evidence.provenance

    def install(self) -> None:
        for comparer in _COMPARERS:
            for name in comparer.owners:
                owner = torch.Tensor if name == "torch.Tensor" else sys.modules.get(name)
                if original := getattr(owner, comparer.name, None):
                    patching.replace(owner, comparer.name, self._hooked(comparer, original))

    def _hooked(self, comparer: Comparer, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def hook(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True  # For pytest.
            given = dict(zip(comparer.parameters, args, strict=False)) | kwargs
            with self._provenance.pause() as was_paused:
                if was_paused or not self._concerns_the_script(comparer, given, sys._getframe(1).f_code.co_filename):
                    return original(*args, **kwargs)
                success = None if comparer.raises else True
                if self._is_made_up():
                    return success
                try:
                    answer = original(*args, **kwargs)
                except AssertionError as error:
                    if self._observe(comparer, given, False, str(error)):
                        return success
                    raise
                return self._observe(comparer, given, comparer.raises or bool(answer), "The values differ.") or answer

        return hook

    def _concerns_the_script(self, comparer: Comparer, given: Mapping[str, Any], caller: str) -> bool:
        """Libraries compare things for their own purposes too."""
        if comparer.raises or self._reporter.is_users(caller):
            return True
        if control := self._control:
            return site_of(comparer.name, self._reporter.user_location()) in control.asked.held + control.asked.failed
        return bool(self._provenance.of([given.get(name) for name in comparer.parameters[:2]]).origin)

    def _observe(self, comparer: Comparer, given: Mapping[str, Any], passed: bool, complaint: str) -> bool:
        """Whether a control overrules the answer."""
        first, second = (given.get(name) for name in comparer.parameters[:2])
        check = Check(passed, comparer.name, self._reporter.user_location(), remark="" if passed else _brief(complaint))
        if self._control:
            return not passed and self._control.overrules(check.name, check.location, is_of_values=True)
        observed = [self._detailed(check, comparer, given, *pair) for pair in _pairs(first, second)]
        if not passed:
            observed = [each for each in observed if each[0].difference and each[0].difference.mismatched] or observed
            observed = observed[:1] or [(check, self._provenance.of(first), self._provenance.of(second))]
        for check, one, other in observed:
            escaped = self._provenance.escaped
            plain = one.depth >= other.depth and is_plain(one, other, escaped)
            plain = plain or (other.depth >= one.depth and is_plain(other, one, escaped))
            if passed and not check.passed:
                self._evidence.log.record(replace(check, kernels=(*one.origin, *other.origin)))
            else:
                self._evidence.submit(check, one, other, is_plain=plain)
        return False

    def _detailed(
        self, check: Check, comparer: Comparer, given: Mapping[str, Any], first: Any, second: Any
    ) -> tuple[Check, Taint, Taint]:
        one, other = self._evidence.taint_of(first), self._evidence.taint_of(second)
        difference = _difference(comparer, given, first, second, swapped=other.depth > one.depth)
        check = replace(check, difference=difference)
        if difference and difference.unwritten and poison.is_conclusive(difference.dtype):
            # Some comparers let a share of the elements be wrong. None of them may be unwritten.
            check = replace(check, passed=False)
        if difference and difference.mismatched:
            check = replace(check, remark="")
        if difference and difference.total > 1 and difference.largest_expected:
            # This sets elements against expected ones, so whatever the output met before was not its reference.
            weakness = merged([one, other]).weakness_behind_summaries()
            is_invariant = bool(one.summarised or other.summarised) and _is_uniform(second if one.origin else first)
            one, other = (
                replace(each, opinion=weakness, summarised=each.summarised if is_invariant else {})
                if each.origin
                else each
                for each in (one, other)
            )
        return check, one, other


def _as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    return torch.from_numpy(np.require(value, requirements=["C", "W", "E"]))


def _is_uniform(expected: Any) -> bool:
    """As the ones are that a softmax's rows must add up to."""
    values = Sample.of(_as_tensor(expected)).values
    return bool((values == values[0]).all())


def _pairs(first: Any, second: Any) -> Iterator[tuple[Any, Any]]:
    """The values set against each other. Shapes, counts, texts and empty tensors are none."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        for key in first.keys() & second.keys():
            yield from _pairs(first[key], second[key])
    elif _holds_arrays(first) and _holds_arrays(second):
        for pair in zip(first, second, strict=False):
            yield from _pairs(*pair)
    elif any(map(_has_values, (first, second))) and not any(
        0 in getattr(each, "shape", ()) for each in (first, second)
    ):
        yield first, second


def _holds_arrays(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(each, torch.Tensor | np.ndarray) for each in value)


def _has_values(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and _has_values(value[0])
    return isinstance(value, torch.Tensor | np.ndarray | np.floating | float)


def _difference(
    comparer: Comparer, given: Mapping[str, Any], first: Any, second: Any, swapped: bool
) -> Difference | None:
    try:
        tensors: Sequence[torch.Tensor] = [_as_tensor(first), _as_tensor(second)]
        if tensors[0].shape != tensors[1].shape and comparer.name in ("assert_close", "equal", "array_equal"):
            return None
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
        actual, expected = (tensor.expand(shape) for tensor in (tensors[::-1] if swapped else tensors))
        return compare(actual, expected, replace(_tolerance(comparer, given, tensors), swapped=swapped))
    except (TypeError, ValueError, RuntimeError):  # Sparse, ragged or packed values: the answer stands, with no detail.
        return None


def _tolerance(comparer: Comparer, given: Mapping[str, Any], tensors: Sequence[torch.Tensor]) -> Tolerance:
    tolerance = comparer.tolerance or Tolerance(*default_tolerances(*tensors))
    if "decimal" in given:
        return replace(tolerance, atol=1.5 * 10.0 ** -given["decimal"])
    chosen: dict[str, Any] = {name: float(given[name]) for name in ("rtol", "atol") if given.get(name) is not None}
    return replace(tolerance, **chosen, equal_nan=bool(given.get("equal_nan", tolerance.equal_nan)))


def _brief(complaint: str) -> str:
    return " ".join(complaint[:_LONGEST_REMARK].split())
