// Making, comparing and storing the shadows of dense tensors, on a device or on the host. Call
// these within a scope.
#pragma once

#include "sim/flaws/flaw.h"
#include "sim/storage/footprint.h"

namespace devcheck::sim {

// Whether marks can be kept for it: it is plain and dense, and its values are real.
bool can_have_marks(const at::Tensor& tensor);
bool has_marks(const at::Tensor& tensor);
// All of a storage, in the dtype that it was marked in. Undefined if it has no marks.
at::Tensor marked_whole(const c10::Storage& storage);

// For the result of `empty`.
void mark_unwritten(const at::Tensor& tensor);
// For work that is not followed, but says afterwards what it wrote.
void note_written(const Footprint& footprint);

// Its elements on the host, and the same elements of other bytes.
at::Tensor values_of(const at::Tensor& tensor);
at::Tensor view_in(const c10::Storage& bytes, const at::Tensor& tensor);

// Null if it has none that is still followed. Memory that was never written gets one now.
std::shared_ptr<Shadow> find_shadow(const at::Tensor& tensor);
// A copy of its storage's bytes. Null if shadows take too much memory already.
c10::Storage copy_bytes(const at::Tensor& tensor);
// Null removes it, and so does a shadow that differs in no byte.
void set_shadow(const at::Tensor& tensor, std::shared_ptr<Shadow> shadow);

bool differs(const at::Tensor& tensor, const c10::Storage& shadow);
// For each element, whether it depends on the flaw.
at::Tensor flawed_elements(const at::Tensor& tensor, const Shadow& shadow);

// Reports the flaw that any of its elements depends on.
void check_at_sink(const at::Tensor& tensor, Sink sink);

}  // namespace devcheck::sim
