// The base of the simulator's backends of torch.distributed, which Python cannot derive from.
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "sim/python/bindings.h"

namespace devcheck::sim {
namespace {

// It has no collectives, since the kernels of torch.ops.c10d are ours. Some of these methods are
// new, and so do not say `override`.
class BareBackend final : public c10d::Backend {
 public:
  BareBackend(int rank, int size, std::string name) : Backend(rank, size), name_(std::move(name)) {}

  const std::string getBackendName() const override { return name_; }
  uint64_t getSequenceNumberForGroup() override { return collectives; }
  void setSequenceNumberForGroup() {}
  void setTimeout(std::chrono::milliseconds) {}
  void enableCollectivesTiming() override {}
  void waitForPendingWorks() override {}

  uint64_t collectives = 0;

 private:
  const std::string name_;
};

}  // namespace

void bind_backend(py::module_& m) {
  py::class_<BareBackend, c10d::Backend, c10::intrusive_ptr<BareBackend>>(m, "Backend")
      .def(py::init([](int rank, int size, std::string name) {
        return c10::make_intrusive<BareBackend>(rank, size, std::move(name));
      }))
      .def_readwrite("collectives", &BareBackend::collectives);
}

}  // namespace devcheck::sim
