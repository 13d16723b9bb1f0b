"""Vector clocks: for each core or pipe, the latest of its ticks that is known to have happened."""

from collections.abc import Hashable

Clock = dict[Hashable, int]


def join(clock: Clock, other: Clock) -> None:
    """Make `clock` know all that `other` does."""
    for name, tick in other.items():
        if tick > clock.get(name, 0):
            clock[name] = tick
