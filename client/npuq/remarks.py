"""What the client says of its own accord. Python prints it on standard error, unless the program handles logs."""

import functools
import logging

from npuq.formatting import harmless


@functools.lru_cache(maxsize=256)
def remark(text: str) -> None:
    """Once, though each shard or solution is packed by itself."""
    logging.getLogger("npuq").warning("%s", harmless(text))
