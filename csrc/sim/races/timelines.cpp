#include "sim/races/timelines.h"

namespace devcheck::sim {

Timeline Timelines::of(c10::Stream stream) const {
  const auto found = stream.id() == 0 ? numbers_.end() : numbers_.find(stream);
  return found != numbers_.end() ? found->second : default_timeline(stream.device_index());
}

void Timelines::add(c10::Stream stream, StreamRole role) {
  if (numbers_.try_emplace(stream, 2 * entries_.size() + 1).second) {
    entries_.push_back({stream, role});
  }
}

Timelines::Entry Timelines::entry(Timeline timeline) const {
  if (timeline % 2 == 1) {
    return entries_[timeline / 2];
  }
  const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(timeline / 2));
  return {c10::Stream(c10::Stream::DEFAULT, device), StreamRole::kProgram};
}

std::vector<Timeline> Timelines::on_device(c10::DeviceIndex device) const {
  std::vector<Timeline> timelines{default_timeline(device)};
  for (const auto& [stream, timeline] : numbers_) {
    if (stream.device_index() == device) {
      timelines.push_back(timeline);
    }
  }
  return timelines;
}

}  // namespace devcheck::sim
