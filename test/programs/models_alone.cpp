// The models of csrc/sim on their own: no tensor, no dispatcher and no Python.
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "sim/core/address_space.cpp"
#include "sim/core/region.cpp"
#include "sim/memory/cache.cpp"
#include "sim/memory/expandable.cpp"
#include "sim/memory/peak_profile.cpp"
#include "sim/origins/sites.cpp"
#include "sim/platform_unit.cpp"
#include "sim/races/detector.cpp"

#define EXPECT(condition) \
  ((condition) ? void() : (std::printf("line %d: %s\n", __LINE__, #condition), std::exit(1)))

using namespace devcheck::sim;

namespace {

constexpr size_t kMiB = 1 << 20;

void races() {
  Detector detector;
  History block;
  const auto touch = [&](Timeline timeline, Use use, const Region& region) {
    return detector.access(block, {region, use, true, detector.launch(timeline)}).size();
  };
  EXPECT(touch(0, Use::kWrite, {0, 64}) == 0);
  EXPECT(touch(1, Use::kWrite, {64, 128}) == 0);
  EXPECT(touch(1, Use::kRead, {60, 68}) == 1);
  const Clock event = detector.clock(0);
  detector.wait(2, event);
  EXPECT(touch(2, Use::kRead, {0, 64}) == 0);
  EXPECT(detector.host_access(block, {{100, 101}, Use::kRead}).size() == 1);
  detector.host_learns(detector.clock(1));
  EXPECT(detector.host_access(block, {{100, 101}, Use::kRead}).empty());

  const auto column = [](int64_t first) {
    return Region(first, 4, std::array<int64_t, 1>{100}, std::array<int64_t, 1>{2});
  };
  block.clear();
  EXPECT(touch(0, Use::kWrite, column(0)) + touch(1, Use::kWrite, column(4)) == 0);
  EXPECT(touch(2, Use::kRead, column(8)) == 1);

  block.clear();
  EXPECT(touch(0, Use::kAtomic, {0, 4}) + touch(1, Use::kAtomic, {0, 4}) == 0);

  const auto free_in_use = [&](std::vector<Timeline> recorded_streams) {
    detector.free({{{{0, 4}, Use::kRead, true, detector.launch(1)}}, 0}, 0, recorded_streams);
    return detector.reuse(0, 0, detector.frees_in_use(), 0).has_value();
  };
  EXPECT(free_in_use({}));
  EXPECT(!free_in_use({1}));
}

void memory() {
  AddressSpace addresses;
  Cache cache(addresses);
  cache.capacity = 30 * kMiB;
  Chunk* small = cache.allocate({1});
  EXPECT(cache.allocated() == 512 && cache.reserved() == 2 * kMiB);
  Chunk* large = cache.allocate({2 * kMiB});
  EXPECT(cache.reserved() == 22 * kMiB);
  EXPECT(cache.allocate({2 * kMiB, /*stream=*/1}) == nullptr);  // streams share no segment
  cache.free(large);
  EXPECT(cache.allocate({2 * kMiB, /*stream=*/1}) != nullptr);  // once the cache is emptied
  cache.free(small);
  cache.empty();
  EXPECT(cache.allocated() == 2 * kMiB && cache.reserved() == 20 * kMiB);

  PeakProfile profile;
  const uint64_t first = profile.count_allocation(100, 200, 1);
  const uint64_t second = profile.count_allocation(130, 200, 2);
  profile.enter({30, 2, 0, Category::kActivation, second});
  const uint64_t late = profile.count_allocation(110, 200, 3);
  profile.enter({10, 3, 0, Category::kGradient, late});
  profile.enter({100, 1, 0, Category::kParameter, first});
  EXPECT(
      profile.peak_site == 2 && profile.peak.by_category == (std::array<size_t, 5>{100, 0, 0, 30}));
}

void origins() {
  set_path_rules({{U"/app/vendor/", false}, {U"/env/site-packages/ours/", true}});
  EXPECT(is_user_file(U"/app/train.py") && is_user_file(U"/env/site-packages/ours/a.py"));
  EXPECT(!is_user_file(U"/app/vendor/a.py") && !is_user_file(U"/env/site-packages/other/a.py"));
  const Site line = user_site(U"/app/train.py", 7);
  EXPECT(line != 0 && line == intern_site(U"/app/train.py", 7) && describe_site(line).second == 7);
  map_generated_lines(U"/app/vendor/graph.py", {{3, line}});
  EXPECT(user_site(U"/app/vendor/graph.py", 3) == line);
  EXPECT(user_site(U"/app/vendor/graph.py", 4) == 0);
}

}  // namespace

int main(int, char** arguments) {
  const std::string_view model = arguments[1];
  model == "races" ? races() : model == "memory" ? memory() : origins();
}
