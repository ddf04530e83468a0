#include "sim/storage/pool.h"

#include <cstring>

#include "sim/core/devices.h"
#include "sim/core/fork_safe.h"
#include "sim/platform/memory.h"
#include "sim/storage/accounts.h"
#include "sim/storage/block.h"
#include "sim/storage/made_up.h"

namespace devcheck::sim {
namespace {

constexpr size_t kBytesBetweenTrims = 256 << 20;

std::atomic<int> entered_count{0};
thread_local std::vector<std::pair<c10::DeviceIndex, std::shared_ptr<Pool>>> entered;

}  // namespace

Pool::~Pool() {
  retire_pool(id);
}

void Pool::place(Block& block) {
  if (block.pooled->slot != 0 || block.backing.use_count() > 1 || block.bytes == 0 ||
      (is_shapes_only && block.bytes > largest_computed)) {
    return;
  }
  const c10::Storage earlier = block.backing;
  {
    const std::lock_guard lock(fork_safe_mutex<Pool>());
    auto& candidates = freed_[{block.owner, block.bytes}];
    if (candidates.empty()) {
      block.pooled->slot = ++slots_;
      return;
    }
    const auto first = candidates.extract(candidates.begin());
    block.backing = first.mapped();
    block.pooled->slot = first.key();
    // A capture's small records land between the results that it drops, so malloc cannot reuse
    // those.
    if ((dropped_bytes_ += block.bytes) > kBytesBetweenTrims) {
      dropped_bytes_ = 0;
      platform::trim_heap();
    }
  }
  std::memcpy(block.backing.mutable_data(), earlier.data(), block.bytes);
  set_made_up(block.backing, find_made_up(earlier));
}

void Pool::take_back(const Block& block) {
  if (block.pooled->slot != 0 && block.backing.nbytes() == block.bytes) {
    const std::lock_guard lock(fork_safe_mutex<Pool>());
    freed_[{block.owner, block.bytes}].emplace(block.pooled->slot, block.backing);
  }
}

[[gnu::noinline]] std::shared_ptr<CaptureState> capture_state_of(c10::Stream stream) {
  if (capture_count == 0) {
    return nullptr;
  }
  const Locked<CapturedStreams> captures;
  const auto found = captures->find(stream);
  return found != captures->end() ? found->second : nullptr;
}

[[gnu::noinline]] std::shared_ptr<CaptureState> capture_state_on(c10::DeviceIndex device) {
  const Locked<CapturedStreams> captures;
  for (const auto& [stream, capture] : *captures) {
    if (stream.device_index() == device) {
      return capture;
    }
  }
  return nullptr;
}

void enter_pool(c10::DeviceIndex device, std::shared_ptr<Pool> pool) {
  entered.emplace_back(device, std::move(pool));
  ++entered_count;
}

void leave_pool() {
  if (!entered.empty()) {
    entered.pop_back();
    --entered_count;
  }
}

std::unique_ptr<Pooled> pool_in_use(c10::DeviceIndex device) {
  if (capture_count == 0 && entered_count == 0) {
    return nullptr;
  }
  const auto capture = capture_state_of(current_stream(device));
  const bool is_entered = !entered.empty() && entered.back().first == device;
  if (!capture && !is_entered) {
    return nullptr;
  }
  const std::shared_ptr<Pool>& pool = is_entered ? entered.back().second : capture->pool;
  return std::make_unique<Pooled>(Pooled{pool, pool->id, capture ? capture->number : 0});
}

}  // namespace devcheck::sim
