"""The A2/A3 dialect of TileLang (tilelang-ascend), for hosts that have only mainline.

`namespace` puts the adapter's names in mainline's place. `language` and `tracing` turn a kernel into TIR whose calls
are the `operations`. `passes` decide what the adapter's compiler would, and `kernel` hands that to the interpreter.
"""

from npuq_emulator.a2.kernel import Kernel, owns
from npuq_emulator.a2.namespace import activate

__all__ = ["Kernel", "activate", "owns"]
