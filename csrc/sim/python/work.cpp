// The parts of torch.distributed that Python cannot supply.
#include <c10/core/StreamGuard.h>
#include <torch/csrc/jit/api/object.h>

#include <future>
#include <optional>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "sim/access/in_flight.h"
#include "sim/access/scope.h"
#include "sim/access/streams.h"
#include "sim/core/devices.h"
#include "sim/python/bindings.h"
#include "sim/python/python_scope.h"

namespace devcheck::sim {
namespace {

using c10::ivalue::Future;

// The handle of a collective. As NCCL's, it makes the current stream wait, and not the host.
class PendingWork final : public c10d::Work {
 public:
  PendingWork(int rank, std::optional<int> source, std::vector<at::Tensor> outputs, bool holds_host)
      : Work(rank), source_(source), outputs_(std::move(outputs)), holds_host_(holds_host) {}

  // Until then there is nothing to wait for, as within a group of calls. Captured work has no
  // flight.
  void launch(Mark end, std::shared_ptr<InFlight> flight) {
    end_ = std::move(end);
    flight_ = std::move(flight);
  }

  bool isCompleted() override {
    if (flight_ != nullptr && !flight_->has_ended()) {
      let_flights_advance();
      return false;
    }
    return !end_ || !isSuccess() || poll(*end_, "Work.is_completed");
  }
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override { return flight_ ? flight_->failure() : nullptr; }
  int sourceRank() const override { return source_ ? *source_ : Work::sourceRank(); }

  bool wait(std::chrono::milliseconds timeout) override {
    if (end_ && (holds_host_ || timeout != kNoTimeout)) {
      const bool is_over = flight_ == nullptr || flight_->wait(Hold::kAsOnGpu, timeout);
      TORCH_CHECK_WITH(DistBackendError, is_over, "Operation timed out!");
      host_waits_for(*end_, "Work.wait");
    }
    synchronize();
    return true;
  }

  void synchronize() override {
    blockCurrentStream();
    Work::synchronize();
  }

  void blockCurrentStream() override {
    if (end_) {
      stream_waits(current_stream(end_->stream.device_index()), *end_, "Work.wait");
    }
  }

  std::vector<at::Tensor> result() override { return outputs_; }

  // Complete at once, as NCCL's is. Its callbacks run on the caller's thread and line, each on a
  // stream that follows the work, and the collectives that they start keep one order on every rank.
  c10::intrusive_ptr<Future> getFuture() override {
    const c10::Stream stream = end_ ? end_->stream : current_stream(current_device());
    const c10::StreamGuard guard(stream);
    auto future = c10::make_intrusive<Future>(
        c10::ListType::ofTensors(), std::vector<c10::Device>{stream.device()});
    future->markCompleted(outputs_);
    return future;
  }

  // Complete only when the work is, which the host then knows.
  c10::intrusive_ptr<Future> getFutureResult() override {
    const auto outcome = c10::make_intrusive<Future>(c10::IntType::get());
    const auto complete = [outcome, end = end_](bool has_failed) {
      using c10d::WorkResult;
      if (end && !end->is_captured && !has_failed) {
        poll(*end, "Work.get_future_result");
      }
      outcome->markCompleted(
          static_cast<int64_t>(has_failed ? WorkResult::COMM_ERROR : WorkResult::SUCCESS));
    };
    if (flight_ != nullptr) {
      flight_->when_ended(complete);
    } else {
      complete(false);
    }
    return outcome;
  }

 private:
  const std::optional<int> source_;
  const std::vector<at::Tensor> outputs_;
  const bool holds_host_;
  std::optional<Mark> end_;
  std::shared_ptr<InFlight> flight_;
};

// The handle of a collective on CPU tensors. As gloo's, it holds the host.
class HostWork final : public c10d::Work {
 public:
  HostWork(
      int rank, std::optional<int> source, std::vector<at::Tensor> outputs,
      std::shared_ptr<InFlight> flight)
      : Work(rank), source_(source), outputs_(std::move(outputs)), flight_(std::move(flight)) {}

  bool isCompleted() override { return flight_->has_ended(); }
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override { return flight_->failure(); }
  int sourceRank() const override { return source_ ? *source_ : Work::sourceRank(); }
  std::vector<at::Tensor> result() override { return outputs_; }

  bool wait(std::chrono::milliseconds timeout) override {
    TORCH_CHECK(flight_->wait(Hold::kAsOnGpu, timeout), "Operation timed out!");
    synchronize();
    return true;
  }

  c10::intrusive_ptr<Future> getFuture() override {
    const auto future = c10::make_intrusive<Future>(c10::ListType::ofTensors());
    flight_->when_ended([future, outputs = outputs_, flight = flight_.get()](bool has_failed) {
      has_failed ? future->setError(flight->failure()) : future->markCompleted(outputs);
    });
    return future;
  }

 private:
  const std::optional<int> source_;
  const std::vector<at::Tensor> outputs_;
  const std::shared_ptr<InFlight> flight_;
};

void bind_flights(py::module_& m) {
  py::class_<InFlight, std::shared_ptr<InFlight>>(m, "Flight")
      .def(py::init([](PythonScope& scope) { return scope.opened().begin_flight(); }))
      .def(py::init([] { return InFlight::begin({}, {}, {}); }))
      .def_property_readonly("number", &InFlight::number)
      .def_property_readonly("has_raised", &InFlight::has_raised)
      .def("take_predecessors", &InFlight::take_predecessors)
      .def("wait", torch::wrap_pybind_function([](InFlight& self, bool is_the_program) {
             self.wait(is_the_program ? Hold::kAsOnGpu : Hold::kNone);
           }))
      .def(
          "end",
          [](InFlight& self, const std::optional<std::string>& failure) {
            self.end(failure ? std::make_exception_ptr(std::runtime_error(*failure)) : nullptr);
          },
          py::call_guard<py::gil_scoped_release>());
  m.def("held_threads", [] {
    py::list rows;
    for (const auto& [thread, flight, hold, site] : held_threads()) {
      rows.append(
          py::make_tuple(thread, flight, hold != Hold::kOnSideStream, site_to_python(site)));
    }
    return rows;
  });
}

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
  if (py::module_::import("torch.distributed").attr("is_available")().cast<bool>()) {
    bind_backend(m);
  }
  // DistributedDataParallel times its steps with CUDA events, unless given another timer.
  m.def("install_ddp_timer", [] {
    c10d::TimerRegistry()->Register(
        c10::kCUDA, [](c10::Device) { return c10d::TimerRegistry()->Create(c10::kCPU, c10::kCPU); },
        c10::REGISTRY_PREFERRED);
  });
  bind_flights(m);
  m.def(
      "new_work",
      [](int rank, std::optional<int> source, std::vector<at::Tensor> outputs, bool holds_host) {
        return c10::intrusive_ptr<c10d::Work>(
            c10::make_intrusive<PendingWork>(rank, source, std::move(outputs), holds_host));
      });
  m.def(
      "new_host_work", [](int rank, std::optional<int> source, std::vector<at::Tensor> outputs,
                          std::shared_ptr<InFlight> flight) {
        return c10::intrusive_ptr<c10d::Work>(
            c10::make_intrusive<HostWork>(rank, source, std::move(outputs), std::move(flight)));
      });
  m.def("work_address", [](const c10d::Work& work) { return reinterpret_cast<uintptr_t>(&work); });
  m.def("threads_that_used_cuda", threads_that_used_cuda);
  m.def("launch_work", [](c10d::Work& work, const Mark& end, std::shared_ptr<InFlight> flight) {
    static_cast<PendingWork&>(work).launch(end, std::move(flight));
  });
  m.def("exchange_bytes", exchange_bytes, py::call_guard<py::gil_scoped_release>());
  // Kernels get a ReduceOp as a script object, which hides PREMUL_SUM's factor.
  m.def("unbox_reduce_op", [](const torch::jit::Object& boxed) {
    return *static_cast<c10d::ReduceOp*>(boxed._ivalue()->getSlot(0).toCapsule().get());
  });
}

}  // namespace devcheck::sim
