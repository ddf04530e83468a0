// Lines of user code. Nothing here takes the GIL, so allocators may call it.
#pragma once

#include <c10/core/Device.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sim/core/site.h"

namespace devcheck::sim {

struct Origin {
  Site born = 0;       // put this data on its device
  Site root = 0;       // `born` of the first ancestor on that device; 0 if it has none
  Site copied = 0;     // last copied it to another device
  Site assembled = 0;  // made it the values of a sparse tensor
  uint32_t epoch = 0;  // when it was born

  Site chose_device() const { return root != 0 ? root : born; }
};

// Advances whenever a module is moved, which tells what was made before the move from what after.
inline std::atomic<uint32_t> epoch{0};

// Paths are UTF-32, which a Python string yields without the GIL. The longest prefix decides.
struct PathRule {
  std::u32string prefix;
  bool is_user_code;
};
void set_path_rules(std::vector<PathRule> rules);
bool is_user_file(const std::u32string& path);

// Generated code, such as a traced graph's, counts as the user's lines that it was made from.
void map_generated_lines(std::u32string path, std::map<int, Site> lines);
// 0 unless the line is the user's, or counts as one.
Site user_site(const std::u32string& path, int line);

Site intern_site(const std::u32string& path, int line);
std::pair<std::u32string, int> describe_site(Site site);

// Needs the GIL. Returns false, and stays off, on a Python whose frames we cannot read. Once it has
// been turned off, no thread is reading any.
bool set_tracking(bool enabled);
bool is_python_thread();
// The innermost line of user code on this thread's stack.
Site current_site();

// `code` is the code object through which modules are called, and `module` an object's address.
void set_module_call(const void* code);
void number_module(uintptr_t module, ModuleNumber number);
// The innermost one that is being called on this thread.
ModuleNumber current_module();

// A stack, innermost first, with libraries' frames too. A function's name is kept as a site's path.
struct Call {
  Site place, function;
};
using Calls = std::vector<Call>;
Calls current_calls();

// What the op now running on this thread passes on to the memory that it allocates.
struct Lineage {
  std::optional<c10::Device> device;
  Site root = 0;
  // While the bridge runs a CPU kernel, the device that its allocations are for.
  c10::DeviceIndex bridging = -1;
  // While a scope is open, its line, which saves reading the frames for each allocation.
  Site site = 0;
};
inline constinit thread_local Lineage lineage;

inline Origin new_origin(Site root = 0) {
  const Site known = lineage.site;
  return {known != 0 ? known : current_site(), root, 0, 0, epoch.load(std::memory_order_relaxed)};
}

inline Origin new_origin(c10::Device device) {
  return new_origin(lineage.device == device ? lineage.root : 0);
}

}  // namespace devcheck::sim
