// The simulator as Python sees it. Loading the library changes nothing until install() is called.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/device_lazy_init.h>
#include <torch/csrc/utils/pybind.h>

#include "sim/bridge/kernels.h"
#include "sim/bridge/views.h"
#include "sim/device/faults.h"
#include "sim/device/generator.h"
#include "sim/device/hooks.h"
#include "sim/device/memory.h"
#include "sim/device/pinned.h"
#include "sim/device/runtime.h"
#include "sim/device/syncs.h"
#include "sim/distributed.h"
#include "sim/kernels/emulations.h"
#include "sim/origins/origins.h"
#include "sim/report.h"

namespace devcheck::sim {
namespace {

// Never released: Python may be gone before static destructors run.
py::handle on_report;
py::handle on_host_access;

// File names may hold lone surrogates, which pybind11's own conversions refuse.
std::u32string to_path(const py::str& text) {
  std::u32string path(PyUnicode_GetLength(text.ptr()), U'\0');
  for (size_t i = 0; i < path.size(); ++i) {
    path[i] = PyUnicode_ReadChar(text.ptr(), static_cast<Py_ssize_t>(i));
  }
  return path;
}

py::object site_to_python(Site site) {
  if (site == 0) {
    return py::none();
  }
  const auto [path, line] = describe_site(site);
  PyObject* file = PyUnicode_FromKindAndData(
      PyUnicode_4BYTE_KIND, path.data(), static_cast<Py_ssize_t>(path.size()));
  return py::make_tuple(py::reinterpret_steal<py::object>(file), line);
}

py::tuple origin_to_python(Origin origin) {
  return py::make_tuple(
      site_to_python(origin.born), site_to_python(origin.root), site_to_python(origin.copied));
}

template <typename Counts>
py::list counts_to_python(const Counts& counts) {
  py::list rows;
  for (const auto& [key, count] : counts) {
    rows.append(py::make_tuple(site_to_python(key.first), key.second, count));
  }
  return rows;
}

void report_host_access(const void* address) {
  const auto allocation = allocation_at(address).value_or(Allocation{-1, 0, {}});
  const py::gil_scoped_acquire gil;
  try {
    on_host_access(int{allocation.device}, allocation.bytes, origin_to_python(allocation.origin));
  } catch (py::error_already_set& error) {
    error.discard_as_unraisable("reporting a host access");
  }
}

c10::DeviceIndex to_index(int device) {
  // Beyond the range, but still an index that no device has.
  return static_cast<c10::DeviceIndex>(std::clamp(device, -1, kMaxDevices));
}

void bind_start_up(py::module_& m) {
  m.def("install", [](size_t memory_limit, py::object reporter, py::object host_access_reporter) {
    on_report = reporter.release();
    on_host_access = host_access_reporter.release();
    install_runtime();
    install_hooks();
    install_pinned_memory();
    install_host_origins();
    return install_memory(memory_limit);
  });
  m.def("catch_host_access", [] { catch_host_access(report_host_access); });
  m.def("set_physical_device_count", set_physical_device_count);
  m.def(
      "take_over", [](const std::string& name, const std::string& key, const std::string& action,
                      decltype(RuleSpec::roles) roles, decltype(RuleSpec::waits) waits,
                      const std::vector<at::ScalarType>& cpu_only,
                      const std::vector<at::ScalarType>& cuda_only) {
        const auto mask = [](const std::vector<at::ScalarType>& dtypes) {
          DtypeMask bits = 0;
          for (const at::ScalarType dtype : dtypes) {
            bits |= DtypeMask{1} << static_cast<int>(dtype);
          }
          return bits;
        };
        take_over(
            name, key, action,
            {std::move(roles), std::move(waits), mask(cpu_only), mask(cuda_only)});
      });
  m.def("register_attention", register_attention);
  m.def("register_dropout", register_dropout);
  m.def("track_lineage", track_lineage);
  m.def("offer_retries", offer_retries);
  m.def("watch_custom_ops", watch_custom_ops);
  m.def("intercept_new_ops", intercept_new_ops);
  m.def("set_auditing", set_auditing);
  m.def("self_test", self_test);
}

void bind_device(py::module_& m) {
  m.def("visible_devices", visible_devices);
  m.def("start_driver", [] {
    start_driver();
    torch::utils::register_fork_handler_for_device_init(c10::kCUDA);
  });
  m.def("forgive_fork", [] {
    forgive_fork();
    torch::utils::set_device_in_bad_fork(c10::kCUDA, false);
  });
  m.def("in_bad_fork", in_bad_fork);
  m.def("current_device", [] { return int{current_device()}; });
  m.def("set_device", [](int device) {
    HANDLE_TH_ERRORS
    set_device(to_index(device));
    END_HANDLE_TH_ERRORS_PYBIND
  });
  m.def("default_generator", [](int device) { return default_generator(to_index(device)); });

  m.def("allocator_address", [] { return reinterpret_cast<uintptr_t>(device_allocator()); });
  m.def("total_memory", total_memory);
  m.def("set_memory_fraction", [](double fraction, int device) {
    set_memory_fraction(to_index(device), fraction);
  });
  m.def("resize_storage", torch::wrap_pybind_function(resize_storage));
  m.def(
      "pin", [](uintptr_t address, size_t bytes) { pin(reinterpret_cast<void*>(address), bytes); });
  m.def("unpin", [](uintptr_t address) { unpin(reinterpret_cast<void*>(address)); });
  m.def("host_view", [](const at::Tensor& tensor) { return HostViews().to_host(tensor); });
  m.def("device_view", [](const at::Tensor& tensor, c10::Device device) {
    HANDLE_TH_ERRORS
    return HostViews().to_device(tensor, resolve(device));
    END_HANDLE_TH_ERRORS_PYBIND
  });

  m.def("sync_debug_mode", [] { return sync_settings.debug_mode.load(); });
  m.def("set_sync_debug_mode", [](int mode) { sync_settings.debug_mode = mode; });
  m.def("set_counting_waits", [](bool on) { return sync_settings.counting.exchange(on); });
  m.def("take_wait_counts", [] { return counts_to_python(take_wait_counts()); });
  m.def("placement_counts", [] { return counts_to_python(placement_counts()); });
}

void bind_origins(py::module_& m) {
  m.def("set_path_rules", [](const std::vector<std::pair<py::str, bool>>& given) {
    std::vector<PathRule> rules;
    for (const auto& [prefix, is_user_code] : given) {
      rules.push_back({to_path(prefix), is_user_code});
    }
    set_path_rules(std::move(rules));
  });
  m.def("is_user_file", [](const py::str& path) { return is_user_file(to_path(path)); });
  m.def("set_tracking", set_tracking);
  m.def("current_site", [] { return site_to_python(current_site()); });
  m.def("origin", [](const at::Tensor& tensor) { return origin_to_python(origin_of(tensor)); });
  m.def("record_foreign", [](const c10::Storage& storage) {
    record_foreign(storage, {current_site()});
  });
  m.def("keeping_origin", [](const c10::Storage& storage, const py::function& replace_memory) {
    const Origin origin = origin_of(storage);
    py::object result = replace_memory();
    record_foreign(storage, origin);
    return result;
  });
}

}  // namespace

std::optional<c10::Device> report(
    const char* kind, const std::string& op, const std::string& detail,
    const std::vector<ReportedOperand>& operands) {
  const py::gil_scoped_acquire gil;
  py::list described;
  for (const ReportedOperand& operand : operands) {
    described.append(
        py::make_tuple(operand.name, at::Tensor(operand.tensor), operand.role, operand.misplaced));
  }
  return on_report(kind, op, detail, described).cast<std::optional<c10::Device>>();
}

}  // namespace devcheck::sim

PYBIND11_MODULE(devcheck_sim, m) {
  devcheck::sim::bind_start_up(m);
  devcheck::sim::bind_device(m);
  devcheck::sim::bind_origins(m);
  devcheck::sim::bind_distributed(m);
}
