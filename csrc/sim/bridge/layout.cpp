// The memory format of an op's results, where CUDA's is not the CPU's. All tensors are on the host.
#include <ATen/Context.h>

#include "sim/bridge/bridge.h"

namespace devcheck::sim {

// cuDNN follows either of its operands into channels-last; CUDA's other kernels never do.
at::MemoryFormat format_on_cuda(const Rule& rule, c10::ArrayRef<c10::IValue> arguments) {
  if (rule.layout != Layout::kCudnn || !at::globalContext().userEnabledCuDNN()) {
    return at::MemoryFormat::Contiguous;
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (rule.parameters[i].name == "input" || rule.parameters[i].name == "weight") {
      const at::Tensor& operand = arguments[i].toTensor();
      const at::MemoryFormat format = operand.suggest_memory_format();
      if (format != at::MemoryFormat::Contiguous && operand.scalar_type() != at::kDouble) {
        return format;
      }
    }
  }
  return at::MemoryFormat::Contiguous;
}

void lay_out(c10::IValue& result, at::MemoryFormat format) {
  const int64_t dims = format == at::MemoryFormat::ChannelsLast3d ? 5 : 4;
  if (result.isTensor() && result.toTensor().defined() &&
      (format == at::MemoryFormat::Contiguous || result.toTensor().dim() == dims)) {
    result = result.toTensor().contiguous(format);
  }
}

}  // namespace devcheck::sim
