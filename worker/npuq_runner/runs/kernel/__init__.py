"""`--kernel`: a kernel and its sizes, with no driver. npuq compiles it, makes its inputs, and checks its outputs."""
