#include <ATen/core/Tensor.h>
#include <devcheck/checks.h>
#include <torch/library.h>

namespace {

void scale_out(const at::Tensor& x, double factor, at::Tensor& out) {
  // Without these two, the loop below would touch device memory from the host.
  devcheck::check_out("example::scale_out", {"out", out}, {{"x", x}});
  devcheck::check_device("example::scale_out", {"x", x}, at::kCPU);

  const at::Tensor input = x.contiguous();
  out.resize_(input.sizes(), at::MemoryFormat::Contiguous);
  const float* from = input.const_data_ptr<float>();
  float* to = out.mutable_data_ptr<float>();
  for (int64_t i = 0; i < input.numel(); ++i) {
    to[i] = static_cast<float>(from[i] * factor);
  }
}

}  // namespace

TORCH_LIBRARY(example, m) {
  m.def("scale_out(Tensor x, float factor, Tensor(a!) out) -> ()", scale_out);
}
