// CANN's operators, and the few kernels that the tests launch. torch's CPU operators do the arithmetic.

#include <ATen/ATen.h>

#include <cstring>
#include <map>

#include "device.h"

using at::Tensor;
using at::Scalar;
using Sizes = std::vector<int64_t>;

// Made anew for each use: torch_npu frees its descriptors before a captured operator runs.
struct View {
  void *data;
  Sizes sizes, strides;
  at::ScalarType type;
  Tensor operator*() const { return at::from_blob(data, sizes, strides, at::dtype(type).device(at::kCPU)); }
};

static const std::map<int, at::ScalarType> TYPES = {
    {0, at::kFloat}, {1, at::kHalf},    {2, at::kChar},  {3, at::kInt},   {4, at::kByte},
    {6, at::kShort}, {9, at::kLong},    {11, at::kDouble}, {12, at::kBool}, {27, at::kBFloat16},
};

static int run_operator(const std::string &name, Task *arithmetic) {
  note(name);
  // This runs on the thread of torch_npu's task queue, which reports the failure later, and without its code.
  if (setting("failing_operator") == name && applies_here("fault_devices", logical_id())) return fail();
  submit([task = *arithmetic] {
    device.now_us += OPERATOR_US;
    task();
  });
  return 0;
}

// An operator has two entry points. The first takes the operands, and makes what the second runs.
#define OPERATOR(name, operands, arithmetic)                                                  \
  extern "C" int aclnn##name##GetWorkspaceSize(UNPACK operands, long *workspace, Task **task) { \
    *workspace = 0;                                                                           \
    *task = new Task([=] { arithmetic; });                                                    \
    return 0;                                                                                 \
  }                                                                                           \
  extern "C" int aclnn##name(void *, long, Task *task) { return run_operator(#name, task); }
#define UNPACK(...) __VA_ARGS__

static void clear(const Tensor &tensor) {
  if (tensor.nbytes() < FLUSH_BYTES) return (void)tensor.zero_();
  note("flush", tensor.nbytes());
  device.now_us += FLUSH_US;
  device.flushing = true;
}

static Tensor product(const Tensor &a, const Tensor &b) {
  return a.to(at::kFloat).matmul(b.to(at::kFloat)) + int(applies_here("miscomputing"));
}

using T = const View &;
using S = const Scalar &;
using Axes = const Sizes &;

OPERATOR(InplaceZero, (T x), clear(*x))
OPERATOR(InplaceFillScalar, (T x, S value), (*x).fill_(value))
OPERATOR(InplaceCopy, (T x, T source), (*x).copy_(*source))
OPERATOR(InplaceNormal, (T x, float mean, float deviation, long, long), (*x).normal_(mean, deviation))
OPERATOR(InplaceUniform, (T x, double low, double high, long, long), (*x).uniform_(low, high))
OPERATOR(Cast, (T x, int, T out), (*out).copy_(*x))
OPERATOR(Neg, (T x, T out), (*out).copy_(-*x))
OPERATOR(Abs, (T x, T out), (*out).copy_((*x).abs()))
OPERATOR(Relu, (T x, T out), (*out).copy_((*x).relu()))
OPERATOR(Add, (T x, T y, S scale, T out), (*out).copy_((*x).add(*y, scale)))
OPERATOR(Adds, (T x, S y, S scale, T out), (*out).copy_((*x).add(y, scale)))
OPERATOR(Subs, (T x, S y, S scale, T out), (*out).copy_((*x).sub(y, scale)))
OPERATOR(Sub, (T x, T y, S scale, T out), (*out).copy_((*x).sub(*y, scale)))
OPERATOR(Mul, (T x, T y, T out), (*out).copy_(*x * *y))
OPERATOR(Muls, (T x, S y, T out), (*out).copy_(*x * y))
OPERATOR(Clamp, (T x, S low, S high, T out), (*out).copy_((*x).clamp(low, high)))
OPERATOR(NanToNum, (T x, float nan, float high, float low, T out), (*out).copy_((*x).nan_to_num(nan, high, low)))
OPERATOR(IsFinite, (T x, T out), (*out).copy_((*x).isfinite()))
OPERATOR(SWhere, (T mask, T x, T y, T out), (*out).copy_((*x).where(*mask, *y)))
OPERATOR(Flip, (T x, Axes axes, T out), (*out).copy_((*x).flip(axes)))
OPERATOR(Roll, (T x, Axes shifts, Axes axes, T out), (*out).copy_((*x).roll(shifts, axes)))
OPERATOR(Mean, (T x, Axes axes, bool keep, int, T out), (*out).copy_((*x).mean(axes, keep)))
OPERATOR(Matmul, (T x, T y, T out, char), (*out).copy_(product(*x, *y)))
OPERATOR(Mm, (T x, T y, T out, char), (*out).copy_(product(*x, *y)))
OPERATOR(EqScalar, (T x, S value, T out), (*out).copy_(*x == value))
OPERATOR(NeTensor, (T x, T y, T out), (*out).copy_(*x != *y))
OPERATOR(IsClose, (T x, T y, double rtol, double atol, bool nan, T out), (*out).copy_((*x).isclose(*y, rtol, atol, nan)))
OPERATOR(Any, (T x, Axes axes, bool keep, T out), (*out).copy_(axes.empty() ? (*x).any() : (*x).any(axes, keep)))
OPERATOR(All, (T x, Axes axes, bool keep, T out), (*out).copy_(axes.empty() ? (*x).all() : (*x).all(axes, keep)))
OPERATOR(ReduceSum, (T x, Axes axes, bool keep, int, T out), (*out).copy_((*x).sum(axes, keep)))

// The stand-in compiler makes no program, so each kernel's arithmetic is written here, by its name.
static void compute(const std::string &kernel, long blocks, const std::vector<void *> &pointers) {
  auto argument = [&](int index, Sizes sizes, at::ScalarType type = at::kFloat) {
    return at::from_blob(pointers[index], sizes, at::dtype(type).device(at::kCPU));
  };
  if (kernel == "add_kernel") {
    argument(2, {blocks * 512}).copy_(argument(0, {blocks * 512}) + argument(1, {blocks * 512}));
  } else if (kernel == "difference_kernel") {
    argument(2, {blocks * 2048}).copy_(argument(0, {blocks * 2048}) - argument(1, {blocks * 2048}));
  } else if (kernel == "gemm_relu_kernel") {
    const Sizes square = {256, 256};
    argument(2, square).copy_(product(argument(0, square, at::kBFloat16), argument(1, square, at::kBFloat16).t()).relu());
  }
}

static void launch(const std::string &kernel, long blocks, const std::vector<void *> &pointers) {
  note("launch", (long)pointers[0]);
  const std::vector<long> times = numbers("kernel_us", "100");
  // The device waits for the host, unless it is still at a flush or has been given a whole graph.
  device.now_us += times[device.launches++ % times.size()] + (device.flushing || device.replaying ? 0 : DISPATCH_US);
  device.flushing = false;
  const bool faults = number("fault") && setting("failing_operator").empty();
  if (faults && device.launches == number("fault_at_launch", 1) && applies_here("fault_devices", logical_id())) {
    fail();
  } else {
    // A launch comes on the script's thread, whose torch modes are not meant for this arithmetic.
    c10::impl::ForceDispatchKeyGuard plain(c10::default_included_set, c10::default_excluded_set | c10::python_ks);
    compute(kernel, blocks, pointers);
  }
}

extern "C" {

View *aclCreateTensor(long *sizes, long rank, int type, long *strides, long offset, int, long *, long, char *data) {
  const at::ScalarType scalar_type = TYPES.at(type);
  return new View{data + offset * at::elementSize(scalar_type), {sizes, sizes + rank}, {strides, strides + rank}, scalar_type};
}

Scalar *aclCreateScalar(void *value, int type) {
  switch (TYPES.at(type)) {
    case at::kDouble: return new Scalar(*(double *)value);
    case at::kLong: return new Scalar(*(int64_t *)value);
    default: return new Scalar(*(bool *)value);
  }
}

Sizes *aclCreateIntArray(long *values, long count) { return new Sizes(values, values + count); }

int aclrtBinaryLoadFromData(void *, size_t, void *, void **binary) { return *binary = calloc(1, 8), 0; }
int aclrtBinaryGetFunction(void *, const char *name, char **function) { return *function = strdup(name), 0; }

int aclrtLaunchKernelWithHostArgs(char *kernel, unsigned blocks, void *, void *, void **arguments, size_t bytes) {
  const std::vector<void *> pointers(arguments, arguments + bytes / sizeof(void *));
  submit([=] { launch(kernel, blocks, pointers); });
  return 0;
}
}
