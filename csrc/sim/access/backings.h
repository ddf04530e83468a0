// The bytes behind device storages. Getting them takes a scope, so no work goes unseen.
#pragma once

#include "sim/access/scope.h"
#include "sim/storage/device_storage.h"

namespace devcheck::sim {

c10::Storage backing_of(const AccessScope& scope, const c10::Storage& storage);

// These two open their own AccessScope.
void resize_storage(const c10::Storage& storage, size_t bytes);
void copy_on_device(void* to, const void* from, size_t bytes);

}  // namespace devcheck::sim
