"""A stand-in for torch_npu: the emulated `npu` device, made to behave as hardware does and as the scenario says."""

import sys

import scripted_device
import scripted_launcher
import scripted_profiler

scripted_device.install()
scripted_launcher.install()
sys.modules["torch_npu"].profiler = sys.modules["torch_npu.profiler"] = scripted_profiler
