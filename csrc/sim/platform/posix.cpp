// What Linux and macOS do alike.
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdio>
#include <cstring>
#include <utility>

#include "sim/platform/libraries.h"
#include "sim/platform/memory.h"
#include "sim/platform/process.h"
#include "sim/platform/system_specific.h"

namespace devcheck::sim::platform {
namespace {

void* map_anonymous(size_t bytes, int access, int flags) {
  void* start = mmap(nullptr, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  return start != MAP_FAILED ? start : nullptr;
}

// macOS raises SIGBUS for a protected page.
constexpr std::array kFaults{SIGSEGV, SIGBUS};
std::array<struct sigaction, kFaults.size()> displaced{};
void (*fault_handler)(const void*) = nullptr;

void on_fault(int signal, siginfo_t* info, void* /*context*/) {
  const bool is_real_fault = info->si_code > 0 && info->si_code != SI_USER;
  if (is_real_fault) {
    fault_handler(info->si_addr);
  }
  // Only once, since the handler that we displaced may hand the fault back to us.
  const struct sigaction next = std::exchange(displaced[signal == kFaults[1]], {});
  sigaction(signal, &next, nullptr);
  if (!is_real_fault) {  // a real one repeats when we return
    raise(signal);
  }
}

std::atomic<bool> has_been_interrupted{false};
std::array<void (*)(int), NSIG> programs_handlers;

void note_interruption(int signal) {
  has_been_interrupted = true;
  programs_handlers[signal](signal);
}

struct ExitPlan {
  pid_t appending = 0, failing = 0;
  std::string file, line;
};

void follow_exit_plan(int status);

ExitPlan& exit_plan() {
  static ExitPlan* const plan = (call_at_exit(follow_exit_plan), new ExitPlan);
  return *plan;
}

void follow_exit_plan(int status) {
  const ExitPlan& plan = exit_plan();
  if (status != 0 && plan.appending == getpid()) {
    const int file = open(plan.file.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    [[maybe_unused]] const ssize_t written = write(file, plan.line.data(), plan.line.size());
    close(file);
  }
  if (status == 0 && plan.failing == getpid()) {
    std::fflush(nullptr);
    _exit(1);
  }
}

constexpr int kMillisecondsForWatchdog = 20'000;
pid_t watched_process = 0;
int watchdog_socket = -1;

void hand_over_and_die(int number) {
  hand_over();
  signal(number, SIG_DFL);
  raise(number);
}

Dl_info library_at(const void* address) {
  Dl_info library{};
  dladdr(address, &library);
  return library;
}

}  // namespace

void* reserve_unreadable(size_t bytes) {
  return map_anonymous(bytes, PROT_NONE, MAP_NORESERVE);
}

void* map_pages(size_t bytes) {
  return map_anonymous(bytes, PROT_READ | PROT_WRITE, 0);
}

void* map_lazy_pages(size_t bytes) {
  void* start = map_anonymous(bytes, PROT_READ | PROT_WRITE, MAP_NORESERVE);
  if (start != nullptr) {
    avoid_huge_pages(start, bytes);  // or one stray write would cost 2 MiB
  }
  return start;
}

void unmap_pages(void* start, size_t bytes) {
  munmap(start, bytes);
}

void wipe(void* start, size_t bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto* const data = static_cast<char*>(start);
  const size_t head = std::min(-reinterpret_cast<uintptr_t>(data) % page, bytes);
  const size_t pages = (bytes - head) / page * page;
  std::memset(data, 0, head);
  if (pages > 0 && !drop_pages(data + head, pages)) {
    std::memset(data + head, 0, pages);
  }
  std::memset(data + head + pages, 0, bytes - head - pages);
}

ThreadId this_thread() {
  return std::bit_cast<ThreadId>(pthread_self());
}

void hold_across_fork(void (*lock)(), void (*unlock)()) {
  pthread_atfork(lock, unlock, unlock);
}

void reset_after_fork(void (*reset)()) {
  pthread_atfork(nullptr, nullptr, reset);
}

void catch_faults(void (*handler)(const void*)) {
  fault_handler = handler;
  struct sigaction ours{}, previous{};
  ours.sa_sigaction = on_fault;
  // Not SA_ONSTACK: an alternate stack is too small for Python.
  ours.sa_flags = SA_SIGINFO | SA_NODEFER;
  for (size_t i = 0; i < kFaults.size(); ++i) {
    sigaction(kFaults[i], &ours, &previous);
    displaced[i] = previous.sa_sigaction != on_fault ? previous : displaced[i];
  }
}

void stop_catching_faults() {
  for (size_t i = 0; i < kFaults.size(); ++i) {
    struct sigaction current{};
    if (sigaction(kFaults[i], nullptr, &current) == 0 && current.sa_sigaction == on_fault) {
      sigaction(kFaults[i], &displaced[i], nullptr);
    }
  }
}

void die_after(unsigned seconds) {
  signal(SIGALRM, SIG_DFL);
  alarm(seconds);
}

void watch_for_interruption(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN &&
      action.sa_handler != note_interruption && (action.sa_flags & SA_SIGINFO) == 0) {
    programs_handlers.at(signal) = std::exchange(action.sa_handler, note_interruption);
    sigaction(signal, &action, nullptr);
  }
}

bool was_interrupted() {
  return has_been_interrupted;
}

void append_if_exit_fails(std::string file, std::string line) {
  ExitPlan& plan = exit_plan();
  plan = {getpid(), plan.failing, std::move(file), std::move(line)};
}

void fail_at_exit() {
  exit_plan().failing = getpid();
}

// Not Python's handler, which would never run in a process that is stuck in C++.
void set_watchdog(int socket) {
  watched_process = getpid();
  watchdog_socket = socket;
  for (const int number : {SIGTERM, SIGHUP}) {
    struct sigaction previous{};
    if (sigaction(number, nullptr, &previous) == 0 && previous.sa_handler == SIG_DFL) {
      signal(number, hand_over_and_die);
    }
  }
}

void hand_over() {
  if (watched_process == getpid()) {
    shutdown(watchdog_socket, SHUT_WR);
    pollfd ending{watchdog_socket, POLLIN, 0};
    poll(&ending, 1, kMillisecondsForWatchdog);
  }
}

void* find_export(const std::string& library, const char* symbol) {
  return dlsym(dlopen(library.c_str(), RTLD_NOW | RTLD_NOLOAD), symbol);
}

std::vector<NativeFrame> native_stack() {
  std::vector<NativeFrame> frames;
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* found) {
        static const void* const ours = library_at(address_of(native_stack)).dli_fbase;
        static const void* const python =
            library_at(dlsym(RTLD_DEFAULT, "PyEval_EvalCode")).dli_fbase;
        const Dl_info library = library_at(reinterpret_cast<void*>(_Unwind_GetIP(frame) - 1));
        const std::string_view path = library.dli_fname != nullptr ? library.dli_fname : "";
        static_cast<decltype(&frames)>(found)->push_back(
            {std::string(path.substr(path.rfind('/') + 1)), library.dli_fbase == ours,
             library.dli_fbase == python,
             static_cast<bool>(_Unwind_GetLanguageSpecificData(frame))});
        return library.dli_fbase == python ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &frames);
  return frames;
}

}  // namespace devcheck::sim::platform
