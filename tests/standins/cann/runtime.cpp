// The driver's and the runtime's entry points that must do something. build.py makes the others, which only succeed.

#include <cstring>
#include <filesystem>
#include <thread>

#include "device.h"

constexpr int BAD_DEVICE = 107001, STREAM_CAPTURED = 107027, NO_SOC = 507008, DRIVER_ERROR = 507899, IN_USE = 87;
constexpr int MAX_DEVICES = 8, CUBE_CORES = 32, L2_BYTES = 128 << 20;

// As in CANN, the folder is fixed when the library loads.
static const std::string log_folder = variable("ASCEND_PROCESS_LOG_PATH", "/nonexistent");
static const bool is_loaded = (note("load"), true);

int fail() {
  device.fault = number("fault");
  device.complaint = setting("complaint");
  note("fault", device.fault);
  if (number("fault_breaks")) std::ofstream(home("scenario/broken")) << logical_id();
  // As in CANN, a thread writes the log a little later.
  std::thread([code = device.fault] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    std::ofstream(log_folder + "/debug/plog/plog-" + std::to_string(getpid()) + "_1.log")
        << "[ERROR] RUNTIME: task failed, retCode=" << code << "\n";
  }).detach();
  return device.fault;
}

static int make_handle(void **handle) {
  *handle = calloc(1, 64);
  return 0;
}

// Fresh memory holds what was there before: here, zeros.
static int allocate(void **memory, size_t bytes) {
  *memory = (void *)(((size_t)calloc(1, bytes + 512) + 511) / 512 * 512);
  return 0;
}

static int wait_for_device() { return device.capture ? STREAM_CAPTURED : device.fault; }

extern "C" {

// Starting

int drvGetDevNum(int *count) {
  *count = MAX_DEVICES;
  return applies_here("held") ? IN_USE : 0;
}

int aclrtGetDeviceCount(int *count) {
  *count = !applies_here("held");
  return *count ? 0 : DRIVER_ERROR;
}

int aclInit() {
  if (applies_here("held") || applies_here("broken") || device.started_in) return NO_SOC;
  device.started_in = getpid();
  note("init");
  return 0;
}

int aclrtSetDevice(int id) { return id ? BAD_DEVICE : device.started_in == getpid() ? 0 : NO_SOC; }
int aclrtGetDevice(int *id) { return *id = 0; }
int aclrtGetCurrentContext(void **context) { return make_handle(context); }

int aclrtSetOpExecuteTimeOut(unsigned seconds) { return note("op_timeout", seconds * 1000L), 0; }
int aclrtSetOpExecuteTimeOutV2(unsigned long microseconds) { return note("op_timeout", microseconds / 1000), 0; }

// Properties

const char *aclrtGetSocName() { return strdup(setting("soc", "Ascend950PR_9589").c_str()); }
int aclsysGetCANNVersion(int, char *version) { return strcpy(version, "9.2.0"), 0; }
int aclsysGetVersionStr(char *, char *version) { return strcpy(version, "9.2.0"), 0; }
int aclrtGetMemInfo(int, size_t *free, size_t *total) { return *free = *total = 8UL << 30, 0; }
int aclrtGetSysParamOpt(int, long *value) { return *value = 0; }
int aclrtCtxGetSysParamOpt(int, long *value) { return *value = 0; }

int aclGetDeviceCapability(int, int which, long *value) {
  const long values[] = {CUBE_CORES, 2 * CUBE_CORES, L2_BYTES};
  return *value = values[which], 0;
}

// Errors

const char *aclGetRecentErrMsg() { return device.complaint.c_str(); }
int aclrtPeekAtLastError() { return device.fault; }
int aclrtGetMemUceInfo(int, void *, size_t, size_t *count) { return *count = 1, 0; }

// Memory

int aclrtMalloc(void **memory, size_t bytes) { return allocate(memory, bytes); }
int aclrtMallocAlign32(void **memory, size_t bytes) { return allocate(memory, bytes); }
int aclrtMallocHost(void **memory, size_t bytes) { return allocate(memory, bytes); }
int aclrtMemcpy(void *to, size_t, void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int aclrtMemcpyAsync(void *to, size_t, void *from, size_t bytes) { return submit([=] { memcpy(to, from, bytes); }), 0; }

// Streams and events

int aclrtCreateStream(void **stream) { return make_handle(stream); }
int aclrtCreateStreamWithConfig(void **stream) { return make_handle(stream); }
int aclrtSynchronizeStream() { return wait_for_device(); }
int aclrtSynchronizeStreamWithTimeout() { return wait_for_device(); }

int aclrtSynchronizeDeviceWithTimeout() {
  note("synchronize");
  device.flushing = false;
  return wait_for_device();
}

int aclrtCreateEventWithFlag(void **event) { return make_handle(event); }
int aclrtCreateEventExWithFlag(void **event) { return make_handle(event); }
int aclrtRecordEvent(double *event) { return *event = device.now_us, 0; }
int aclrtQueryEventStatus(void *, int *status) { return *status = 1, 0; }

int aclrtEventElapsedTime(float *milliseconds, double *start, double *end) {
  *milliseconds = (*end - *start) / 1000;
  return device.fault;
}

// Graphs

int aclmdlRICaptureBegin() { return device.capture = new Graph, 0; }

int aclmdlRICaptureGetInfo(void *, int *status, Graph **graph) {
  *status = device.capture != nullptr;
  if (graph) *graph = device.capture;
  return 0;
}

int aclmdlRICaptureEnd(void *, Graph **graph) {
  *graph = device.capture;
  device.capture = nullptr;
  return 0;
}

int aclmdlRIExecuteAsync(Graph *graph) {
  note("replay");
  device.now_us += DISPATCH_US;
  device.replaying = true;
  for (const Task &task : *graph) task();
  device.replaying = false;
  return 0;
}

// The profiler

int aclprofInit(const char *folder) {
  std::filesystem::create_directories(std::filesystem::path(folder) / "PROF_000001_1_stub" / "device_0");
  return 0;
}

void *aclprofCreateConfig() { return calloc(1, 8); }
int aclprofStart() { return note("profile"), 0; }
int aclprofStop() { return note("profiled"), 0; }
}
