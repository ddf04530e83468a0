#include "sim/device/faults.h"

#include <signal.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "sim/device/memory.h"
#include "sim/origins/sites.h"
#include "sim/races/host_guard.h"

namespace devcheck::sim {
namespace {

constexpr unsigned kSecondsToReport = 30;

void (*report_access)(const void*) = nullptr;
// A stack, because a handler that we displaced may itself have displaced us.
std::array<struct sigaction, 8> displaced;
std::atomic<size_t> displaced_count{0};

void on_fault(int signal, siginfo_t* info, void* context) {
  const bool is_real_fault = info->si_code > 0;
  if (info->si_code == SEGV_ACCERR && !is_device_address(info->si_addr) &&
      resolve_guard_fault(info->si_addr, *static_cast<ucontext_t*>(context))) {
    return;
  }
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
  if (displaced_count > 0) {
    sigaction(signal, &displaced[--displaced_count], nullptr);
  } else {
    ::signal(signal, SIG_DFL);
  }
  if (!is_real_fault) {  // a real one repeats when we return
    raise(signal);
  }
}

}  // namespace

void catch_host_access(void (*on_host_access)(const void*)) {
  report_access = on_host_access;
  reclaim_fault_handler();
}

void reclaim_fault_handler() {
  struct sigaction ours{};
  ours.sa_sigaction = on_fault;
  // Not SA_ONSTACK: an alternate stack is too small for Python.
  ours.sa_flags = SA_SIGINFO | SA_NODEFER;
  struct sigaction previous{};
  sigaction(SIGSEGV, &ours, &previous);
  if (previous.sa_sigaction != on_fault && displaced_count < displaced.size()) {
    displaced[displaced_count++] = previous;
  }
}

}  // namespace devcheck::sim
