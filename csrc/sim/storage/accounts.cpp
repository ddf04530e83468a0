#include "sim/storage/accounts.h"

#include <c10/core/AllocatorConfig.h>
#include <c10/core/GradMode.h>

#include "sim/core/fork_safe.h"
#include "sim/core/gpu.h"
#include "sim/core/reports.h"
#include "sim/storage/published.h"

namespace torch::autograd {
TORCH_API int get_current_graph_task_id();  // its header brings all of autograd
}

namespace devcheck::sim {
namespace {

constexpr size_t kTensorGranule = 512;

size_t allowed_by(const Account& account) {
  return static_cast<size_t>(static_cast<double>(gpu().memory) * account.fraction);
}

size_t left_of(size_t whole, size_t used) {
  return whole - std::min(whole, used);
}

size_t free_in(const Account& account) {
  return gpu().limits_tensors_only ? left_of(gpu().memory, account.in_tensors)
                                   : left_of(account.cache.capacity, account.cache.reserved());
}

void trace(Accounts& accounts, Account& account, const Cache::Event& event) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  account.trace.push_back(
      {event.action, event.address, event.bytes, event.shelf.stream, event.shelf.pool,
       std::chrono::duration_cast<std::chrono::microseconds>(now).count(), accounts.calls});
  while (account.trace.size() > accounts.trace_length) {
    account.trace.pop_front();
  }
}

[[gnu::noinline]] void configure(Accounts& accounts, Account& account) {
  Cache& cache = account.cache;
  cache.options = accounts.options;
  cache.device_bytes = gpu().memory;
  if (!gpu().limits_tensors_only) {
    cache.capacity = gpu().memory - gpu().allowance;
    cache.allowed = account.fraction < 1 ? allowed_by(account) : kUnlimited;
  }
  cache.on_event = nullptr;
  if (accounts.trace_length > 0) {
    cache.on_event = std::bind_front(trace, std::ref(accounts), std::ref(account));
  }
}

void for_each_account(Accounts& accounts, c10::function_ref<void(Account&)> visit) {
  for (const auto& account : accounts.by_device) {
    if (account != nullptr) {
      visit(*account);
    }
  }
}

[[noreturn, gnu::noinline]] void throw_out_of_memory(
    size_t bytes, c10::DeviceIndex device, const Block* block) {
  Shortage shortage{device, bytes};
  auto calls = calls_for_history();
  {
    const Locked<Accounts> accounts;
    Account& account = accounts->of(device);
    const bool is_absurd = bytes >= size_t{1} << 60;
    shortage.tried =
        gpu().limits_tensors_only || is_absurd ? bytes : account.cache.segment_for(bytes);
    shortage.free = free_in(account);
    shortage.allowed = allowed_by(account);
    shortage.allocated = account.cache.allocated();
    shortage.reserved = account.cache.reserved();
    shortage.in_tensors = account.in_tensors;
    ++account.cache.stats.num_ooms;
    accounts->calls = std::move(calls);
    const Shelf shelf{block != nullptr ? block->stream : 0, {}, false};
    trace(*accounts, account, {"oom", shortage.free, bytes, shelf});
  }
  ++shortages;
  report_out_of_memory(shortage);
}

// A guess, which Python corrects for the tensors of modules and optimizers.
Category category_at_birth(const Block& block) {
  const bool is_forward = c10::GradMode::is_enabled() || !(is_in_optimizer || is_in_backward());
  return block.is_derived && is_forward ? Category::kActivation : Category::kOther;
}

// Null if it does not fit.
Chunk* count(Accounts& accounts, Block& block, bool is_capturing) {
  Account& account = accounts.of(block.device);
  const size_t in_tensor = block.backing ? round_up(block.bytes, kTensorGranule) : 0;
  if (gpu().limits_tensors_only && in_tensor > left_of(allowed_by(account), account.in_tensors)) {
    return nullptr;
  }
  const PoolId pool = block.pooled ? block.pooled->id : PoolId{};
  Chunk* chunk = account.cache.allocate({block.bytes, block.stream, pool, is_capturing});
  if (chunk == nullptr) {
    return nullptr;
  }
  account.in_tensors += in_tensor;
  tell_profiler(account.cache, block.device, chunk->address, static_cast<int64_t>(chunk->bytes));
  block.is_counted = true;
  block.profile_entry.bytes = chunk->bytes;
  block.profile_entry.site = block.origin.born;
  if (account.peak_profile) {
    block.profile_entry.since = account.peak_profile->count_allocation(
        account.cache.allocated(), account.cache.reserved(),
        lineage.site != 0 ? lineage.site : block.origin.born);
  }
  // One byte is what a barrier allocates, on the current device, merely to be dispatched.
  if (block.origin.root == 0 && block.bytes > 1 && block.backing) {
    ++accounts.placements[{block.origin.born, block.device}];
  }
  return chunk;
}

}  // namespace

Account& Accounts::of(c10::DeviceIndex device) {
  std::unique_ptr<Account>& account = by_device[device];
  if (account == nullptr) [[unlikely]] {
    account = std::make_unique<Account>(addresses);
    configure(*this, *account);
    account->cache.on_reserved = std::bind_front(publish_reserved, device);
    if (memory_settings.is_profiling) {
      account->peak_profile.emplace();
    }
  }
  return *account;
}

Block* Accounts::block_at(const void* address) const {
  if (!addresses.contains(address)) {
    return nullptr;
  }
  const auto number = reinterpret_cast<uintptr_t>(address);
  const Chunk* chunk = uncounted.chunk_at(number);
  for (size_t i = 0; chunk == nullptr && i < by_device.size(); ++i) {
    chunk = by_device[i] != nullptr ? by_device[i]->cache.chunk_at(number) : nullptr;
  }
  auto* block = static_cast<Block*>(chunk != nullptr ? chunk->owner : nullptr);
  return block != nullptr && block->backing ? block : nullptr;
}

void Accounts::for_each_block(
    c10::DeviceIndex device, c10::function_ref<void(const Block&)> visit) {
  for (const auto& [_, segment] : of(device).cache.segments()) {
    for (const Chunk* chunk = segment.first; chunk != nullptr; chunk = chunk->after) {
      if (chunk->owner != nullptr) {
        visit(*static_cast<const Block*>(chunk->owner));
      }
    }
  }
}

std::shared_ptr<const Calls> calls_for_history() {
  return memory_settings.records_calls.load(std::memory_order_relaxed)
             ? std::make_shared<const Calls>(current_calls())
             : nullptr;
}

bool try_allocate_block(Block& block) {
  const bool is_counted = !Uncounted::is_on();
  const bool is_capturing = capture_count > 0 && capture_state_on(block.device) != nullptr;
  block.calls = is_counted ? calls_for_history() : nullptr;
  block.step = memory_settings.step.load(std::memory_order_relaxed);
  if (memory_settings.is_profiling) {
    block.profile_entry.category = category_at_birth(block);
    block.profile_entry.module = current_module();
  }
  {
    const Locked<Accounts> accounts;
    accounts->calls = block.calls;
    Chunk* chunk = is_counted ? count(*accounts, block, is_capturing)
                              : accounts->uncounted.allocate({block.bytes});
    if (chunk != nullptr) {
      if (block.chunk != nullptr) {  // an emulation's result, which counts from now on
        accounts->uncounted.free(block.chunk);
      }
      chunk->owner = &block;
      block.chunk = chunk;
      const bool is_readable = !accounts->addresses.is_reserved() && block.backing;
      block.address = is_readable ? const_cast<void*>(block.backing.data())
                                  : reinterpret_cast<void*>(chunk->address);
      return true;
    }
  }
  return false;
}

void allocate_block(Block& block) {
  if (!try_allocate_block(block)) {
    throw_out_of_memory(block.bytes, block.device, &block);
  }
}

void deallocate_block(Accounts& accounts, Block& block) {
  Chunk* chunk = std::exchange(block.chunk, nullptr);
  if (!block.is_counted) {
    return accounts.uncounted.free(chunk);
  }
  Account& account = accounts.of(block.device);
  account.in_tensors -= block.backing ? round_up(block.bytes, kTensorGranule) : 0;
  if (account.peak_profile) {
    account.peak_profile->enter(block.profile_entry);
  }
  const auto is_other = [&](Timeline stream) { return stream != block.owner; };
  const auto [address, bytes] = std::pair(chunk->address, static_cast<int64_t>(chunk->bytes));
  account.cache.free(chunk, std::ranges::any_of(block.recorded_streams, is_other));
  tell_profiler(account.cache, block.device, address, -bytes);
}

void check_could_fit(size_t bytes, c10::DeviceIndex device) {
  if (bytes > gpu().memory && !Uncounted::is_on()) {
    throw_out_of_memory(bytes, device, nullptr);
  }
}

size_t free_memory(c10::DeviceIndex device) {
  return free_in(Locked<Accounts>()->of(device));
}

void set_memory_fraction(c10::DeviceIndex device, double fraction) {
  const Locked<Accounts> accounts;
  accounts->of(device).fraction = fraction;
  configure(*accounts, accounts->of(device));
}

void read_allocator_settings() {
  using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;
  CacheOptions options{
      Config::use_expandable_segments(), Config::large_segment_size(), Config::max_split_size(),
      Config::max_non_split_rounding_size(), Config::roundup_power2_divisions()};
  if (std::ranges::none_of(options.divisions, [](size_t parts) { return parts > 1; })) {
    options.divisions.clear();
  }
  const Locked<Accounts> accounts;
  accounts->options = std::move(options);
  for_each_account(*accounts, [&](Account& account) { configure(*accounts, account); });
}

void set_trace_length(size_t entries, bool clears) {
  const Locked<Accounts> accounts;
  accounts->trace_length = entries;
  for_each_account(*accounts, [&](Account& account) {
    configure(*accounts, account);
    if (clears || entries == 0) {
      account.trace.clear();
    }
  });
}

void empty_caches() {
  auto calls = calls_for_history();
  const Locked<Accounts> accounts;
  accounts->calls = std::move(calls);
  for_each_account(*accounts, [](Account& account) { account.cache.empty(); });
}

void retire_pool(PoolId pool) {
  const Locked<Accounts> accounts;
  for_each_account(*accounts, [&](Account& account) { account.cache.retire(pool); });
}

bool is_in_backward() {
  return torch::autograd::get_current_graph_task_id() != -1;
}

}  // namespace devcheck::sim
