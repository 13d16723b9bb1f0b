"""The types that the device compiler has each vector instruction for, by the overloads in CANN's `reg_arith.h`."""

from npuq_base.findings import Code
from npuq_emulator.interpreter import dtypes, ir
from npuq_emulator.interpreter.faults import Fault

_FLOATS = ("float16", "float32")
_WIDE = ("int16", "uint16", "int32", "uint32")
_INTEGERS = ("int8", "uint8", *_WIDE)
_ALL = (*_FLOATS, "bfloat16", *_INTEGERS)
_TYPES = {
    "vadd vadds vsub vmax vmaxs vmin": _ALL,
    "vmul": (*_FLOATS, "bfloat16", *_WIDE),
    "vmuls vdiv": (*_FLOATS, *_WIDE),
    # The header has uint16 too, but a build with CANN 9.2.0-beta.2 found no such overload.
    "vmins": tuple(each for each in _ALL if each != "uint16"),
    "vexp vln vsqrt vabsdif vlrelu vprelu": _FLOATS,
    "vabs vneg": (*_FLOATS, "int8", "int16", "int32"),
    "vrelu": (*_FLOATS, "int32"),
    "vshl vshls vshr vshrs": _INTEGERS,
}
_BY_NAME = {f"tl.simd.{name}": types for names, types in _TYPES.items() for name in names.split()}


def require_known(body: ir.Stmt) -> None:
    for stmt in (each for each in ir.walk(body) if isinstance(each, ir.Bind | ir.Store | ir.Evaluate)):
        for call in (each for each in ir.walk(stmt) if isinstance(each, ir.Call) and each.name in _BY_NAME):
            if (dtype := dtypes.split(call.dtype)[0]) not in (types := _BY_NAME[call.name]):
                message = f"CANN 9.2 has no T.{call.name[3:]} for {dtype}. It takes {', '.join(types)}."
                raise Fault(Code.INVALID_KERNEL, message, "compile_error", stmt.location)
