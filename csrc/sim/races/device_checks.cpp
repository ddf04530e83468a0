#include "sim/races/device_checks.h"

#include "sim/races/race.h"
#include "sim/support/fork_safe.h"

namespace devcheck::sim {
namespace {

// The caching allocator keeps blocks of up to 1 MiB apart from the larger ones.
int pool_of(const Block& block) {
  return block.bytes > (1 << 20);
}

[[gnu::noinline]] Race describe(
    const char* kind, const Block& block, const Access& last, const Accesses& earlier) {
  const Locked<Timelines> timelines;
  Race race{kind, {}, block.address, {c10::kCUDA, block.device}, block.bytes, block.origin};
  race.add(*timelines, {last});
  race.add(*timelines, earlier);
  race.owner = timelines->entry(block.owner);
  return race;
}

[[gnu::noinline]] void check_reuse(Block& block, const Access& write) {
  const uint64_t born = std::exchange(block.ghosts_before, 0);
  const auto ghost =
      Locked<Timelines>()->detector.reuse(block.owner, pool_of(block), born, write.moment.timeline);
  if (ghost) {
    Race race = describe("reused-memory", block, write, ghost->pending);
    race.address = nullptr;
    race.bytes = ghost->bytes;
    race.origin = {ghost->born_site, ghost->root_site};
    race.freed = ghost->freed_site;
    race.reallocated = block.origin.born;
    report_race(race);
  }
}

[[gnu::noinline]] void leave_ghost(const Block& block, bool is_resized) {
  Ghost ghost{{},         pool_of(block), 0, block.origin.born, block.origin.root, current_site(),
              block.bytes};
  const Locked<Timelines> timelines;
  std::ranges::copy_if(block.history, std::back_inserter(ghost.pending), [&](const Access& it) {
    return is_resized || timelines->entry(it.moment.timeline).role != StreamRole::kCommunicator;
  });
  timelines->detector.free(std::move(ghost), block.owner, block.keepers);
  ghosts_made = timelines->detector.ghosts_made();
}

}  // namespace

void check_access(Block& block, Access& access) {
  const Accesses racing = [&] {
    const Locked<Timelines> timelines;
    if (access.moment.tick == 0) {
      access.moment = timelines->detector.launch(access.moment.timeline);
    }
    return timelines->detector.access(block.history, access);
  }();
  if (!racing.empty()) {
    report_race(describe("stream-race", block, access, racing));
  }
  if (block.ghosts_before > 0 && access.use != Use::kRead && !block.pooled) {
    check_reuse(block, access);
  }
}

void record_stream(Block& block, c10::Stream stream) {
  const Locked<Timelines> timelines;
  if (const Timeline timeline = timelines->of(stream);
      std::ranges::count(block.keepers, timeline) == 0) {
    block.keepers.push_back(timeline);
  }
}

void note_free(Block& block, bool is_resized) {
  const auto is_elsewhere = [&](const Access& it) { return it.moment.timeline != block.owner; };
  if (!block.pooled && std::ranges::any_of(block.history, is_elsewhere)) {
    leave_ghost(block, is_resized);
  }
}

}  // namespace devcheck::sim
