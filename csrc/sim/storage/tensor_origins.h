// Where each tensor's data was put on its device. Keeps no tensor or frame alive.
#pragma once

#include <ATen/core/TensorBase.h>

#include <string>
#include <vector>

#include "sim/origins/sites.h"

namespace devcheck::sim {

// Wraps the CPU allocator.
void install_host_origins();

Origin origin_of(const at::TensorBase& tensor);
Origin origin_of(const c10::Storage& storage);
// Equal for a tensor and its views; 0 if it has no storage. Runs no Python.
uintptr_t storage_identity(const at::TensorBase& tensor);
// Of its storage's first byte, as the program sees it; likewise.
uintptr_t storage_address(const at::TensorBase& tensor);
// For CPU memory that no allocator of ours gave out, such as NumPy's. Keeps a known origin.
void record_foreign(const c10::Storage& storage, Origin origin);
void record_copy(const at::TensorBase& source);
void record_assembly(const at::TensorBase& sparse);

// Makes what is allocated on `parent`'s device during its lifetime a descendant of `parent`.
class InheritFrom {
 public:
  explicit InheritFrom(const at::TensorBase& parent) : current_(lineage), saved_(current_) {
    const Origin origin = origin_of(parent);
    current_.device = parent.device();
    current_.root = origin.chose_device();
  }
  InheritFrom(const InheritFrom&) = delete;
  ~InheritFrom() { current_ = saved_; }

 private:
  Lineage& current_;
  const Lineage saved_;
};

// Marks what a CPU kernel allocates during its lifetime as meant for that device; -1 is none.
class Bridging {
 public:
  explicit Bridging(c10::DeviceIndex device)
      : current_(lineage.bridging), saved_(std::exchange(current_, device)) {}
  Bridging(const Bridging&) = delete;
  ~Bridging() { current_ = saved_; }

 private:
  c10::DeviceIndex& current_;
  const c10::DeviceIndex saved_;
};

// Registers kernels that pass roots on through `functional_ops`, and that notice foreign memory.
void track_lineage(const std::vector<std::string>& functional_ops);

}  // namespace devcheck::sim
