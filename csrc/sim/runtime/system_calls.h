// A system call does not fault on a protected page; it fails. So libc's functions for input and
// output get wrappers, which check their buffers against the transfers in flight and open them.
#pragma once

namespace devcheck::sim {

// Covers the libraries that have been loaded since the last call.
void watch_system_calls();

}  // namespace devcheck::sim
