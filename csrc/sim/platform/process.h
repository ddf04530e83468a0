// A process's life: its forks, its signals and its exit. No other file handles any of them.
// simulator/process_life.py does the same for Python, and gives the order of the whole.
#pragma once

#include <string>

namespace devcheck::sim::platform {

// As Python's threading.get_ident().
using ThreadId = unsigned long;
ThreadId this_thread();

// A fork takes every `lock`, and each side then calls every `unlock`. A `reset` runs in the child
// among those, so it may take no lock.
void hold_across_fork(void (*lock)(), void (*unlock)());
void reset_after_fork(void (*reset)());

// `on_fault` gets the address of a bad access. If it returns, the fault goes to the handler that
// was there before. Call again to get ahead of a newer handler.
void catch_faults(void (*on_fault)(const void* address));
// Puts that handler back, so that its owner can change or remove it.
void stop_catching_faults();
// For a handler that may hang.
void die_after(unsigned seconds);

// Notes the signal before the program's own handler gets it, if it has one.
void watch_for_interruption(int signal);
bool was_interrupted();

// Where the system does not give exit handlers the status, they go by the last one noted.
extern const bool kKnowsExitStatus;
void note_exit_status(int status);

// These hold for the calling process, and not for its forks.
void append_if_exit_fails(std::string file, std::string line);
void fail_at_exit();
// From now on SIGTERM and SIGHUP call hand_over() before they kill us.
void set_watchdog(int socket);
// Closing the socket tells pytest's watchdog that we have died. This waits for its report.
void hand_over();

}  // namespace devcheck::sim::platform
