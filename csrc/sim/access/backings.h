// The bytes behind device storages. Asking for a scope keeps any work from going unseen.
#pragma once

#include "sim/access/scope.h"
#include "sim/storage/device_storage.h"

namespace devcheck::sim {

c10::Storage backing_of(const AccessScope& scope, const c10::Storage& storage);

// Each opens its own.
void resize_storage(const c10::Storage& storage, size_t bytes);
void copy_on_device(void* to, const void* from, size_t bytes);

}  // namespace devcheck::sim
