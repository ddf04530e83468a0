// The simulator as Python sees it. Loading the library changes nothing until install() is called.
#include <ATen/Context.h>
#include <torch/csrc/utils/device_lazy_init.h>

#include "sim/access/generator.h"
#include "sim/access/syncs.h"
#include "sim/bridge/kernels.h"
#include "sim/calls/verdicts.h"
#include "sim/core/devices.h"
#include "sim/core/gpu.h"
#include "sim/kernels/emulations.h"
#include "sim/python/bindings.h"
#include "sim/runtime/allocator.h"
#include "sim/runtime/cudart.h"
#include "sim/runtime/device_guard.h"
#include "sim/runtime/hooks.h"
#include "sim/storage/device_storage.h"
#include "sim/storage/pinned.h"
#include "sim/storage/tensor_origins.h"

namespace devcheck::sim {
namespace {

// File names may hold lone surrogates, which pybind11's own conversions refuse.
std::u32string to_path(const py::str& text) {
  std::u32string path(PyUnicode_GetLength(text.ptr()), U'\0');
  for (size_t i = 0; i < path.size(); ++i) {
    path[i] = PyUnicode_ReadChar(text.ptr(), static_cast<Py_ssize_t>(i));
  }
  return path;
}

void bind_start_up(py::module_& m) {
  m.def(
      "set_gpu", [](std::string name, size_t memory, size_t allowance, bool limits_tensors_only,
                    std::map<int, int> attributes) {
        gpu() = {std::move(name), memory, allowance, limits_tensors_only, std::move(attributes)};
      });
  m.def("install", [](py::object reports) {
    set_report_handler(std::move(reports));
    install_device_guard();
    install_hooks();
    install_pinned_memory();
    install_host_origins();
    return install_memory();
  });
  m.def("set_physical_device_count", set_physical_device_count);
  m.def("load_verdicts", load_verdicts);
  m.def(
      "take_over",
      [](const std::string& name, const std::string& key, const std::string& action,
         decltype(RuleSpec::roles) roles, decltype(RuleSpec::waits) waits,
         decltype(RuleSpec::touches) touches, std::string layout, bool promotes, bool may_assert) {
        take_over(
            name, key, action,
            {std::move(roles), std::move(waits), std::move(touches), std::move(layout), promotes,
             may_assert});
      });
  m.def("register_attention_choice", register_attention_choice);
  m.def("register_attention", register_attention);
  m.def("register_dropout", register_dropout);
  m.def("track_lineage", track_lineage);
  m.def("offer_retries", offer_retries);
  m.def("watch_custom_ops", watch_custom_ops);
  m.def("intercept_new_ops", intercept_new_ops);
  m.def("set_auditing", set_auditing);
  m.def("self_test", self_test);
  m.def("stand_in_for_cudart", stand_in_for_cudart);
  m.def("take_launches", [] {
    py::list rows;
    for (const LaunchRecord& each : take_launches()) {
      rows.append(py::make_tuple(each.device, each.stream, each.stream_has_waited, each.refusal));
    }
    return rows;
  });
}

void bind_device(py::module_& m) {
  m.def("visible_devices", visible_devices);
  m.def("start_driver", [] {
    start_driver();
    torch::utils::register_fork_handler_for_device_init(c10::kCUDA);
  });
  m.def("mark_initialised", [] { at::globalContext().lazyInitDevice(c10::kCUDA); });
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

  m.def("revoke", [](const c10::Storage& storage, std::string reason) {
    storage.unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(
        std::move(reason));
  });
  m.def("pin", [](uintptr_t address, size_t bytes) {
    return pin(reinterpret_cast<void*>(address), bytes);
  });
  m.def("unpin", [](uintptr_t address) { return unpin(reinterpret_cast<void*>(address)); });

  m.def("attention_backend_takes", torch::wrap_pybind_function(attention_backend_takes));
  m.def("attention_on", [](int capability) {
    const OtherKernel kernel = (*Locked<OtherAttention>())[capability];
    return py::make_tuple(site_to_python(kernel.site), kernel.bytes_more, kernel.bytes_less);
  });

  m.def("sync_debug_mode", [] { return sync_settings.debug_mode.load(); });
  m.def("set_sync_debug_mode", [](int mode) { sync_settings.debug_mode = mode; });
  m.def("host_waits", torch::wrap_pybind_function(host_waits));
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
  m.def(
      "map_generated_lines",
      [](const py::str& path, const std::map<int, std::pair<py::str, int>>& given) {
        std::map<int, Site> lines;
        for (const auto& [line, place] : given) {
          lines[line] = intern_site(to_path(place.first), place.second);
        }
        map_generated_lines(to_path(path), std::move(lines));
      });
  m.def("user_site", [](const py::str& path, int line) {
    return site_to_python(user_site(to_path(path), line));
  });
  m.def("set_tracking", set_tracking);
  m.def("current_site", [] { return site_to_python(current_site()); });
  m.def("origin", [](const at::Tensor& tensor) { return origin_to_python(origin_of(tensor)); });
  m.def("storage_identity", [](const at::Tensor& tensor) { return storage_identity(tensor); });
  m.def("storage_address", [](const at::Tensor& tensor) { return storage_address(tensor); });
  m.def("begin_epoch", [] { return ++epoch; });
  m.def(
      "record_foreign", [](const c10::Storage& storage) { record_foreign(storage, new_origin()); });
  m.def("keeping_origin", [](const c10::Storage& storage, const py::function& replace_memory) {
    const Origin origin = origin_of(storage);
    py::object result = replace_memory();
    record_foreign(storage, origin);
    return result;
  });
}

}  // namespace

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
      site_to_python(origin.born), site_to_python(origin.root), site_to_python(origin.copied),
      origin.epoch);
}

}  // namespace devcheck::sim

PYBIND11_MODULE(devcheck_sim, m) {
  devcheck::sim::bind_start_up(m);
  devcheck::sim::bind_device(m);
  devcheck::sim::bind_origins(m);
  devcheck::sim::bind_scope(m);
  devcheck::sim::bind_races(m);
  devcheck::sim::bind_flaws(m);
  devcheck::sim::bind_backward(m);
  devcheck::sim::bind_graphs(m);
  devcheck::sim::bind_memory(m);
  devcheck::sim::bind_shapes(m);
  devcheck::sim::bind_timing(m);
  devcheck::sim::bind_work(m);
  devcheck::sim::bind_error_watch(m);
  devcheck::sim::bind_process(m);
}
