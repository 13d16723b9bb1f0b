"""`T.rng_*`: the Philox-4x32-10 generator of Salmon et al., with a stream for each thread."""

import math
from typing import Any, NamedTuple

import numpy as np

from npuq_emulator.interpreter import access, ir
from npuq_emulator.interpreter.core import Core
from npuq_emulator.interpreter.dtypes import FLOAT32, Array
from npuq_emulator.interpreter.expressions import array
from npuq_emulator.interpreter.operations import Table

OPERATIONS = Table()

_WORD = 2**32
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


class _Streams(NamedTuple):
    seed: Array
    sequence: Array
    position: Array
    """Of the next word. Four are made at a time."""


def philox(seed: Array, sequence: Array, position: Array) -> Array:
    """The word at that position of each stream."""
    key = list(divmod(seed, _WORD)[::-1])
    a, b, c, d = *divmod(position // 4, _WORD)[::-1], *divmod(sequence, _WORD)[::-1]
    for _ in range(10):
        (high_a, low_a), (high_c, low_c) = divmod(a * _MULTIPLIERS[0], _WORD), divmod(c * _MULTIPLIERS[1], _WORD)
        a, b, c, d = high_c ^ b ^ key[0], low_c, high_a ^ d ^ key[1], low_a
        key = [(word + step) % _WORD for word, step in zip(key, _KEY_STEPS, strict=True)]
    return np.asarray(np.choose((position % 4).astype(int), [a, b, c, d]), np.uint32)


@OPERATIONS.register("tl.rng_init", lanewise=True, repeatable=False)
def _initialise(core: Core, call: ir.Call) -> None:
    seed, sequence, offset = (
        np.broadcast_to(array(core, arg), core.shape or 1).astype(np.uint64) for arg in call.args[:3]
    )
    streams = _Streams(seed, sequence, (offset + 3) // 4 * 4)
    if core.mask is not None and (old := core.modes.random) and old.seed.shape == core.shape:
        streams = _Streams(*(np.where(core.mask, *pair) for pair in zip(streams, old, strict=True)))
    core.modes.random = streams


def _draw(core: Core) -> _Streams:
    """Where in which stream each lane's number lies. The threads take the iterations of a `T.Parallel` two by two."""
    streams, shape = core.modes.random, core.shape
    threads, count = streams.seed.size, math.prod(shape)
    run = 2 if count % (2 * threads) == 0 else 1
    lane = np.arange(count).reshape(shape[::-1]).T
    thread, turn = lane // run % threads, lane // (run * threads) * run + lane % run
    drawn = _Streams(*(each.T.reshape(-1)[thread] for each in streams))
    active = thread[np.broadcast_to(True if core.mask is None else core.mask, shape)]
    streams.position.T.flat[np.unique(active)] += np.uint64(-(-count // threads))
    return drawn._replace(position=drawn.position + turn.astype(np.uint64))


def _uniform(words: Array) -> Array:
    return np.asarray(words.astype(FLOAT32) * np.float32(1 / _WORD) + np.float32(0.5 / _WORD))


@OPERATIONS.register("tl.rng_rand", "tl.rng_rand_float", lanewise=True, repeatable=False)
def _random(core: Core, call: ir.Call) -> Any:
    seed, sequence, position = (np.atleast_1d(each) for each in _draw(core))
    if not call.args or core.eval(call.args[0]) == "uniform":
        words = philox(seed, sequence, position)
        return access.plain((_uniform(words) if call.args else words).reshape(core.shape))
    # Box and Muller's transform makes two normal numbers of two uniform ones.
    first, second = (_uniform(philox(seed, sequence, position // 2 * 2 + half)) for half in range(2))
    radius, angle = np.sqrt(-2 * np.log(np.maximum(first, 1e-7))), 2 * math.pi * second
    return access.plain((radius * np.where(position % 2, np.cos(angle), np.sin(angle))).reshape(core.shape))
