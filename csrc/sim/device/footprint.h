// The bytes of a storage that a tensor covers. Strided, because interleaved columns do not overlap.
#pragma once

#include <ATen/core/TensorBase.h>

#include <vector>

namespace devcheck::sim {

struct Footprint {
  c10::Storage storage;  // a device's, or the host's side of a transfer
  int64_t offset;        // this and the strides count elements
  int64_t element_bytes;
  c10::DimVector sizes;
  c10::DimVector strides;

  static Footprint of(const at::TensorBase& dense) {
    return {
        dense.storage(), dense.storage_offset(), dense.element_size(),
        c10::DimVector(dense.sizes()), c10::DimVector(dense.strides())};
  }

  static Footprint of(const c10::Storage& storage, size_t bytes) {
    return {storage, 0, 1, {static_cast<int64_t>(bytes)}, {1}};
  }

  int64_t first_byte() const { return offset * element_bytes; }

  int64_t end_byte() const {
    int64_t last = offset;
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      last += (sizes[dim] - 1) * strides[dim];
    }
    return (last + 1) * element_bytes;
  }

  // Compares the ends alone, so it errs towards true.
  bool may_overlap(const Footprint& other) const {
    return storage.is_alias_of(other.storage) && first_byte() < other.end_byte() &&
           other.first_byte() < end_byte();
  }
};

// What a piece of work touches. What it writes, it may also read.
struct Touched {
  std::vector<Footprint> reads;
  std::vector<Footprint> writes;
};

}  // namespace devcheck::sim
