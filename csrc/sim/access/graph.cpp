#include "sim/access/graph.h"

#include <ATen/Context.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/StreamGuard.h>

#include <set>

#include "sim/access/timing.h"
#include "sim/core/devices.h"
#include "sim/core/fork_safe.h"
#include "sim/storage/accounts.h"
#include "sim/storage/device_storage.h"

namespace devcheck::sim {
namespace {

struct BranchStreams {
  std::map<std::pair<c10::DeviceIndex, size_t>, std::optional<c10::Stream>> streams;
};

class Replaying {
 public:
  explicit Replaying(const Step::Work& work) : outer_(std::exchange(replayed, &work.record)) {
    work.settings.apply();
  }
  Replaying(const Replaying&) = delete;
  ~Replaying() {
    replayed = outer_;
    settings_.apply();
  }

 private:
  const KernelSettings settings_ = KernelSettings::current();
  const OpRecord* const outer_;
};

// All graphs share these, so that their number stays small.
c10::Stream branch_stream(c10::DeviceIndex device, size_t branch) {
  std::optional<c10::Stream> stream = Locked<BranchStreams>()->streams[{device, branch}];
  if (!stream) {
    stream = private_stream(device, StreamRole::kGraphBranch);
    Locked<BranchStreams>()->streams[{device, branch}] = stream;
  }
  return *stream;
}

}  // namespace

KernelSettings KernelSettings::current() {
  const at::Context& context = at::globalContext();
  return {
      c10::get_default_dtype(), context.deterministicAlgorithms(),
      context.deterministicAlgorithmsWarnOnly()};
}

void KernelSettings::apply() const {
  if (*this == current()) {
    return;
  }
  c10::set_default_dtype(default_dtype);
  at::globalContext().setDeterministicAlgorithms(is_deterministic, only_warns);
}

Graph::Graph(c10::Stream stream, std::shared_ptr<Pool> pool, CaptureMode mode)
    : pool_(pool), capture_(Capture::begin(stream, std::move(pool), mode)) {}

Graph::~Graph() {
  if (capture_ != nullptr) {
    capture_->abandon();
  }
}

void Graph::end_capture() {
  recording_ = std::exchange(capture_, nullptr)->end();
}

bool Graph::is_empty() const {
  return std::ranges::none_of(recording_.steps, [](const Step& step) {
    return std::holds_alternative<Step::Work>(step.action);
  });
}

void Graph::report_freed_inputs() const {
  std::set<const Block*> reported;
  for (const Step& step : recording_.steps) {
    const auto* work = std::get_if<Step::Work>(&step.action);
    for (size_t i = 0; work != nullptr && i < work->blocks.size(); ++i) {
      const Block& block = *work->blocks[i];
      const bool is_kept = block.pooled && !block.pooled->pool.expired();
      if (block.is_freed && !is_kept && reported.insert(&block).second) {
        const OpRecord& record = work->record;
        const bool is_written = std::ranges::any_of(record.touched.writes, [&](const auto& each) {
          return each.storage.data() == block.address;
        });
        report_freed_input(
            {record.op, is_written, record.site, block.freed_at, block.device, block.bytes,
             block.origin});
      }
    }
  }
}

void Graph::run_steps(const std::vector<c10::Stream>& streams) const {
  std::map<RandomState*, uint64_t> bases;
  for (const auto& [state, _] : recording_.draws) {
    bases[state.get()] = state->offset;
  }
  std::map<size_t, std::optional<Mark>> marks;
  for (size_t i = 0; i < recording_.steps.size(); ++i) {
    const Step& step = recording_.steps[i];
    const c10::Stream stream = streams[step.branch];
    if (const auto* work = std::get_if<Step::Work>(&step.action)) {
      const c10::StreamGuard guard(stream);
      const Draw& draw = work->record.draw;
      if (draw.state != nullptr) {
        draw.state->offset = bases[draw.state.get()] + draw.offset;
      }
      const Replaying replaying(*work);
      work->record.rerun();
    } else if (const auto* wait = std::get_if<Step::Wait>(&step.action)) {
      stream_waits(stream, *marks[wait->record], "replay");
    } else {
      marks[i] = mark(stream);
    }
  }
  for (const auto& [state, advance] : recording_.draws) {
    state->offset = bases[state.get()] + advance;
  }
}

void Graph::replay() {
  const c10::DeviceIndex device = recording_.branches.at(0).device_index();
  std::vector<c10::Stream> streams{current_stream(device)};
  if (const auto capture = capture_of(streams[0])) {
    refuse_in_capture(capture, Refusal::kReplay, "CUDAGraph.replay");
  }
  for (size_t branch = 1; branch < recording_.branches.size(); ++branch) {
    streams.push_back(branch_stream(recording_.branches[branch].device_index(), branch));
  }
  report_freed_inputs();
  if (last_replay_) {
    stream_waits(streams[0], *last_replay_, "replay");
  }
  // One launch, which no mode, transform or profiler sees into.
  const c10::impl::ForceDispatchKeyGuard plain(
      c10::default_included_set, c10::default_excluded_set);
  const c10::AutoGradMode no_grad(false);
  const at::DisableRecordFunctionGuard no_profiler;
  const NoTorchFunction no_modes;
  const Uncounted uncounted;
  run_steps(streams);
  if (constexpr double kSecondsToLaunch = 10e-6; is_timing) {
    time_host(kSecondsToLaunch);
  }
  last_replay_ = mark(streams[0]);
}

}  // namespace devcheck::sim
