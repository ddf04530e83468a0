#include "sim/graphs/capture.h"

#include <cstring>

#include "sim/device/memory.h"
#include "sim/shapes/made_up.h"
#include "sim/support/fork_safe.h"
#include "sim/support/reports.h"

namespace devcheck::sim {
namespace {

struct Captures {
  std::unordered_map<c10::Stream, std::shared_ptr<Capture>> by_stream;
  uint64_t count = 0;
};

}  // namespace

std::shared_ptr<Capture> Capture::begin(c10::Stream stream, std::shared_ptr<Pool> pool) {
  const auto capture = std::make_shared<Capture>();
  capture->pool = std::move(pool);
  capture->began_ = current_site();
  const Locked<Captures> captures;
  capture->number = ++captures->count;
  capture->branch_of(stream);
  captures->by_stream[stream] = capture;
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

void Capture::add(Passage passage) {
  Touched& touched = passage.touched;
  if (!passage.work) {
    if (!touched.writes.empty()) {
      report_not_simulated(passage.op, c10::str(passage.op, " during CUDA graph capture"));
    }
    return;
  }
  Step::Work work{std::move(passage), {}};
  for (auto* footprints : {&work.passage.touched.reads, &work.passage.touched.writes}) {
    for (Footprint& footprint : *footprints) {
      if (auto block = hold_block(footprint.storage)) {
        work.blocks.push_back(std::move(block));
      }
      footprint.storage = alias_of(footprint.storage);
    }
  }
  const Locked<Captures> captures;
  const size_t number = branch_of(work.passage.stream);
  Branch& branch = branches_[number];
  branch.last_work = branch.clock.tick(number);
  branch.last_site = work.passage.site;
  recording_.steps.push_back({number, std::move(work)});
}

void Capture::record(Mark& mark) {
  raise_if_spoilt();
  const Locked<Captures> captures;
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
  const Locked<Captures> captures;
  if (!is_over_) {
    const size_t branch = branch_of(stream);
    captures->by_stream[stream] = shared_from_this();
    branches_[branch].clock.join(mark.clock);
    recording_.steps.push_back({branch, Step::Wait{mark.step}});
  }
}

uint64_t Capture::follow(const std::shared_ptr<RandomState>& state) {
  const Locked<Captures> captures;
  return state->offset - recording_.draws.try_emplace(state, state->offset).first->second;
}

bool Capture::is_spoilt() const {
  const Locked<Captures> captures;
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
            !is_hollow(block->backing)) {
          std::memset(block->backing.mutable_data(), 0, block->backing.nbytes());
        }
      }
    }
  }
}

void Capture::abandon() {
  const auto self = shared_from_this();
  const Locked<Captures> captures;
  if (!std::exchange(is_over_, true)) {
    std::erase_if(captures->by_stream, [&](const auto& entry) { return entry.second == self; });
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

[[gnu::noinline]] std::shared_ptr<Capture> capture_of(c10::Stream stream) {
  if (capture_count == 0) {
    return nullptr;
  }
  const Locked<Captures> captures;
  const auto found = captures->by_stream.find(stream);
  return found != captures->by_stream.end() ? found->second : nullptr;
}

[[gnu::noinline]] std::shared_ptr<Capture> capture_on(c10::DeviceIndex device) {
  const Locked<Captures> captures;
  for (const auto& [stream, capture] : captures->by_stream) {
    if (stream.device_index() == device) {
      return capture;
    }
  }
  return nullptr;
}

void refuse_in_capture(
    const std::shared_ptr<Capture>& capture, Refusal refusal, const char* call, Site other) {
  const Violation violation{refusal, call, current_site(), other, capture ? capture->began_ : 0};
  if (capture != nullptr) {
    capture->raise_if_spoilt();
    if (refusal != Refusal::kPageableCopy && refusal < Refusal::kNewSeed) {
      const Locked<Captures> captures;
      capture->spoilt_by_ = violation;
    }
  }
  report_violation(violation, /*is_echo=*/false);
}

}  // namespace devcheck::sim
