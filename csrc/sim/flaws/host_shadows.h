// The shadows of downloads. A program may fetch a buffer and use only its sound part, so a flaw
// matters only once the host reads it.
#pragma once

#include "sim/flaws/flaw.h"

namespace devcheck::sim {

bool has_host_shadow(const c10::Storage& storage);
// Null if the storage's bytes have changed since it was set, by whatever route.
std::shared_ptr<Shadow> host_shadow(const c10::Storage& storage);
void set_host_shadow(const c10::Storage& storage, std::shared_ptr<Shadow> shadow);

// Opens a scope of its own. For a program that is about to read, save or step the tensor.
void note_reached(const at::Tensor& tensor, Sink sink);

}  // namespace devcheck::sim
