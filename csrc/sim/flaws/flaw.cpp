#include "sim/flaws/flaw.h"

#include <ATen/SequenceNumber.h>

#include "sim/access/op_record.h"
#include "sim/access/timing.h"
#include "sim/storage/accounts.h"
#include "sim/storage/device_storage.h"

namespace devcheck::sim {
namespace {

// Following a flaw runs ops twice. This bounds what harmless ones, such as stacked masks, can cost.
constexpr int kRunsOfALine = 50'000, kRunsOfANewFlaw = 100;

using FlawBudgets =
    std::map<std::tuple<Flaw::Kind, const char*, Site, Site>, std::shared_ptr<std::atomic<int>>>;

// Each holds a node's sequence number above its line, and lies at that number.
std::array<std::atomic<uint64_t>, 1 << 16> forward_sites;

Site current_forward_site() {
  const std::optional<uint64_t> number = current_node_number();
  const uint64_t entry = forward_sites[number.value_or(0) % forward_sites.size()];
  return number && entry >> 32 == static_cast<uint32_t>(*number) ? static_cast<Site>(entry) : 0;
}

// A replayed op is blamed where it was captured.
Site site_of_op() {
  return replayed != nullptr ? replayed->site : current_site();
}

}  // namespace

void note_forward_site() {
  static constinit thread_local uint64_t noted = 0;
  if (const uint64_t next = at::sequence_number::peek(); std::exchange(noted, next) != next) {
    forward_sites[(next - 1) % forward_sites.size()].store(
        (next - 1) << 32 | lineage.site, std::memory_order_relaxed);
  }
}

Subject Subject::of(const at::Tensor& tensor) {
  const Block& block = *block_of(tensor.storage());
  return {block.address, block.device, block.origin, tensor.scalar_type(), tensor.sizes().vec()};
}

std::shared_ptr<Flaw> Flaw::make(Kind kind, const char* op, const at::Tensor& tensor) {
  Subject subject = Subject::of(tensor);
  const auto key = kind == Kind::kUnwritten
                       ? std::tuple(kind, op, subject.origin.born, Site{0})
                       : std::tuple(kind, op, site_of_op(), current_forward_site());
  const auto runs_left = Locked<FlawBudgets>()
                             ->try_emplace(key, std::make_shared<std::atomic<int>>(kRunsOfALine))
                             .first->second;
  if (*runs_left <= 0) {
    return nullptr;
  }
  // Filling a buffer piece by piece runs nothing twice.
  *runs_left -= kind == Kind::kUnwritten ? 0 : kRunsOfANewFlaw;
  const std::shared_ptr<Flaw> flaw(new Flaw{kind, std::move(subject), runs_left});
  if (op != nullptr) {
    flaw->blame(op);
  }
  return flaw;
}

void Flaw::blame(const char* blamed) {
  Calls stack = current_calls();
  const Site here = site_of_op(), forward = current_forward_site();
  const bool is_backward = sim::is_in_backward();
  const std::lock_guard lock(fork_safe_mutex<Flaw>());
  std::tie(op, site, forward_site, is_in_backward) = std::tie(blamed, here, forward, is_backward);
  calls.swap(stack);
}

void reach(Flaw& flaw, Sink sink, const at::Tensor& tensor) {
  // A loss scaler overflows gradients on purpose, and may look at them on the host.
  const bool is_expected =
      flaw.kind == Flaw::Kind::kHalfRange && (flaw.is_tested || flaw.is_in_backward);
  if ((sink == Sink::kParameter || sink == Sink::kFile || !is_expected) &&
      flaw.runs_left->exchange(0) > 0) {
    report_flaw(flaw, sink, tensor);
  }
}

void forget_reported_flaws() {
  Locked<FlawBudgets>()->clear();
}

}  // namespace devcheck::sim
