// The bytes of a storage that a tensor covers. Strided, because interleaved columns do not overlap.
#pragma once

#include <ATen/core/TensorBase.h>

#include <vector>

#include "sim/races/detector.h"

namespace devcheck::sim {

struct Footprint {
  c10::Storage storage;  // a device's, or the host's side of a transfer
  int64_t offset;        // this and the strides count elements
  int64_t element_bytes;
  c10::DimVector sizes;
  c10::DimVector strides;
  Use use;
  bool is_exact = true;                    // or else only some of it is touched
  c10::ScalarType dtype = c10::kByte;      // bytes, for work that names no tensor
  std::shared_ptr<const Pieces> pieces{};  // of an inexact one, if they are known

  static Footprint of(const at::TensorBase& dense, Use use, bool is_exact = true) {
    return {
        dense.storage(),
        dense.storage_offset(),
        dense.element_size(),
        c10::DimVector(dense.sizes()),
        c10::DimVector(dense.strides()),
        use,
        is_exact,
        dense.scalar_type()};
  }

  static Footprint of(const c10::Storage& storage, size_t bytes, Use use) {
    return {storage, 0, 1, {static_cast<int64_t>(bytes)}, {1}, use};
  }

  // With the storage's first byte at `base`.
  Region region(int64_t base) const {
    return {base + offset * element_bytes, element_bytes, sizes, strides};
  }

  Region addresses() const { return region(reinterpret_cast<int64_t>(storage.data())); }

  Access by_host(Site site) const {
    const Region touched = addresses();
    return {touched, use, is_exact && !touched.is_hull(), {}, {"", site}};
  }
};

// What a piece of work touches. What it writes, it may also read.
struct Touched {
  std::vector<Footprint> reads;
  std::vector<Footprint> writes;
};

}  // namespace devcheck::sim
