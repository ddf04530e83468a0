#include "sim/graphs/pool.h"

#include <malloc.h>

#include <cstring>

#include "sim/device/block.h"
#include "sim/device/runtime.h"
#include "sim/graphs/capture.h"
#include "sim/memory/accounts.h"
#include "sim/shapes/made_up.h"
#include "sim/support/fork_safe.h"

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
      malloc_trim(0);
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
  const auto capture = capture_of(current_stream(device));
  const bool is_entered = !entered.empty() && entered.back().first == device;
  if (!capture && !is_entered) {
    return nullptr;
  }
  const std::shared_ptr<Pool>& pool = is_entered ? entered.back().second : capture->pool;
  return std::make_unique<Pooled>(Pooled{pool, pool->id, capture ? capture->number : 0});
}

}  // namespace devcheck::sim
