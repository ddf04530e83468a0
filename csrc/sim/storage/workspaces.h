// Device memory that CUDA's kernels and libraries take for themselves, and that holds no tensor.
#pragma once

#include <c10/core/Device.h>

#include <memory>

namespace devcheck::sim {

// Counts for as long as the result is held. Null for no bytes, and within an emulation.
[[nodiscard]] std::shared_ptr<void> take_workspace(c10::DeviceIndex device, size_t bytes);
// The same, but null if it does not fit.
std::shared_ptr<void> try_workspace(c10::DeviceIndex device, size_t bytes);

// cuBLAS gets one for each thread and stream if they are kept, and else one for each call.
void use_blas(c10::DeviceIndex device);
// Each thread has a handle for each device.
bool has_blas_handle(c10::DeviceIndex device);
void create_blas_handle(c10::DeviceIndex device);
void set_blas_workspace(size_t bytes, bool is_kept);
void clear_blas_workspaces();

}  // namespace devcheck::sim
