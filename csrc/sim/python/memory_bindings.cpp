#include <ATen/core/CachingHostAllocator.h>

#include "sim/calls/views.h"
#include "sim/core/fork_safe.h"
#include "sim/core/reports.h"
#include "sim/python/bindings.h"
#include "sim/storage/accounts.h"
#include "sim/storage/device_storage.h"
#include "sim/storage/host_account.h"
#include "sim/storage/published.h"
#include "sim/storage/workspaces.h"

namespace devcheck::sim {
namespace {

using c10::CachingAllocator::Stat;

c10::DeviceIndex checked(int device) {
  return resolve({c10::kCUDA, to_index(device)}).index();
}

py::dict stat_to_python(const Stat& stat) {
  using namespace py::literals;
  return py::dict(
      "current"_a = stat.current, "peak"_a = stat.peak, "allocated"_a = stat.allocated,
      "freed"_a = stat.freed);
}

py::object calls_to_python(const std::shared_ptr<const Calls>& calls) {
  py::list rows;
  for (const auto& [place, function] : calls != nullptr ? *calls : Calls()) {
    rows.append(py::make_tuple(site_to_python(place), site_to_python(function)[py::int_(0)]));
  }
  return rows;
}

// Python objects are made only after the lock is released, since making one may free a tensor.
py::list segments_of(int device) {
  struct Row {
    uintptr_t segment_address;
    Segment segment;
    Shelf shelf;
    Chunk chunk;
    std::shared_ptr<const Calls> calls;
  };
  std::vector<Row> rows;
  {
    const c10::DeviceIndex index = checked(device);
    const Locked<Accounts> accounts;
    for (const auto& [address, segment] : accounts->of(index).cache.segments()) {
      const Shelf shelf{segment.shelf->stream, segment.shelf->pool, segment.shelf->is_small};
      for (const Chunk* chunk = segment.first; chunk != nullptr; chunk = chunk->after) {
        const auto* block = static_cast<const Block*>(chunk->owner);
        rows.push_back({address, segment, shelf, *chunk, block ? block->calls : nullptr});
      }
    }
  }
  py::list chunks;
  for (const auto& [address, segment, shelf, chunk, calls] : rows) {
    chunks.append(
        py::make_tuple(
            py::make_tuple(
                address, shelf.stream, shelf.pool, shelf.is_small, segment.is_expandable),
            chunk.address, chunk.bytes, chunk.requested, static_cast<int>(chunk.state),
            calls_to_python(calls)));
  }
  return chunks;
}

py::list trace_of(int device) {
  const c10::DeviceIndex index = checked(device);
  const std::deque<TraceEntry> trace = Locked<Accounts>()->of(index).trace;
  py::list rows;
  for (const TraceEntry& entry : trace) {
    rows.append(
        py::make_tuple(
            entry.action, entry.address, entry.bytes, entry.stream, entry.pool, entry.microseconds,
            calls_to_python(entry.calls)));
  }
  return rows;
}

py::list live_blocks(int device) {
  std::vector<std::tuple<uintptr_t, size_t, Site, uint32_t, bool>> blocks;
  const c10::DeviceIndex index = checked(device);
  Locked<Accounts>()->for_each_block(index, [&](const Block& block) {
    blocks.emplace_back(
        reinterpret_cast<uintptr_t>(block.address), block.profile_entry.bytes,
        block.profile_entry.site, block.step, !block.backing);
  });
  py::list rows;
  for (const auto& [address, bytes, site, step, is_workspace] : blocks) {
    rows.append(py::make_tuple(address, bytes, site_to_python(site), step, is_workspace));
  }
  return rows;
}

py::object profile_of(int device) {
  std::optional<PeakProfile> peak_profile;
  {
    const Locked<Accounts> accounts;
    if (const auto& account = accounts->by_device.at(device); account && account->peak_profile) {
      peak_profile = account->peak_profile;
      accounts->for_each_block(static_cast<c10::DeviceIndex>(device), [&](const Block& it) {
        peak_profile->enter(it.profile_entry);
      });
    }
  }
  if (!peak_profile || peak_profile->now == 0) {
    return py::none();
  }
  py::list shares, samples;
  for (const auto& [key, share] : peak_profile->at_peak) {
    shares.append(
        py::make_tuple(
            site_to_python(key.first), static_cast<int>(key.second), share.bytes, share.blocks));
  }
  for (const PeakProfile::Sample& sample : peak_profile->samples) {
    samples.append(py::make_tuple(sample.time, sample.reserved, sample.by_category));
  }
  return py::make_tuple(
      peak_profile->peak.by_category, peak_profile->most_reserved,
      site_to_python(peak_profile->peak_site), shares, samples, peak_profile->modules_at_peak);
}

void for_each_storage(
    const at::Tensor& tensor, c10::function_ref<void(const c10::Storage&)> visit) {
  for (const at::Tensor& part : dense_parts(tensor)) {
    visit(part.storage());
  }
}

void bind_statistics(py::module_& m) {
  m.def("memory_segments", torch::wrap_pybind_function(segments_of));
  m.def("memory_trace", torch::wrap_pybind_function(trace_of));
  m.def("live_blocks", torch::wrap_pybind_function(live_blocks));
  m.def("peak_profile", profile_of);
  m.def("host_peak", [] {
    const HostPeak peak = host_peak();
    return py::make_tuple(peak.pageable, peak.pinned, site_to_python(peak.site));
  });
  m.def("set_module_call", [](py::handle code) { set_module_call(code.ptr()); });
  m.def("number_module", number_module);
  m.def("record_history", [](bool records_calls, size_t entries, bool clears) {
    memory_settings.records_calls = records_calls;
    set_trace_length(entries, clears);
  });
  m.def("host_memory_stats", [] {
    const at::HostStats stats = at::getHostAllocator(c10::kCUDA)->get_stats();
    return py::make_tuple(
        stat_to_python(stats.allocations), stat_to_python(stats.allocated_bytes),
        stat_to_python(stats.active_requests), stat_to_python(stats.active_bytes));
  });
  m.def("reset_host_peaks", [] { at::getHostAllocator(c10::kCUDA)->reset_peak_stats(); });
  m.def("reset_host_totals", [] { at::getHostAllocator(c10::kCUDA)->reset_accumulated_stats(); });
  m.def("empty_host_cache", [] { at::getHostAllocator(c10::kCUDA)->empty_cache(); });
}

}  // namespace

void report_out_of_memory(const Shortage& it) {
  raise_through(
      "out_of_memory", int{it.device}, it.wanted, it.tried, it.free, it.allowed, it.allocated,
      it.reserved, it.in_tensors);
}

void bind_memory(py::module_& m) {
  bind_statistics(m);
  m.def("allocator_address", [] { return reinterpret_cast<uintptr_t>(device_allocator()); });
  m.def("set_memory_fraction", torch::wrap_pybind_function([](double fraction, int device) {
          set_memory_fraction(checked(device), fraction);
        }));
  m.def("read_allocator_settings", torch::wrap_pybind_function(read_allocator_settings));
  m.def(
      "empty_cache", [] { static_cast<c10::DeviceAllocator*>(device_allocator())->emptyCache(); });
  m.def("has_expandable_segments", [] { return Locked<Accounts>()->options.is_expandable; });
  m.def("set_blas_workspace", set_blas_workspace);
  m.def("clear_blas_workspaces", clear_blas_workspaces);
  m.def("count_briefly", torch::wrap_pybind_function([](int device, size_t bytes) {
          const auto held = take_workspace(checked(device), bytes);
        }));
  m.def("run_uncounted", [](const py::function& work) {
    const Uncounted uncounted;
    return work();
  });
  m.def("count_result", torch::wrap_pybind_function([](const at::Tensor& tensor) {
          for_each_storage(tensor, count_result);
        }));

  m.def("forget_memory", [] {
    const Locked<Accounts> accounts;
    std::ranges::fill(accounts->by_device, nullptr);
  });
  m.def("publish_memory_at", [](uintptr_t slots) {
    published_bytes = reinterpret_cast<int64_t*>(slots);
  });
  m.def("start_profiling", [] { memory_settings.is_profiling = true; });
  m.def("next_step", [] { ++memory_settings.step; });
  m.def("set_in_optimizer", [](bool is_in) { return std::exchange(is_in_optimizer, is_in); });
  m.def("set_category", [](const at::Tensor& tensor, int category, ModuleNumber module) {
    for_each_storage(tensor, [&](const c10::Storage& storage) {
      if (Block* block = block_of(storage)) {
        block->profile_entry.category = static_cast<Category>(category);
        block->profile_entry.module = module != 0 ? module : block->profile_entry.module;
      }
    });
  });
}

}  // namespace devcheck::sim
