// The parts of torch.distributed that Python cannot supply.
#include "sim/distributed.h"

#include <torch/csrc/jit/api/object.h>

#include <optional>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

namespace devcheck::sim {
namespace {

// A handle whose future yields the CUDA tensors, where gloo's would yield its own buffers.
class PendingWork final : public c10d::Work {
 public:
  PendingWork(int rank, std::vector<at::Tensor> outputs)
      : Work(rank), outputs_(std::move(outputs)) {}

  std::vector<at::Tensor> result() override { return outputs_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }

  void complete(const std::optional<std::string>& failure) {
    if (failure) {
      const auto error = std::make_exception_ptr(std::runtime_error(*failure));
      future_->setError(error);
      finish(error);
    } else {
      future_->markCompleted(outputs_);
      finish();
    }
  }

 private:
  const std::vector<at::Tensor> outputs_;
  const c10::intrusive_ptr<c10::ivalue::Future> future_ =
      c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
};

}  // namespace

void bind_distributed(py::module_& m) {
  // DistributedDataParallel times its steps with CUDA events, unless given another timer.
  m.def("install_ddp_timer", [] {
    c10d::TimerRegistry()->Register(
        c10::kCUDA, [](c10::Device) { return c10d::TimerRegistry()->Create(c10::kCPU, c10::kCPU); },
        c10::REGISTRY_PREFERRED);
  });
  m.def("pending_work", [](int rank, std::vector<at::Tensor> outputs) {
    return c10::intrusive_ptr<c10d::Work>(
        c10::make_intrusive<PendingWork>(rank, std::move(outputs)));
  });
  m.def(
      "complete_work",
      [](c10d::Work& work, const std::optional<std::string>& failure) {
        static_cast<PendingWork&>(work).complete(failure);
      },
      py::call_guard<py::gil_scoped_release>());
  // Kernels get a ReduceOp as a script object, which hides PREMUL_SUM's factor.
  m.def("unbox_reduce_op", [](const torch::jit::Object& boxed) {
    return *static_cast<c10d::ReduceOp*>(boxed._ivalue()->getSlot(0).toCapsule().get());
  });
}

}  // namespace devcheck::sim
