"""An estimate of when each pipe of a block works. Nothing here is a measurement."""

from npuq_emulator.timeline.summary import Timeline

__all__ = ["Timeline"]
