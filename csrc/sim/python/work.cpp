// The parts of torch.distributed that Python cannot supply.
#include <torch/csrc/jit/api/object.h>

#include <future>
#include <optional>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "sim/device/in_flight.h"
#include "sim/python/bindings.h"
#include "sim/python/python_door.h"

namespace devcheck::sim {
namespace {

using c10::ivalue::Future;

// The handle of a collective. Where NCCL's makes a stream wait, this one makes the host wait.
class PendingWork final : public c10d::Work {
 public:
  PendingWork(
      int rank, std::optional<int> source, c10::DeviceIndex device, Touched touched,
      std::vector<at::Tensor> outputs)
      : Work(rank),
        source_(source),
        touched_(std::move(touched)),
        outputs_(std::move(outputs)),
        flight_(InFlight::begin(device, touched_)) {}

  // One handle for all the calls of a coalesced group.
  static c10::intrusive_ptr<c10d::Work> join(
      int rank, c10::DeviceIndex device, const std::vector<c10d::Work*>& members) {
    Touched touched;
    std::vector<at::Tensor> outputs;
    for (const c10d::Work* each : members) {
      const auto& member = static_cast<const PendingWork&>(*each);
      std::ranges::copy(member.touched_.reads, std::back_inserter(touched.reads));
      std::ranges::copy(member.touched_.writes, std::back_inserter(touched.writes));
      std::ranges::copy(member.outputs_, std::back_inserter(outputs));
    }
    return c10::make_intrusive<PendingWork>(
        rank, std::nullopt, device, std::move(touched), std::move(outputs));
  }

  void complete(const std::optional<std::string>& failure) {
    flight_->end(failure ? std::make_exception_ptr(std::runtime_error(*failure)) : nullptr);
    using c10d::WorkResult;
    outcome_->markCompleted(
        static_cast<int64_t>(failure ? WorkResult::COMM_ERROR : WorkResult::SUCCESS));
  }

  bool isCompleted() override { return flight_->has_ended(); }
  bool isSuccess() const override { return !flight_->failure(); }
  std::exception_ptr exception() const override { return flight_->failure(); }
  int sourceRank() const override { return source_ ? *source_ : Work::sourceRank(); }

  bool wait(std::chrono::milliseconds timeout) override {
    TORCH_CHECK_WITH(DistBackendError, flight_->wait(timeout), "Operation timed out!");
    Work::synchronize();
    return true;
  }
  void synchronize() override { wait(kNoTimeout); }
  void blockCurrentStream() override { wait(kNoTimeout); }

  std::vector<at::Tensor> result() override { return outputs_; }
  c10::intrusive_ptr<Future> getFutureResult() override { return outcome_; }

  // Complete at once, as NCCL's is, so that callbacks run on the caller's thread, stream and line,
  // and the collectives that they start keep one order on every rank.
  c10::intrusive_ptr<Future> getFuture() override {
    flight_->promise();
    auto future = c10::make_intrusive<Future>(c10::ListType::ofTensors());
    future->markCompleted(outputs_);
    return future;
  }

 private:
  const std::optional<int> source_;
  const Touched touched_;
  const std::vector<at::Tensor> outputs_;
  const std::shared_ptr<InFlight> flight_;
  const c10::intrusive_ptr<Future> outcome_ = c10::make_intrusive<Future>(c10::IntType::get());
};

// Gloo's threads drop their work when they please. If it held the last reference to anything of
// Python's they would take the GIL, which at exit aborts the process. So they get tensors that
// Python has never seen, and none of the caller's thread-local state.
c10::intrusive_ptr<c10d::Work> exchange_bytes(
    c10d::Backend& gloo, const at::Tensor& arrived, const at::Tensor& sent,
    std::vector<int64_t> arrived_sizes, std::vector<int64_t> sent_sizes) {
  static const auto& blank =
      *std::async(std::launch::async, [] { return new at::ThreadLocalState; }).get();
  const at::ThreadLocalStateGuard guard(blank);
  at::Tensor to = arrived.tensor_data(), from = sent.tensor_data();
  return gloo.alltoall_base(to, from, arrived_sizes, sent_sizes);
}

}  // namespace

void bind_work(py::module_& m) {
  // DistributedDataParallel times its steps with CUDA events, unless given another timer.
  m.def("install_ddp_timer", [] {
    c10d::TimerRegistry()->Register(
        c10::kCUDA, [](c10::Device) { return c10d::TimerRegistry()->Create(c10::kCPU, c10::kCPU); },
        c10::REGISTRY_PREFERRED);
  });
  m.def(
      "begin_work",
      [](PythonDoor& door, int rank, std::optional<int> source, std::vector<at::Tensor> outputs) {
        return c10::intrusive_ptr<c10d::Work>(c10::make_intrusive<PendingWork>(
            rank, source, door.device.index(), door.opened().touched(), std::move(outputs)));
      });
  m.def("exchange_bytes", exchange_bytes, py::call_guard<py::gil_scoped_release>());
  m.def("join_works", PendingWork::join);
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
