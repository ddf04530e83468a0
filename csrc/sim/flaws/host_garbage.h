// Memory that was never written on the host, such as a parameter whose initialisation is missing.
//
// The host's ops are not watched. So `empty` leaves a signature at both ends of a floating tensor,
// which any write erases, and an upload looks for it.
#pragma once

#include "sim/calls/rules.h"

namespace devcheck::sim {

void sign_host_garbage();

// For the time of an upload, gives its source a shadow that differs where the signature still is.
class UnwrittenUpload {
 public:
  // Those of a `copy_`.
  explicit UnwrittenUpload(const Operands& operands);
  UnwrittenUpload(const UnwrittenUpload&) = delete;
  ~UnwrittenUpload();

 private:
  c10::Storage source_;  // if it got a shadow
};

}  // namespace devcheck::sim
