#include <torch/csrc/Dtype.h>

#include "sim/access/timing.h"
#include "sim/calls/costs.h"
#include "sim/calls/views.h"
#include "sim/core/devices.h"
#include "sim/core/fork_safe.h"
#include "sim/python/bindings.h"
#include "sim/python/python_scope.h"
#include "sim/races/timelines.h"
#include "sim/storage/host_account.h"
#include "sim/storage/made_up.h"
#include "sim/storage/pinned.h"
#include "sim/storage/tensor_origins.h"

namespace devcheck::sim {
namespace {

// As _devcheck/timing/calls.py reads it: a tuple for a tensor, and a list for a list.
py::object describe(const c10::IValue& value) {
  if (value.isTensor() && value.toTensor().defined()) {
    py::list parts;
    for (const at::Tensor& it : dense_parts(value.toTensor())) {
      const bool is_direct = it.is_cpu() && is_pinned(it.storage().data());
      parts.append(
          py::make_tuple(
              py::tuple(py::cast(it.sizes().vec())), py::tuple(py::cast(it.strides().vec())),
              c10::toString(it.scalar_type()), it.itemsize(), it.get_device(), is_direct));
    }
    return has_parts(value.toTensor()) || parts.empty() ? py::object(parts) : py::object(parts[0]);
  }
  if (value.isList()) {
    py::list members;
    for (const c10::IValue& member : value.toListRef()) {
      members.append(describe(member));
    }
    return members;
  }
  return value.isBool()     ? py::cast(value.toBool())
         : value.isInt()    ? py::cast(value.toInt())
         : value.isDouble() ? py::cast(value.toDouble())
                            : py::object(py::none());
}

py::list describe(c10::ArrayRef<c10::IValue> values) {
  py::list described;
  for (const c10::IValue& value : values) {
    described.append(describe(value));
  }
  return described;
}

std::optional<double> value_of(const Instant& instant) {
  const Locked<Schedule> schedule;
  return instant.value();
}

py::list intervals_since(uint64_t first) {
  std::vector<std::tuple<Cost, Blame, Timeline, std::array<double, 3>>> rows;
  {
    const Locked<Schedule> schedule;
    for (uint64_t i = std::max(first, schedule->dropped); i < schedule->count(); ++i) {
      const Interval& it = schedule->intervals[i - schedule->dropped];
      // A collective that never ended has no times.
      const auto end = it.end.value(), start = end ? it.start.value() : std::nullopt;
      const auto launched = start ? it.launched.value() : std::nullopt;
      rows.emplace_back(
          it.cost, it.blame, it.timeline,
          std::array{launched.value_or(-1), start.value_or(-1), end.value_or(-1)});
    }
  }
  std::map<Site, py::object> sites;
  py::list intervals;
  for (const auto& [cost, blame, timeline, times] : rows) {
    const c10::Stream stream = Locked<Timelines>()->entry(timeline).stream;
    const py::object& site = sites.contains(blame.site)
                                 ? sites[blame.site]
                                 : (sites[blame.site] = site_to_python(blame.site));
    intervals.append(
        py::make_tuple(
            cost.number, static_cast<int>(cost.engine), site, blame.module,
            int{stream.device_index()}, stream.id(), times[0], cost.host_seconds, times[1],
            times[2]));
  }
  return intervals;
}

void bind_clocks(py::module_& m) {
  py::class_<Instant>(m, "Instant")
      .def_property_readonly("value", value_of)
      .def("settle", [](const Instant& self, double seconds) {
        const Locked<Schedule> schedule;
        self.settle(seconds);
      });
  m.def("time_collective", [](const Cost& cost, c10::Stream stream) {
    const Interval interval = time_launch(cost, stream, current_blame());
    return std::pair(interval.start, interval.end);
  });
  m.def("time_device_wait", [] { time_device_wait(current_device()); });
  m.def("time_so_far", [] {
    const Locked<Schedule> schedule;
    return std::pair(schedule->count(), schedule->mark_all());
  });
  m.def("timed_launches", [] {
    const auto [all, awaited, last] = [] {
      const Locked<Schedule> schedule;
      return std::tuple(schedule->launches, schedule->launches_at_last_wait, schedule->last_launch);
    }();
    return py::make_tuple(all, awaited, site_to_python(last));
  });
  m.def("host_time", [] { return Locked<Schedule>()->host.value(); });
  m.def("timed_intervals", intervals_since);
}

}  // namespace

Cost ask_for_cost(
    const Rule& rule, c10::ArrayRef<c10::IValue> arguments, c10::ArrayRef<c10::IValue> results) {
  const py::gil_scoped_acquire gil;
  py::dict named;
  for (size_t i = 0; i < arguments.size(); ++i) {
    named[py::str(rule.parameters[i].name)] = describe(arguments[i]);
  }
  return report_handler().attr("cost_of_call")(rule.name, named, describe(results)).cast<Cost>();
}

void note_upload(const at::Tensor& host) {
  if (host.numel() == 0 || !fills_its_storage(host)) {  // a slice is a batch of a dataset
    return;
  }
  constexpr size_t kMostCompared = 4 << 20;
  const bool is_compared = host.nbytes() <= kMostCompared && !find_made_up(host.storage());
  const std::string_view bytes(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
  const size_t checksum = is_compared ? std::hash<std::string_view>()(bytes) : 0;
  const Origin origin = origin_of(host);
  const py::gil_scoped_acquire gil;
  tell(
      "uploaded", site_to_python(current_site()), site_to_python(origin.chose_device()),
      tensors_built_at(origin.chose_device()), origin.root != 0, checksum);
}

void bind_timing(py::module_& m) {
  py::class_<Cost>(m, "Cost").def(
      py::init(
          [](uint32_t number, int engine, double seconds, double host_seconds, bool holds_host) {
            return Cost{number, static_cast<Engine>(engine), seconds, host_seconds, holds_host};
          }));
  bind_clocks(m);
  m.def("start_timing", [] { is_timing = counts_built_tensors = true; });
  m.def("set_timing_muted", [](bool is_on) { return std::exchange(is_timing_muted, is_on); });
  m.def("set_loading_data", [](bool is_on) { return std::exchange(is_loading_data, is_on); });
  m.def(
      "take_time", [](PythonScope& scope, const Cost& cost,
                      const std::optional<std::pair<std::u32string, int>>& site) {
        Blame blame = current_blame();
        blame.site = site ? intern_site(site->first, site->second) : blame.site;
        scope.opened().takes(cost, blame);
      });
}

}  // namespace devcheck::sim
