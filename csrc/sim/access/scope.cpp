#include "sim/access/scope.h"

#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include <ranges>
#include <thread>
#include <unordered_set>

#include "sim/access/capture.h"
#include "sim/access/timing.h"
#include "sim/core/devices.h"
#include "sim/core/fork_safe.h"
#include "sim/core/reports.h"
#include "sim/platform/process.h"
#include "sim/storage/device_races.h"
#include "sim/storage/device_storage.h"
#include "sim/storage/made_up.h"
#include "sim/storage/pinned.h"
#include "sim/storage/pinned_races.h"

namespace devcheck::sim {
namespace {

constexpr c10::DispatchKeySet kHiddenFrom =
    c10::autocast_dispatch_keyset | c10::DispatchKeySet(c10::DispatchKey::Tracer);

std::array<std::atomic<int64_t>, kMaxDevices> op_counts;
thread_local AccessScope* outermost_scope = nullptr;

struct CudaThreads {
  std::set<unsigned long> all;
};
constinit thread_local bool has_used_cuda = false;

[[gnu::noinline]] void note_cuda_thread() {
  has_used_cuda = true;
  Locked<CudaThreads>()->all.insert(platform::this_thread());
}

std::atomic<int> open_scopes{0};
std::atomic<bool> is_work_paused{false};
// A scope may stay open for as long as another rank takes, which may be waiting for the mover.
constexpr std::chrono::seconds kPatience(5);

template <typename Condition>
[[gnu::noinline]] void poll_until(const Condition& holds) {
  block_until([&](std::chrono::milliseconds slice) {
    const auto deadline = std::chrono::steady_clock::now() + slice;
    while (!holds() && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return holds();
  });
}

}  // namespace

bool is_anyone_rerunning() {
  return rerunning_observer_count > 0 || capture_count > 0;
}

bool is_in_scope() {
  return outermost_scope != nullptr;
}

std::set<unsigned long> threads_that_used_cuda() {
  return Locked<CudaThreads>()->all;
}

std::vector<int64_t> take_op_counts() {
  std::vector<int64_t> counts;
  for (auto& count : op_counts) {
    counts.push_back(count.exchange(0));
  }
  return counts;
}

void with_work_paused(const std::function<void()>& move) {
  [[maybe_unused]] static const bool once =
      (platform::reset_after_fork([] {
         open_scopes = 0;
         is_work_paused = false;
       }),
       true);
  is_work_paused = true;
  const auto reopen = c10::make_scope_exit([] { is_work_paused = false; });
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  poll_until([&] { return open_scopes == 0 || std::chrono::steady_clock::now() > deadline; });
  move();
}

const char* intern(const std::string& name) {
  return Locked<std::unordered_set<std::string>>()->insert(name).first->c_str();
}

struct AccessScope::Rare {
  struct Saved {
    c10::Storage storage;
    int64_t first;
    std::string bytes;
  };

  std::shared_ptr<Capture> capture;
  Observers observers;  // those that have seen the start, and not yet the end
  std::vector<Saved> saved;
  std::vector<Span> spans;
  std::vector<c10::DeviceIndex> other_devices;
  std::vector<std::pair<c10::Storage, Access>> on_host;
  std::vector<std::pair<c10::Storage, Access>> transfers;  // of pinned memory
};

[[gnu::flatten]] AccessScope::AccessScope(const char* op, c10::Device device, Kind kind)
    : op_(op), kind_(kind), device_(device.is_cuda() ? device.index() : current_device()) {
  AccessScope*& outermost = outermost_scope;
  if (outermost != nullptr) {
    return;
  }
  if (capture_count > 0 && kind != Kind::kLook) {
    if (const auto capture = capture_of(current_stream(device_))) {
      rare().capture = capture;
    }
  }
  label_ = {op, current_site(), replayed != nullptr ? replayed->site : 0};
  moment_.timeline = current_timeline(device_);
  is_checked_ = is_checking_races && !rare_ && (kind == Kind::kWork || kind == Kind::kCollective);
  for (++open_scopes; is_work_paused; ++open_scopes) {
    --open_scopes;
    poll_until([] { return !is_work_paused; });
  }
  lineage.site = label_.site;
  outermost = this;
  outermost_ = &outermost;
  op_counts[device_].fetch_add(1, std::memory_order_relaxed);
  if (!has_used_cuda) [[unlikely]] {
    note_cuda_thread();
  }
  hidden_.emplace(kHiddenFrom);
  if (at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION)) {
    hides_from_profiler_ = true;
    at::enableRecordFunction(false);
  }
  if ((observer_count > 0 && kind != Kind::kLook) || rare_) {
    start_recording();
  }
}

[[gnu::noinline]] void AccessScope::start_recording() {
  record_.reset(new OpRecord{op_, current_stream(device_), label_.site});
  wants_rerun_ = capture() != nullptr;
  try {
    for (const auto& observer : current_observers()) {
      observer->start(*record_);
      rare().observers.push_back(observer);
      wants_rerun_ |= observer->reruns();
    }
  } catch (...) {  // a constructor that raises is followed by no destructor
    leave();
    throw;
  }
}

void AccessScope::leave() noexcept {
  if (rare_ != nullptr) {
    for (const auto& observer : rare_->observers) {
      observer->fail(*record_);
    }
    for (const auto& [storage, first, bytes] : rare_->saved | std::views::reverse) {
      std::ranges::copy(bytes, static_cast<char*>(storage.mutable_data()) + first);
    }
  }
  if (hides_from_profiler_) {
    at::enableRecordFunction(true);
  }
  if (outermost_ != nullptr) {
    lineage.site = 0;
    *outermost_ = nullptr;
    --open_scopes;
  }
}

AccessScope::~AccessScope() {
  leave();
}

AccessScope* AccessScope::outermost() {
  return outermost_scope;
}

AccessScope::Rare& AccessScope::rare() {
  if (rare_ == nullptr) {
    rare_ = std::make_unique<Rare>();
  }
  return *rare_;
}

const std::shared_ptr<Capture>& AccessScope::capture() const {
  static const std::shared_ptr<Capture> none;
  return rare_ != nullptr ? rare_->capture : none;
}

Access AccessScope::access(const Region& region, Use use, bool is_exact) {
  return {region, use, is_exact && !region.is_hull(), moment_, label_};
}

void AccessScope::wait_for(const Span& span) const {
  const bool is_on_default = current_stream(device_).id() == 0;
  wait_for_flights(span, is_on_default ? Hold::kOnDefaultStream : Hold::kOnSideStream);
}

void AccessScope::save(const c10::Storage& storage, int64_t first, int64_t end) {
  const bool is_large = is_shapes_only && storage.nbytes() > largest_real(at::kByte);
  if (end <= static_cast<int64_t>(storage.nbytes()) && !is_large && !is_unbacked(storage)) {
    const char* data = static_cast<const char*>(storage.data());
    rare_->saved.push_back({storage, first, std::string(data + first, data + end)});
  }
}

[[gnu::noinline]] void AccessScope::claim(const Block& block, const Access& access) {
  Span span{block.backing, access.region.first(), access.region.end(), access.use != Use::kRead};
  if (is_collective()) {
    return rare().spans.push_back(std::move(span));
  }
  wait_for(span);
  const bool is_captures = block.pooled && capture() && block.pooled->capture == capture()->number;
  if (capture() && span.is_written && !is_captures) {
    save(span.backing, span.first, span.end);
  }
}

void AccessScope::touch(Block& block, Access&& access) {
  if (is_collective() || flight_count > 0 || rare_ != nullptr) {
    claim(block, access);
  }
  // What the simulator looks at, it may hand to another process.
  if (block.marks.any() && !keeps_marks_ && (access.use != Use::kRead || kind_ == Kind::kLook)) {
    block.marks.forget(is_collective());
  }
  if (is_checked_) {
    check_access(block, access);
    moment_ = access.moment;
  }
}

void AccessScope::touch_host(const Footprint& footprint) {
  const c10::Storage& storage = footprint.storage;
  if (footprint.use != Use::kRead) {
    drop_checksums(storage, footprint.addresses());
    if (capture()) {
      const Region region = footprint.region(0);
      save(storage, region.first(), region.end());
    }
  }
  if (is_checked_ && is_pinned(storage.data())) {
    if (moment_.tick == 0) {
      moment_ = Locked<Timelines>()->detector.launch(moment_.timeline);
    }
    const Access transfer = access(footprint.addresses(), footprint.use, footprint.is_exact);
    check_stream_access(storage, transfer);
    // A collective writes later, and --shapes-only does not read large tensors.
    const bool is_large = is_shapes_only && storage.nbytes() > largest_real(at::kByte);
    if (kind_ == Kind::kWork && transfer.is_exact && !is_large) {
      rare().transfers.emplace_back(storage, transfer);
    }
  }
}

[[gnu::flatten]] void AccessScope::declare(const at::TensorBase& dense, Use use, bool is_exact) {
  const c10::TensorImpl& tensor = *dense.unsafeGetTensorImpl();
  Block* block = block_of(tensor.unsafe_storage());
  if (block == nullptr || record_ != nullptr || !tensor.is_non_overlapping_and_dense()) {
    declare(Footprint::of(dense, use, is_exact));
  } else if (tensor.numel() > 0 && is_outermost()) {
    const auto bytes = static_cast<int64_t>(tensor.itemsize());
    const int64_t first = tensor.storage_offset() * bytes;
    touch(*block, access({first, first + tensor.numel() * bytes}, use, is_exact));
  }
}

[[gnu::noinline]] void AccessScope::declare(Footprint footprint) {
  if (!is_outermost() || std::ranges::count(footprint.sizes, 0) > 0) {
    return;
  }
  const c10::Storage& storage = footprint.storage;
  if (Block* block = block_of(storage)) {
    Access whole = access(footprint.region(0), footprint.use, footprint.is_exact);
    whole.pieces = std::move(footprint.pieces);
    touch(*block, std::move(whole));
  } else if (const auto held = hold_block(storage)) {
    const auto base = static_cast<const char*>(storage.data()) - static_cast<char*>(held->address);
    touch(*held, access(footprint.region(base), footprint.use, footprint.is_exact));
  } else if (!is_device_address(storage.data())) {
    touch_host(footprint);
  }
  if (record_ != nullptr) {
    Touched& touched = record_->touched;
    (footprint.use == Use::kRead ? touched.reads : touched.writes).push_back(std::move(footprint));
  }
}

void AccessScope::declare_result(const at::TensorBase& dense) {
  const Block* block = block_of(dense.unsafeGetTensorImpl()->unsafe_storage());
  const bool is_new = block != nullptr && block->history.empty();
  if (is_new && (!capture() || block->pooled)) {
    declare(dense, Use::kWrite);
  }
}

void AccessScope::declare_on_host(const at::TensorBase& dense, Use use) {
  if (dense.numel() > 0 && is_in_flight(dense.storage())) {
    const Region region = Footprint::of(dense, use).addresses();
    if (use != Use::kRead) {
      drop_checksums(dense.storage(), region);
    }
    rare().on_host.emplace_back(dense.storage(), access(region, use, true));
  }
}

void AccessScope::expose(const c10::Storage& storage) {
  if (storage.device_type() == c10::kCPU) {
    drop_checksums(storage, Footprint::of(storage, storage.nbytes(), Use::kWrite).addresses());
  } else if (const auto block = flight_count > 0 ? hold_block(storage) : nullptr) {
    wait_for({block->backing, 0, static_cast<int64_t>(block->bytes), /*is_written=*/true});
  }
}

void AccessScope::reach_device(c10::DeviceIndex other) {
  if (std::ranges::count(rare().other_devices, other) == 0) {
    stream_waits(current_stream(device_), mark(current_stream(other)), op_);
    rare_->other_devices.push_back(other);
  }
}

void AccessScope::host_waits() {
  if (capture()) {
    refuse_in_capture(capture(), Refusal::kHostWait, op_);
  }
  if (flight_count > 0) {
    const Clock clock = Locked<Timelines>()->detector.clock(moment_.timeline);
    wait_for_flights(clock);
  }
  host_waits_ = true;
}

void AccessScope::rerun_with(std::function<void()> work, bool opens_scope) {
  if (wants_rerun_) {
    record_->work = std::move(work);
    record_->work_opens_scope = opens_scope;
  }
}

void AccessScope::draws_from(const std::shared_ptr<RandomState>& state) {
  if (capture()) {
    const uint64_t offset = capture()->follow(state);
    if (record_->draw.state == nullptr) {
      record_->draw = {state, offset};
    }
  }
}

void AccessScope::rewind_draws() {
  if (const auto& [state, offset] = record_->draw; state != nullptr) {
    state->offset -= capture()->follow(state) - offset;
  }
}

void AccessScope::takes(const Cost& cost, Blame blame) {
  if (!is_outermost()) {
    return;
  }
  if (capture()) {
    record_->cost = {cost, blame};
  } else if (cost.seconds > 0) {
    time_launch(cost, current_stream(device_), blame);
  } else if (replayed == nullptr) {
    time_host(cost.host_seconds);
  }
}

std::shared_ptr<InFlight> AccessScope::begin_flight() {
  Clock clock;
  if (kind_ == Kind::kCollective) {
    const Locked<Timelines> timelines;
    moment_ = timelines->detector.launch(moment_.timeline);
    clock = timelines->detector.clock(moment_.timeline);
  }
  return InFlight::begin(moment_, clock, std::move(rare().spans));
}

[[gnu::noinline]] void AccessScope::finish() {
  if (host_waits_) {
    host_waits_for(current_stream(device_), op_);
  }
  if (rare_ == nullptr) {
    return;
  }
  for (Observers& waiting = rare_->observers; !waiting.empty();) {
    const auto observer = std::move(waiting.back());
    waiting.pop_back();
    observer->end(*record_);
  }
  if (capture()) {
    capture()->raise_if_spoilt();
    capture()->add(std::move(*record_));
  }
  for (const c10::DeviceIndex other : rare_->other_devices) {
    stream_waits(current_stream(other), mark(current_stream(device_)), op_);
  }
  for (const auto& [storage, access] : rare_->on_host) {
    check_host_access(storage, access);
  }
  for (const auto& [storage, access] : rare_->transfers) {
    take_checksum(storage, access);
  }
}

void OpRecord::rerun() const {
  TORCH_CHECK(work, op, " has no work to run again");
  const c10::DeviceGuard guard(stream.device());
  if (work_opens_scope) {
    return work();
  }
  AccessScope scope(op, stream.device());
  for (const auto* footprints : {&touched.reads, &touched.writes}) {
    for (const Footprint& footprint : *footprints) {
      scope.declare(footprint);
    }
  }
  scope.rerun_with(work);
  work();
  if (cost) {
    scope.takes(cost->first, cost->second);
  }
  scope.close();
}

}  // namespace devcheck::sim
