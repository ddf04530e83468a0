// The last moments of a process, when Python can no longer run.
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "sim/python/bindings.h"
#include "sim/support/fork_safe.h"

namespace devcheck::sim {
namespace {

constexpr int kMillisecondsForDeputy = 20'000;

// Each holds for one process, and not for its forks.
struct ExitPlan {
  pid_t logging = 0;
  std::string log;
  std::string line;
  pid_t failing = 0;
};
pid_t has_deputy = 0;
int deputy_socket = -1;

void at_exit(int status, void* /*data*/) {
  const ExitPlan& plan = immortal<ExitPlan>();
  if ((status & 0xff) != 0 && plan.logging == getpid()) {
    const int file = open(plan.log.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    [[maybe_unused]] const ssize_t written = write(file, plan.line.data(), plan.line.size());
    close(file);
  }
  if ((status & 0xff) == 0 && plan.failing == getpid()) {
    std::fflush(nullptr);
    _exit(1);
  }
}

ExitPlan& exit_plan() {
  [[maybe_unused]] static const int registered = on_exit(at_exit, nullptr);
  return immortal<ExitPlan>();
}

// The deputy takes the end of its input for our death, writes the report, and ends.
void hand_over() {
  if (has_deputy == getpid()) {
    shutdown(deputy_socket, SHUT_WR);
    pollfd ending{deputy_socket, POLLIN, 0};
    poll(&ending, 1, kMillisecondsForDeputy);
  }
}

void hand_over_and_die(int number) {
  hand_over();
  signal(number, SIG_DFL);
  raise(number);
}

std::atomic<bool> was_interrupted{false};
std::array<void (*)(int), NSIG> programs_handlers;

void note_interruption(int number) {
  was_interrupted = true;
  programs_handlers[number](number);
}

// Python's own handlers stay as the program set them.
void watch_for_interruption(int number) {
  struct sigaction action{};
  sigaction(number, nullptr, &action);
  if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN &&
      action.sa_handler != note_interruption && (action.sa_flags & SA_SIGINFO) == 0) {
    programs_handlers.at(number) = std::exchange(action.sa_handler, note_interruption);
    sigaction(number, &action, nullptr);
  }
}

}  // namespace

void bind_exit_hooks(py::module_& m) {
  m.def("log_if_exit_fails", [](const py::bytes& log, const py::bytes& line) {
    ExitPlan& plan = exit_plan();
    plan = {getpid(), log, line, plan.failing};
  });
  m.def("fail_at_exit", [] { exit_plan().failing = getpid(); });
  // Not Python's handler, which would never run in a process that is stuck in C++.
  m.def("hand_over_on_termination", [](int socket) {
    has_deputy = getpid();
    deputy_socket = socket;
    for (const int number : {SIGTERM, SIGHUP}) {
      struct sigaction previous{};
      if (sigaction(number, nullptr, &previous) == 0 && previous.sa_handler == SIG_DFL) {
        signal(number, hand_over_and_die);
      }
    }
  });
  m.def("hand_over", hand_over);
  m.def("watch_for_interruption", watch_for_interruption);
  m.def("was_interrupted", [] { return was_interrupted.load(); });
}

}  // namespace devcheck::sim
