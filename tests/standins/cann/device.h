// A card that is not there. Its memory is the host's, its work is done at once, and its clock is scripted.
//
// A test tells it what to do through one file for each setting, in $ASCEND_HOME_PATH/scenario, and reads what it did
// in $ASCEND_HOME_PATH/journal.jsonl. tests/support/ascend_fixtures.py lists both.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>
#include <vector>

constexpr double OPERATOR_US = 10, FLUSH_US = 1e6, DISPATCH_US = 20;
constexpr long FLUSH_BYTES = 1 << 27;

using Task = std::function<void()>;
using Graph = std::vector<Task>;

struct Device {
  pid_t started_in = 0;  // A runtime does not survive a fork.
  double now_us = 0;
  int fault = 0;  // Once set, every wait for the device returns it.
  std::string complaint;
  long launches = 0;
  bool flushing = false, replaying = false;
  Graph *capture = nullptr;
};
inline Device device;

inline std::string variable(const char *name, const char *otherwise) {
  const char *value = getenv(name);
  return value ? value : otherwise;
}

inline std::string home(const std::string &name) { return variable("ASCEND_HOME_PATH", "") + "/" + name; }
inline std::string logical_id() { return variable("ASCEND_RT_VISIBLE_DEVICES", "null"); }

// Read afresh each time, so that a test can change its mind while a parent stays warm.
inline std::string setting(const std::string &name, const std::string &otherwise = "") {
  std::string value;
  std::getline(std::ifstream(home("scenario/" + name)), value);
  return value.empty() ? otherwise : value;
}

inline std::vector<long> numbers(const std::string &name, const std::string &otherwise = "") {
  std::istringstream words(setting(name, otherwise));
  std::vector<long> found;
  for (long number; words >> number;) found.push_back(number);
  return found;
}

inline long number(const std::string &name, long otherwise = 0) { return numbers(name, std::to_string(otherwise))[0]; }

inline bool applies_here(const std::string &name, const std::string &otherwise = "") {
  return (" " + setting(name, otherwise) + " ").find(" " + logical_id() + " ") != std::string::npos;
}

inline void note(const std::string &event, long amount = 0) {
  std::ostringstream line;
  line << R"({"event": ")" << event << R"(", "pid": )" << getpid() << R"(, "device": )" << logical_id()
       << R"(, "amount": )" << amount << "}\n";
  std::ofstream(home("journal.jsonl"), std::ios::app) << line.str();
}

// Work for the device is recorded during a capture, and otherwise done.
inline void submit(Task task) { device.capture ? device.capture->push_back(task) : task(); }

// Makes the scenario's fault happen on this device, and returns its code.
int fail();
