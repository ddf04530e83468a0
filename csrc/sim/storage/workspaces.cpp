#include "sim/storage/workspaces.h"

#include <bitset>
#include "sim/core/fork_safe.h"
#include "sim/storage/accounts.h"

namespace devcheck::sim {
namespace {

struct Blas {
  using Key = std::tuple<int, c10::DeviceIndex, Timeline>;
  std::map<Key, std::shared_ptr<void>> workspaces;
  size_t bytes = 0;
  bool are_kept = true;
  int handles = 0;
  std::vector<int> idle_handles;
  std::map<int, std::bitset<kMaxDevices>> created;  // by handle
};

// A thread that ends leaves its handle, and so its workspaces, to the next.
struct BlasHandle {
  BlasHandle() {
    const Locked<Blas> blas;
    if (blas->idle_handles.empty()) {
      blas->idle_handles.push_back(blas->handles++);
    }
    number = blas->idle_handles.back();
    blas->idle_handles.pop_back();
  }
  ~BlasHandle() { Locked<Blas>()->idle_handles.push_back(number); }

  int number;
};

// Autograd runs on the caller's thread here, and on one of its own on a GPU.
int current_handle(bool is_autograds = is_in_backward()) {
  if (is_autograds) {
    return immortal<BlasHandle>().number;
  }
  thread_local const BlasHandle own;
  return own.number;
}

std::shared_ptr<void> workspace(c10::DeviceIndex device, size_t bytes, bool is_optional) {
  if (bytes == 0 || Uncounted::is_on()) {
    return nullptr;
  }
  auto block = new_block({}, bytes, device, new_origin());
  if (!is_optional) {
    allocate_block(*block);
  } else if (!try_allocate_block(*block)) {
    return nullptr;
  }
  return std::shared_ptr<Block>(block.release(), [](Block* taken) {
    const std::unique_ptr<Block> destroyed_after_the_lock(taken);
    const Locked<Accounts> accounts;
    accounts->calls = taken->calls;
    deallocate_block(*accounts, *taken);
  });
}

}  // namespace

std::shared_ptr<void> take_workspace(c10::DeviceIndex device, size_t bytes) {
  return workspace(device, bytes, /*is_optional=*/false);
}

std::shared_ptr<void> try_workspace(c10::DeviceIndex device, size_t bytes) {
  return workspace(device, bytes, /*is_optional=*/true);
}

void use_blas(c10::DeviceIndex device) {
  if (Uncounted::is_on()) {
    return;
  }
  const Blas::Key key{current_handle(), device, current_timeline(device)};
  if (Locked<Blas>()->workspaces.contains(key)) {
    return;
  }
  const size_t bytes = Locked<Blas>()->bytes;
  const auto taken = take_workspace(device, bytes);
  if (const Locked<Blas> blas; blas->are_kept) {
    blas->workspaces.emplace(key, taken);
  }
}

bool has_blas_handle(c10::DeviceIndex device) {
  const int handle = current_handle(is_on_device_thread);
  return Locked<Blas>()->created[handle][device];
}

// Where it is not sure which thread a GPU would run a backward pass on, both get one.
void create_blas_handle(c10::DeviceIndex device) {
  const int sure = current_handle(is_on_device_thread), likely = current_handle();
  const Locked<Blas> blas;
  blas->created[sure][device] = blas->created[likely][device] = true;
}

void set_blas_workspace(size_t bytes, bool is_kept) {
  const Locked<Blas> blas;
  blas->bytes = bytes;
  blas->are_kept = is_kept;
}

void clear_blas_workspaces() {
  const auto freed_after_the_lock = std::exchange(Locked<Blas>()->workspaces, {});
}

}  // namespace devcheck::sim
