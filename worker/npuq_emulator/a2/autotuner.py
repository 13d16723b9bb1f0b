"""The adapter's `tilelang.autotune`. There are no times to choose by, so it takes the first that works."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch

Program = Callable[..., Any]


@dataclass
class Tuner:
    configs: Any
    ref_prog: Program | None = None
    supply_prog: Program | None = None
    manual_check_prog: Program | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    skip_check: bool = False

    def run(self, factory: Program, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """As the real one does, it tries them all, and skips those that fail to compile, to run or to match."""
        candidates = _expanded(
            self.configs(args, tuple(sorted(kwargs.items()))) if callable(self.configs) else self.configs
        )
        given = set(kwargs) | set(list(inspect.signature(factory).parameters)[: len(args)])
        working, failure = [], Exception("tilelang.autotune has no configuration to try")
        for candidate in candidates:
            config = {name: value for name, value in candidate.items() if name not in given}
            try:
                kernel = factory(*args, **kwargs, **config)
                if self.ref_prog and not self.skip_check:
                    self._check(kernel, self.ref_prog)
                working.append((kernel, config))
            except Exception as error:
                failure = error
        if not working:
            raise failure
        return working[0][0].update_tuner_result(math.nan, working[0][1], math.nan)

    def _check(self, kernel: Any, reference: Program) -> None:
        profiler = kernel.get_profiler()
        inputs = self.supply_prog(profiler._get_params()) if self.supply_prog else profiler._get_inputs()
        results, expected = _listed(kernel(*inputs)), _listed(reference(*inputs))
        if self.manual_check_prog:
            self.manual_check_prog(results, expected)
        else:
            torch.testing.assert_close(results, expected, rtol=self.rtol, atol=self.atol, check_dtype=False)


def autotune(**options: Any) -> Callable[[Program], Program]:
    """Its other options say how to time."""
    tuner = Tuner(**{each.name: options[each.name] for each in fields(Tuner) if each.name in options})

    def decorate(factory: Program) -> Program:
        @functools.wraps(factory)
        @functools.cache
        def tuned(*args: Any, **kwargs: Any) -> Any:
            return tuner.run(factory, args, kwargs)

        vars(tuned)["configs"] = tuner.configs
        return tuned

    return decorate


def _expanded(configs: Any) -> list[Mapping[str, Any]]:
    if isinstance(configs, Mapping):
        return [dict(zip(configs, values, strict=True)) for values in itertools.product(*configs.values())]
    return list(configs)


def _listed(results: Any) -> list[Any]:
    return [results] if isinstance(results, torch.Tensor) else list(results)
