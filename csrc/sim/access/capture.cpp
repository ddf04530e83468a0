#include "sim/access/capture.h"

#include <cstring>

#include "sim/core/devices.h"
#include "sim/core/fork_safe.h"
#include "sim/core/reports.h"
#include "sim/storage/device_storage.h"
#include "sim/storage/made_up.h"

namespace devcheck::sim {

std::shared_ptr<Capture> Capture::begin(
    c10::Stream stream, std::shared_ptr<Pool> pool, CaptureMode mode) {
  const auto capture = std::make_shared<Capture>();
  capture->mode_ = mode;
  capture->pool = std::move(pool);
  capture->began_ = current_site();
  const Locked<CapturedStreams> captures;
  static uint64_t captures_begun = 0;
  capture->number = ++captures_begun;
  capture->branch_of(stream);
  (*captures)[stream] = capture;
  ++capture_count;
  return capture;
}

size_t Capture::branch_of(c10::Stream stream) {
  std::vector<c10::Stream>& streams = recording_.branches;
  const size_t branch = std::ranges::find(streams, stream) - streams.begin();
  if (branch == streams.size()) {
    streams.push_back(stream);
    branches_.emplace_back();
  }
  return branch;
}

void Capture::add(OpRecord record) {
  Touched& touched = record.touched;
  if (!record.work) {
    if (!touched.writes.empty()) {
      report_not_simulated(record.op, c10::str(record.op, " during CUDA graph capture"));
    }
    return;
  }
  Step::Work work{std::move(record), {}};
  for (auto* footprints : {&work.record.touched.reads, &work.record.touched.writes}) {
    for (Footprint& footprint : *footprints) {
      if (auto block = hold_block(footprint.storage)) {
        work.blocks.push_back(std::move(block));
      }
      footprint.storage = alias_of(footprint.storage);
    }
  }
  const Locked<CapturedStreams> captures;
  const size_t number = branch_of(work.record.stream);
  Branch& branch = branches_[number];
  branch.last_work = branch.clock.tick(number);
  branch.last_site = work.record.site;
  recording_.steps.push_back({number, std::move(work)});
}

void Capture::record(Mark& mark) {
  raise_if_spoilt();
  const Locked<CapturedStreams> captures;
  const size_t branch = branch_of(mark.stream);
  mark.is_captured = true;
  mark.capture = weak_from_this();
  mark.clock = branches_[branch].clock;
  mark.step = recording_.steps.size();
  recording_.steps.push_back({branch, Step::Record{}});
}

void Capture::wait(c10::Stream stream, const Mark& mark, const char* call) {
  if (const auto other = capture_of(stream); other != nullptr && other.get() != this) {
    refuse_in_capture(shared_from_this(), Refusal::kOtherCapture, call, mark.site);
  }
  if (stream.id() == 0) {
    refuse_in_capture(shared_from_this(), Refusal::kDefaultStream, call, mark.site);
  }
  raise_if_spoilt();
  const Locked<CapturedStreams> captures;
  if (!is_over_) {
    const size_t branch = branch_of(stream);
    (*captures)[stream] = shared_from_this();
    branches_[branch].clock.join(mark.clock);
    recording_.steps.push_back({branch, Step::Wait{mark.step}});
  }
}

uint64_t Capture::follow(const std::shared_ptr<RandomState>& state) {
  const Locked<CapturedStreams> captures;
  return state->offset - recording_.draws.try_emplace(state, state->offset).first->second;
}

bool Capture::forbids_unsafe_calls() const {
  const bool is_own_thread = thread_ == platform::this_thread() && !is_on_device_thread;
  return mode_ == CaptureMode::kGlobal || (mode_ == CaptureMode::kThreadLocal && is_own_thread);
}

void forbid_unsafe_call(c10::DeviceIndex device, Refusal refusal, const char* call) {
  const auto capture = capture_count > 0 ? capture_on(device) : nullptr;
  if (capture != nullptr && capture->forbids_unsafe_calls()) {
    refuse_in_capture(capture, refusal, call);
  }
}

bool Capture::is_spoilt() const {
  const Locked<CapturedStreams> captures;
  return spoilt_by_.has_value();
}

void Capture::raise_if_spoilt() const {
  if (is_spoilt()) {
    report_violation(*spoilt_by_, /*is_echo=*/true);
  }
}

// The work has run, to learn its results' shapes. On a GPU they hold nothing until a replay.
void Capture::clear_results() const {
  for (const Step& step : recording_.steps) {
    if (const auto* work = std::get_if<Step::Work>(&step.action)) {
      for (const auto& block : work->blocks) {
        if (block->pooled && block->pooled->capture == number && !block->is_freed &&
            !is_unbacked(block->backing)) {
          std::memset(block->backing.mutable_data(), 0, block->backing.nbytes());
        }
      }
    }
  }
}

void Capture::abandon() {
  const auto self = shared_from_this();
  const Locked<CapturedStreams> captures;
  if (!std::exchange(is_over_, true)) {
    std::erase_if(*captures, [&](const auto& entry) { return entry.second == self; });
    --capture_count;
    for (auto& [state, offset] : recording_.draws) {
      offset = std::exchange(state->offset, offset) - offset;
    }
  }
}

Recording Capture::end() {
  abandon();
  raise_if_spoilt();
  for (const Branch& branch : branches_) {
    if (branch.last_work.tick > 0 && !branches_[0].clock.covers(branch.last_work)) {
      refuse_in_capture(
          shared_from_this(), Refusal::kUnjoinedWork, "capture_end", branch.last_site);
    }
  }
  clear_results();
  return std::move(recording_);
}

void refuse_in_capture(
    const std::shared_ptr<Capture>& capture, Refusal refusal, const char* call, Site other) {
  const Violation violation{refusal, call, current_site(), other, capture ? capture->began_ : 0};
  if (capture != nullptr) {
    capture->raise_if_spoilt();
    if (refusal != Refusal::kPageableCopy && refusal < Refusal::kNewSeed) {
      const Locked<CapturedStreams> captures;
      capture->spoilt_by_ = violation;
    }
  }
  report_violation(violation, /*is_echo=*/false);
}

}  // namespace devcheck::sim
