// Backward passes run on the calling thread here, and on a thread of the device's on a GPU.
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <unordered_set>

#include "sim/access/timing.h"
#include "sim/flaws/flaw.h"
#include "sim/python/bindings.h"

namespace devcheck::sim {
namespace {

using torch::autograd::Node;

// A node whose gradients are on the CPU runs on the caller's thread.
bool runs_only_on_devices(const std::vector<at::Tensor>& roots) {
  std::vector<const Node*> waiting;
  std::unordered_set<const Node*> seen;
  for (const at::Tensor& root : roots) {
    if (!root.is_cuda()) {
      return false;
    }
    waiting.push_back(root.grad_fn().get());
  }
  while (!waiting.empty()) {
    const Node* const node = waiting.back();
    waiting.pop_back();
    if (node == nullptr || !seen.insert(node).second) {
      continue;
    }
    bool is_on_device = false;
    for (size_t i = 0; i < node->num_inputs() && !is_on_device; ++i) {
      is_on_device = node->input_metadata(i).device().is_cuda();
    }
    if (!is_on_device) {
      return false;
    }
    for (const auto& edge : node->next_edges()) {
      waiting.push_back(edge.function.get());
    }
  }
  return !roots.empty();
}

// Exchanges what this thread's threading.local objects hold. `other` is an earlier result, or
// empty for a thread that has not used any.
py::list swap_thread_locals(const py::list& other) {
  PyThreadState* const thread = PyThreadState_Get();
  py::list own;
  for (PyObject** slot : {
           &thread->dict,
#if PY_VERSION_HEX >= 0x030D0000
           &thread->threading_local_key,
           &thread->threading_local_sentinel,
#endif
       }) {
    py::object next = own.size() < other.size() ? py::object(other[own.size()]) : py::none();
    PyObject* const earlier = std::exchange(*slot, next.is_none() ? nullptr : next.release().ptr());
    own.append(earlier != nullptr ? py::reinterpret_steal<py::object>(earlier) : py::none());
  }
  is_on_device_thread = !is_on_device_thread;
  return own;
}

}  // namespace

std::optional<uint64_t> current_node_number() {
  const auto node = torch::autograd::get_current_node();
  return node ? std::optional(node->sequence_nr()) : std::nullopt;
}

void bind_backward(py::module_& m) {
  m.def("runs_only_on_devices", runs_only_on_devices);
  m.def("swap_thread_locals", swap_thread_locals);
}

}  // namespace devcheck::sim
