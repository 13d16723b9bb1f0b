"""The adapter's `tilelang.autotune`. There are no times to choose by, so the first that compiles is taken."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

Program = Callable[..., Any]


def autotune(
    *,
    configs: Any,
    ref_prog: Program | None = None,
    supply_prog: Program | None = None,
    manual_check_prog: Program | None = None,
    rtol: float = 1e-2,
    atol: float = 1e-2,
    skip_check: bool = False,
    **timing: Any,
) -> Callable[[Program], Program]:
    def check(kernel: Any, reference: Program) -> None:
        profiler = kernel.get_profiler()
        inputs = supply_prog(profiler._get_params()) if supply_prog else profiler._get_inputs()
        results, expected = _listed(kernel(*inputs)), _listed(reference(*inputs))
        if manual_check_prog:
            manual_check_prog(results, expected)
        else:
            torch.testing.assert_close(results, expected, rtol=rtol, atol=atol, check_dtype=False)

    def decorate(factory: Program) -> Program:
        @functools.cache
        @functools.wraps(factory)
        def tuned(*args: Any, **kwargs: Any) -> Any:
            candidates = _expanded(configs(args, tuple(sorted(kwargs.items()))) if callable(configs) else configs)
            if not candidates:
                raise ValueError("tilelang.autotune has no configuration to try")
            given = set(kwargs) | set(list(inspect.signature(factory).parameters)[: len(args)])
            for number, candidate in enumerate(candidates, 1):
                config = {name: value for name, value in candidate.items() if name not in given}
                try:
                    kernel = factory(*args, **kwargs, **config)
                    break
                except Exception:
                    if number == len(candidates):
                        raise
            if ref_prog and not skip_check:
                check(kernel, ref_prog)
            return kernel.update_tuner_result(math.nan, config, math.nan)

        return tuned

    return decorate


def _expanded(configs: Any) -> list[Mapping[str, Any]]:
    if isinstance(configs, Mapping):
        return [dict(zip(configs, values, strict=True)) for values in itertools.product(*configs.values())]
    return list(configs)


def _listed(results: Any) -> list[Any]:
    return [results] if isinstance(results, torch.Tensor) else list(results)
