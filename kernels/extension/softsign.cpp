// Registers torch.ops.demo.softsign. It is made of ATen's operators, so it runs on every device.
#include <Python.h>

#include <ATen/core/Tensor.h>
#include <torch/library.h>

static at::Tensor softsign(const at::Tensor& x) { return x.div(x.abs().add(1)); }

TORCH_LIBRARY(demo, library) { library.def("softsign(Tensor x) -> Tensor", softsign); }

// An empty Python module, so that `import demo_ops` loads this library.
PyMODINIT_FUNC PyInit_demo_ops() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "demo_ops"};
  return PyModule_Create(&module);
}
