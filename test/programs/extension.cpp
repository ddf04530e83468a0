// Ops with and without device checks, for the audit and for the simulator's custom-op routing.
#include <ATen/core/Tensor.h>
#include <devcheck/checks.h>
#include <torch/library.h>

namespace {

// The bug of pytorch#10358: a CPU loop that writes through whatever `out` it is given.
void unchecked(const at::Tensor& x, at::Tensor& out) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    out.mutable_data_ptr<float>()[i] = 2 * x.const_data_ptr<float>()[i];
  }
}

void checked(const at::Tensor& x, at::Tensor& out) {
  devcheck::check_out("sample::checked", {"out", out}, {{"x", x}});
  devcheck::check_device("sample::checked", {"x", x}, at::kCPU);
  unchecked(x, out);
}

// What a real CUDA kernel does with no driver: its host-side checks run, and its launch fails.
void launch(const at::Tensor& x, at::Tensor& /*out*/) {
  TORCH_CHECK(x.is_cuda(), "x must be a CUDA tensor");
  TORCH_CHECK(false, "CUDA error: no CUDA-capable device is detected");
}

}  // namespace

TORCH_LIBRARY(sample, m) {
  m.def("unchecked(Tensor x, Tensor(a!) out) -> ()", unchecked);
  m.def("checked(Tensor x, Tensor(a!) out) -> ()", checked);
  m.def("both(Tensor x, Tensor(a!) out) -> ()");
  m.def("cpu_only(Tensor x, Tensor(a!) out) -> ()");
  m.def("cuda_only(Tensor x, Tensor(a!) out) -> ()");
}

TORCH_LIBRARY_IMPL(sample, CPU, m) {
  m.impl("both", unchecked);
  m.impl("cpu_only", unchecked);
}

TORCH_LIBRARY_IMPL(sample, CUDA, m) {
  m.impl("both", launch);
  m.impl("cuda_only", launch);
}
