// Streams and events as Python orders them, and races on their way there.
#include "sim/access/event.h"
#include "sim/calls/host_ops.h"
#include "sim/calls/views.h"
#include "sim/core/fork_safe.h"
#include "sim/python/bindings.h"
#include "sim/storage/device_races.h"
#include "sim/storage/device_storage.h"
#include "sim/storage/pinned_races.h"
#include "sim/storage/race.h"

namespace devcheck::sim {
namespace {

// Under the lock of the timelines.
std::vector<Race>& undelivered() {
  return immortal<std::vector<Race>>();
}

void deliver_races() {
  const std::vector<Race> races = [] {
    const Locked<Timelines> timelines;
    return std::exchange(undelivered(), {});
  }();
  std::ranges::for_each(races, report_race);
}

py::object stream_to_python(const std::optional<Timelines::Entry>& entry) {
  if (!entry) {
    return py::none();
  }
  const c10::Stream stream = entry->stream;
  return py::make_tuple(int{stream.device_index()}, stream.id(), static_cast<int>(entry->role));
}

double elapsed_time(uintptr_t first, uintptr_t second) {
  auto &start = *reinterpret_cast<Event*>(first), &end = *reinterpret_cast<Event*>(second);
  start.query();
  end.query();
  return start.milliseconds_until(end);
}

std::optional<Footprint> read_of_pinned(const at::Tensor& tensor, bool is_exact) {
  return is_plain_cpu(tensor) && tensor.numel() > 0 && is_in_flight(tensor.storage())
             ? std::optional(Footprint::of(tensor, Use::kRead, is_exact))
             : std::nullopt;
}

void record_parts(const at::Tensor& tensor, c10::Stream stream) {
  for (const at::Tensor& part : dense_parts(tensor)) {
    if (const auto block = hold_block(part.storage())) {
      record_stream(*block, stream);
    }
  }
}

}  // namespace

void report_race(const Race& race) {
  const py::gil_scoped_acquire gil;
  py::list parties;
  for (const auto& [label, use, stream] : race.parties) {
    parties.append(
        py::make_tuple(
            label.op, use != Use::kRead, site_to_python(label.site),
            site_to_python(label.captured_site), stream_to_python(stream)));
  }
  const py::tuple memory = py::make_tuple(
      reinterpret_cast<uintptr_t>(race.address), race.device.str(), race.bytes,
      origin_to_python(race.origin), site_to_python(race.freed), site_to_python(race.reallocated),
      stream_to_python(race.owner));
  report_handler().attr("race")(race.kind, parties, memory);
}

void report_race_soon(Race race) {
  if (Py_IsInitialized() == 0) {
    return;
  }
  undelivered().push_back(std::move(race));
  Py_AddPendingCall(
      [](void*) {
        try {
          deliver_races();
          return 0;
        } catch (py::error_already_set& error) {
          error.restore();
          return -1;
        }
      },
      nullptr);
}

void report_unfinished_event(Site recorded) {
  const py::gil_scoped_acquire gil;
  raise_through("unfinished_event", site_to_python(recorded));
}

void bind_races(py::module_& m) {
  m.def("set_checking_races", [](bool on) { is_checking_races = on; });
  m.def("deliver_races", [] {
    compare_checksums();
    deliver_races();
  });
  m.def("is_any_pinned_in_flight", is_any_pinned_in_flight);
  m.def("is_being_downloaded", [](const at::Tensor& tensor, bool is_exact) {
    const auto read = read_of_pinned(tensor, is_exact);
    return read && would_race(read->storage, read->by_host(0));
  });
  m.def("host_reads", [](const at::Tensor& tensor, bool is_exact) {
    if (const auto read = read_of_pinned(tensor, is_exact)) {
      check_host_access(read->storage, read->by_host(current_site()));
      deliver_races();
    }
  });
  m.def("record_stream", torch::wrap_pybind_function(record_parts));
  m.def("elapsed_time", torch::wrap_pybind_function(elapsed_time));
  m.def("assume_all_is_over", assume_all_is_over);
  m.def("foreign_stream", foreign_stream);
  m.def("communicator_stream", [](int device) {
    return private_stream(static_cast<c10::DeviceIndex>(device), StreamRole::kCommunicator).id();
  });
  py::class_<Mark>(m, "Mark")
      .def(py::init(torch::wrap_pybind_function(mark)))
      .def("hold_back", torch::wrap_pybind_function([](const Mark& self, c10::Stream stream) {
             stream_waits(stream, self, "a collective");
           }));
}

}  // namespace devcheck::sim
