#include "sim/device/faults.h"

#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <utility>

#include "sim/device/memory.h"
#include "sim/origins/sites.h"

namespace devcheck::sim {
namespace {

constexpr unsigned kSecondsToReport = 30;

void (*report_access)(const void*) = nullptr;
struct sigaction displaced{};

void on_fault(int signal, siginfo_t* info, void* /*context*/) {
  const bool is_real_fault = info->si_code > 0;
  if (is_real_fault && is_device_address(info->si_addr)) {
    // Of the threads in a parallel loop, the one that Python called knows the line.
    if (!is_python_thread()) {
      sleep(2);
    }
    static std::atomic<bool> reporting{false};
    while (reporting.exchange(true)) {
      pause();
    }
    // Reporting runs Python, which is not safe in a handler. The fault is synchronous, so it
    // usually works; the alarm ends the process if it does not.
    ::signal(SIGALRM, SIG_DFL);
    alarm(kSecondsToReport);
    report_access(info->si_addr);
  }
  // Only once, since the handler that we displaced may hand the fault back to us.
  const struct sigaction next = std::exchange(displaced, {});
  sigaction(signal, &next, nullptr);
  if (!is_real_fault) {  // a real one repeats when we return
    raise(signal);
  }
}

}  // namespace

void catch_host_access(void (*on_host_access)(const void*)) {
  report_access = on_host_access;
  struct sigaction ours{};
  ours.sa_sigaction = on_fault;
  // Not SA_ONSTACK: an alternate stack is too small for Python.
  ours.sa_flags = SA_SIGINFO | SA_NODEFER;
  struct sigaction previous{};
  sigaction(SIGSEGV, &ours, &previous);
  if (previous.sa_sigaction != on_fault) {
    displaced = previous;
  }
}

void stop_catching_host_access() {
  struct sigaction current{};
  if (sigaction(SIGSEGV, nullptr, &current) == 0 && current.sa_sigaction == on_fault) {
    sigaction(SIGSEGV, &displaced, nullptr);
  }
}

}  // namespace devcheck::sim
