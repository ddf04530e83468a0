#include "sim/races/host_guard.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sim/device/faults.h"
#include "sim/device/pinned.h"
#include "sim/races/race.h"
#include "sim/runtime/system_calls.h"
#include "sim/support/fork_safe.h"

namespace devcheck::sim {
namespace {

// Each splits a mapping, and a process may have only so many of those.
constexpr size_t kMostGuards = 256;
// How many innocent accesses to a protected page are stepped over before it is left open.
constexpr int kSteps = 128;

uintptr_t page_below(uintptr_t address) {
  return address & -static_cast<uintptr_t>(getpagesize());
}

uintptr_t page_above(uintptr_t address) {
  return page_below(address + getpagesize() - 1);
}

void protect(uintptr_t first, uintptr_t end, int rights) {
  if (first < end) {
    const int saved = errno;
    mprotect(reinterpret_cast<void*>(first), end - first, rights);
    errno = saved;
  }
}

struct BlockGuard {
  std::atomic<uintptr_t> start{0}, end{0};  // 0 while the slot is free
  PinnedBlock block;
  History history;
  int openings = 0;
  int steps_left = 0;
  uintptr_t protected_first = 0, protected_end = 0;

  void lift() { protect(protected_first, std::exchange(protected_end, 0), PROT_READ | PROT_WRITE); }

  // Frees the slot if nothing is pending.
  void apply() {
    lift();
    if (openings == 0 && history.empty()) {
      start = end = 0;
    }
    if (openings > 0 || history.empty()) {
      return;
    }
    protected_first = UINTPTR_MAX;
    // Registered memory shares its outer pages with the rest of the heap.
    const uintptr_t limit = block.has_own_pages ? page_above(end) : page_below(end);
    for (const bool is_read : {true, false}) {
      for (const Access& access : history) {
        if ((access.use == Use::kRead) == is_read) {
          const uintptr_t first = std::max(page_below(access.region.first()), page_above(start));
          const uintptr_t last = std::min(page_above(access.region.end()), limit);
          protect(first, last, is_read ? PROT_READ : PROT_NONE);
          protected_first = std::min(protected_first, first);
          protected_end = std::max(protected_end, last);
        }
      }
    }
  }

  void clear() {
    history.clear();
    apply();
  }

  Race race(const char* kind, const Race::Party& party) const {
    return {kind, {party}, block.start, c10::kCPU, block.bytes, block.origin};
  }
};

// Under the lock of the timelines, but for the addresses.
struct BlockGuards {
  std::array<BlockGuard, kMostGuards> slots;
  std::atomic<size_t> used{0};
  size_t evictions = 0;

  std::span<BlockGuard> all() { return {slots.data(), used}; }

  BlockGuard* find(uintptr_t address) {
    for (BlockGuard& guard : all()) {
      if (guard.start != 0 && guard.start <= address && address < guard.end) {
        return &guard;
      }
    }
    return nullptr;
  }

  BlockGuard* add(const PinnedBlock& block) {
    BlockGuard* guard = std::to_address(
        std::ranges::find_if(all(), [](const BlockGuard& each) { return each.start == 0; }));
    if (guard == slots.data() + kMostGuards) {
      guard = &slots[evictions++ % kMostGuards];
      guard->clear();
    }
    if (guard->start != 0) {
      return nullptr;  // it is in use
    }
    used = std::max<size_t>(used, guard - slots.data() + 1);
    guard->block = block;
    guard->end = reinterpret_cast<uintptr_t>(block.start) + block.bytes;
    guard->start = reinterpret_cast<uintptr_t>(block.start);
    return guard;
  }
};

BlockGuards& guards() {
  return immortal<BlockGuards>();
}

// The transfers that it races with are forgotten, so that the host can go on.
std::optional<Race> check_host(Timelines& timelines, BlockGuard& guard, const Access& access) {
  const Accesses racing = timelines.detector.host_access(guard.history, access);
  if (racing.empty()) {
    return std::nullopt;
  }
  const auto has_raced = [&](const Access& each) {
    return std::ranges::any_of(racing, [&](const Access& it) {
      return it.moment.timeline == each.moment.timeline && it.moment.tick == each.moment.tick;
    });
  };
  guard.history.erase(
      std::ranges::remove_if(guard.history, has_raced).begin(), guard.history.end());
  Race race = guard.race("transfer-race", {access.label, access.use, {}});
  race.add(timelines, racing);
  return race;
}

void prepare_to_protect() {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] {
    for (BlockGuard& guard : guards().all()) {
      guard.openings = 0;
      guard.clear();
    }
  });
  reclaim_fault_handler();
  watch_system_calls();
}

#if defined(__x86_64__)
constexpr greg_t kTrapFlag = 0x100, kWriteFault = 2;
thread_local uintptr_t stepping_at = 0;
struct sigaction displaced_trap{};

void on_trap(int signal, siginfo_t*, void* context) {
  if (stepping_at == 0) {
    sigaction(signal, &displaced_trap, nullptr);
    raise(signal);
    return;
  }
  static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL] &= ~kTrapFlag;
  const Locked<Timelines> timelines;
  if (BlockGuard* guard = guards().find(std::exchange(stepping_at, 0))) {
    guard->apply();
  }
}

// Has the page protected again after one instruction.
void step(uintptr_t address, ucontext_t& context) {
  struct sigaction ours{}, previous{};
  ours.sa_sigaction = on_trap;
  ours.sa_flags = SA_SIGINFO;
  sigaction(SIGTRAP, &ours, &previous);
  if (previous.sa_sigaction != on_trap) {
    displaced_trap = previous;
  }
  if (sigismember(&context.uc_sigmask, SIGTRAP) == 0) {
    stepping_at = address;
    context.uc_mcontext.gregs[REG_EFL] |= kTrapFlag;
  }
}

bool is_write_fault(const BlockGuard&, const ucontext_t& context) {
  return (context.uc_mcontext.gregs[REG_ERR] & kWriteFault) != 0;
}
#else
void step(uintptr_t, ucontext_t&) {}

bool is_write_fault(const BlockGuard& guard, const ucontext_t&) {
  return std::ranges::all_of(guard.history, [](const Access& it) { return it.use == Use::kRead; });
}
#endif

}  // namespace

Unguarded::Unguarded(const void* address) {
  if (const auto block = is_checking_races ? pinned_block_at(address) : std::nullopt) {
    const Locked<Timelines> timelines;
    BlockGuard* guard = guards().find(reinterpret_cast<uintptr_t>(address));
    if ((guard = guard != nullptr ? guard : guards().add(*block))) {
      ++guard->openings;
      guard->lift();
      start_ = guard->start;
    }
  }
}

Unguarded::~Unguarded() {
  if (start_ != 0) {
    const Locked<Timelines> timelines;
    if (BlockGuard* guard = guards().find(start_); guard != nullptr && guard->openings > 0) {
      --guard->openings;
      guard->steps_left = kSteps;
      guard->apply();
    }
  }
}

void Unguarded::stream_access(const Access& access) const {
  prepare_to_protect();
  std::optional<Race> race;
  {
    const Locked<Timelines> timelines;
    if (BlockGuard* guard = guards().find(start_)) {
      const Race::Party party{access.label, access.use, timelines->entry(access.moment.timeline)};
      const Accesses racing = timelines->detector.access(guard->history, access);
      if (!racing.empty()) {
        race = guard->race("stream-race", party);
        race->add(*timelines, racing);
      }
    }
  }
  if (race) {
    report_race(*race);
  }
}

void Unguarded::host_access(const Access& access) const {
  std::optional<Race> race;
  {
    const Locked<Timelines> timelines;
    if (BlockGuard* guard = guards().find(start_)) {
      race = check_host(*timelines, *guard, access);
    }
  }
  if (race) {
    report_race_soon(*std::move(race));
  }
}

bool is_guarded(const void* address) {
  return guards().find(reinterpret_cast<uintptr_t>(address)) != nullptr;
}

void unguard_finished(Timelines& timelines) {
  for (BlockGuard& guard : guards().all()) {
    const auto finished = std::ranges::remove_if(
        guard.history, [&](const Access& it) { return timelines.detector.is_over(it.moment); });
    if (!finished.empty()) {
      guard.history.erase(finished.begin(), finished.end());
      guard.apply();
    }
  }
}

void forget_pinned(const void* start) {
  if (is_guarded(start)) {
    const Locked<Timelines> timelines;
    if (BlockGuard* guard = guards().find(reinterpret_cast<uintptr_t>(start))) {
      guard->openings = 0;
      guard->clear();
    }
  }
}

bool resolve_guard_fault(const void* pointer, ucontext_t& context) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (guards().used == 0) {
    return false;
  }
  const Site site = current_site();
  std::optional<Race> race;
  bool leaves_it_to_python = false;
  {
    const Locked<Timelines> timelines;
    // By its page, since vector code reads past the end of a block.
    BlockGuard* guard = guards().find(page_below(address));
    if (guard == nullptr || address < guard->protected_first || address >= guard->protected_end) {
      // Another thread may have lifted the protection since. A true fault comes again at once.
      static thread_local std::pair<uintptr_t, int> retried;
      retried = {address, retried.first == address ? retried.second + 1 : 0};
      return retried.second < 1000;
    }
    const auto byte = static_cast<int64_t>(address);
    const Use use = is_write_fault(*guard, context) ? Use::kWrite : Use::kRead;
    const Access access{{byte, byte + 1}, use, true, {}, {"", site}};
    // Of the threads in a parallel loop, the one that Python called knows the line.
    static thread_local int pauses = 0;
    leaves_it_to_python = !is_python_thread() &&
                          !timelines->detector.host_access(guard->history, access).empty() &&
                          ++pauses % 200 != 0;
    if (leaves_it_to_python) {
      // It pauses below, and tries again.
    } else if ((race = check_host(*timelines, *guard, access))) {
      guard->apply();
    } else {
      protect(page_below(address), page_above(address + 1), PROT_READ | PROT_WRITE);
      if (guard->steps_left-- > 0) {
        step(page_below(address), context);
      }
    }
  }
  if (race) {
    report_race_soon(*std::move(race));
  } else if (leaves_it_to_python) {
    usleep(1000);
  }
  return true;
}

}  // namespace devcheck::sim
