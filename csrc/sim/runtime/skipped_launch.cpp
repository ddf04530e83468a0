#include "sim/runtime/skipped_launch.h"

#include <cstring>
#include <set>

#include "sim/core/devices.h"
#include "sim/races/timelines.h"
#include "sim/storage/accounts.h"
#include "sim/storage/made_up.h"
#include "sim/storage/pinned.h"

namespace devcheck::sim {
namespace {

bool is_on_device(const void* address, c10::DeviceIndex device) {
  const auto allocation = allocation_at(address);
  return allocation && allocation->device == device;
}

std::vector<MisplacedPointer> misplaced_pointers(
    const KernelArguments& arguments, c10::DeviceIndex device, bool has_peer_access) {
  std::vector<MisplacedPointer> misplaced;
  if (!Locked<Accounts>()->addresses.is_reserved()) {
    return misplaced;
  }
  for (const auto& [position, address, _] : arguments.pointers) {
    const auto allocation = allocation_at(address);
    // The end of one tensor may be the start of another GPU's.
    const bool is_elsewhere = allocation
                                  ? allocation->device != device && !has_peer_access &&
                                        !is_on_device(static_cast<const char*>(address) - 1, device)
                                  : !is_device_address(address) && !is_pinned(address);
    if (is_elsewhere) {
      misplaced.push_back({position, reinterpret_cast<uintptr_t>(address), allocation});
    }
  }
  return misplaced;
}

// Whether the host has waited for all of its work, as a program does that knows of the fault.
bool was_synchronized(c10::Stream stream) {
  const Locked<Timelines> timelines;
  const Timeline timeline = timelines->of(stream);
  const uint64_t last = Clock(timelines->detector.clock(timeline)).tick(timeline).tick - 1;
  return last > 0 && timelines->detector.is_over({timeline, last});
}

// Streams that PyTorch made count as chosen on purpose, and the program orders them.
bool ignores_current_stream(uintptr_t handle, c10::DeviceIndex device) {
  const c10::Stream current = current_stream(device);
  const c10::Stream used(c10::Stream::UNSAFE, current.device(), static_cast<c10::StreamId>(handle));
  const bool is_pytorchs = Locked<Timelines>()->of(used) != default_timeline(device);
  return current_timeline(device) != default_timeline(device) && !is_pytorchs &&
         !was_synchronized(current);
}

bool is_unwritten(const Block& block) {
  return is_checking_values ? block.marks.get().is_unwritten()
                            : is_checking_races && block.history.empty();
}

// What it holds stays, since the kernel may only have read it. Garbage could pass for indices.
void make_up_block(const void* address) {
  const auto storage = storage_at(address);
  if (Block* block = storage ? block_of(*storage) : nullptr) {
    const bool was_unbacked = is_unbacked(block->backing);
    if (!was_unbacked && block->backing.allocator() != lazy_allocator() && is_unwritten(*block) &&
        !find_made_up(block->backing)) {
      std::memset(block->backing.mutable_data(), 0, block->bytes);
    }
    block->marks.forget();
    set_made_up(block->backing, MadeUp{was_unbacked});
  }
}

std::vector<const void*> unwritten_blocks(c10::DeviceIndex device) {
  std::vector<const void*> addresses;
  Locked<Accounts>()->for_each_block(
      device, [&](const Block& block) { addresses.push_back(block.address); });
  std::erase_if(addresses, [](const void* address) {
    const auto storage = storage_at(address);
    return !storage || !is_unwritten(*block_of(*storage));
  });
  return addresses;
}

}  // namespace

void judge_launch(
    const Launch& launch, const LaunchVerdict& verdict, const KernelArguments& arguments,
    const Precautions& precautions) {
  const c10::DeviceIndex device = current_device();
  auto misplaced = misplaced_pointers(arguments, device, precautions.has_peer_access);
  const bool is_unordered = !precautions.has_ordered_stream && !precautions.uses_only_own_memory &&
                            ignores_current_stream(launch.stream, device);
  if (verdict.error != kSuccess || !misplaced.empty() || is_unordered) {
    report_launch_faults(
        {arguments.kernel, find_caller(), device, verdict.reason, std::move(misplaced),
         is_unordered ? std::optional(launch.stream) : std::nullopt});
  }
}

void make_up_what_it_could_write(const KernelArguments& arguments) {
  for (const KernelPointer& pointer : arguments.pointers) {
    if (!pointer.is_const) {
      make_up_block(pointer.address);
    }
  }
  std::ranges::for_each(arguments.possible_pointers, make_up_block);
  if (!arguments.is_complete) {
    std::ranges::for_each(unwritten_blocks(current_device()), make_up_block);
  }
  using Skipped = std::set<std::pair<std::string, Site>>;
  const Site site = current_site();
  if (Locked<Skipped>()->emplace(arguments.kernel, site).second) {
    report_skipped_kernel(arguments.kernel, find_caller().library);
  }
}

}  // namespace devcheck::sim
