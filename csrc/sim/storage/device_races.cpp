#include "sim/storage/device_races.h"

#include "sim/core/fork_safe.h"
#include "sim/storage/race.h"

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
  const uint64_t born = std::exchange(block.frees_before, 0);
  const auto freed =
      Locked<Timelines>()->detector.reuse(block.owner, pool_of(block), born, write.moment.timeline);
  if (freed) {
    Race race = describe("reused-memory", block, write, freed->pending);
    race.address = nullptr;
    race.bytes = freed->bytes;
    race.origin = {freed->born_site, freed->root_site};
    race.freed = freed->freed_site;
    race.reallocated = block.origin.born;
    report_race(race);
  }
}

[[gnu::noinline]] void note_freed_in_use(const Block& block, bool is_resized) {
  FreedInUse freed{
      {}, pool_of(block), 0, block.origin.born, block.origin.root, current_site(), block.bytes};
  const Locked<Timelines> timelines;
  std::ranges::copy_if(block.history, std::back_inserter(freed.pending), [&](const Access& it) {
    return is_resized || timelines->entry(it.moment.timeline).role != StreamRole::kCommunicator;
  });
  timelines->detector.free(std::move(freed), block.owner, block.recorded_streams);
  frees_in_use = timelines->detector.frees_in_use();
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
  if (block.frees_before > 0 && access.use != Use::kRead && !block.pooled) {
    check_reuse(block, access);
  }
}

void record_stream(Block& block, c10::Stream stream) {
  const Locked<Timelines> timelines;
  if (const Timeline timeline = timelines->of(stream);
      std::ranges::count(block.recorded_streams, timeline) == 0) {
    block.recorded_streams.push_back(timeline);
  }
}

void note_free(Block& block, bool is_resized) {
  const auto is_elsewhere = [&](const Access& it) { return it.moment.timeline != block.owner; };
  if (!block.pooled && std::ranges::any_of(block.history, is_elsewhere)) {
    note_freed_in_use(block, is_resized);
  }
}

}  // namespace devcheck::sim
