// Reads this thread's interpreter frames without the GIL. That is sound because only this thread
// changes them, and they keep their code objects alive. The layout is CPython-internal: this file
// alone knows it, and start-up checks it against sys._getframe().
#include <Python.h>
#include <c10/util/ScopeExit.h>

#include <array>
#include <atomic>
#include <thread>
#include <unordered_map>

#include "sim/core/fork_safe.h"
#include "sim/origins/sites.h"
#include "sim/platform/process.h"

namespace devcheck::sim {
namespace {

#if PY_VERSION_HEX < 0x030F0000 && !defined(Py_GIL_DISABLED)
constexpr bool kLayoutIsKnown = true;
#else
constexpr bool kLayoutIsKnown = false;
#endif

// The leading fields of _PyInterpreterFrame.
struct Frame {
#if PY_VERSION_HEX < 0x030C0000
  void* before_code[4];
  uintptr_t code;
  void* frame_object;
  const Frame* previous;
#else
  uintptr_t code;  // from 3.14, with tags in the low bits
  const Frame* previous;
  void* before_instruction[5];
#endif
  const char* instruction;
#if PY_VERSION_HEX < 0x030E0000
  void* before_locals[1];
#else
  void* before_locals[2];
#endif
  uintptr_t first_local;  // only ever compared, and tagged like the code
};

struct Modules {
  std::unordered_map<uintptr_t, ModuleNumber> numbers;
};
const void* module_call = nullptr;

const Frame* innermost_frame(const PyThreadState* thread) {
#if PY_VERSION_HEX < 0x030D0000
  return reinterpret_cast<const Frame*>(thread->cframe->current_frame);
#else
  return reinterpret_cast<const Frame*>(thread->current_frame);
#endif
}

std::atomic<bool> tracking{false};
// At exit, Python frees the frames of daemon threads that may still be allocating.
std::atomic<int> readers{0};

// A cached answer is good while its code object's generation stands. Freeing a code object advances
// it, because another may then get the same address.
std::array<std::atomic<uint32_t>, 4096> generations;
destructor free_code = nullptr;

std::atomic<uint32_t>& generation_of(const void* code) {
  return generations[(reinterpret_cast<uintptr_t>(code) >> 4) % generations.size()];
}

struct Answer {
  const char* instruction;
  const PyCodeObject* code;
  uint32_t generation;
  Site site;
};
thread_local std::array<Answer, 1021> answers;

std::u32string text_of(PyObject* string) {
  std::u32string text(PyUnicode_GET_LENGTH(string), U'\0');
  for (size_t i = 0; i < text.size(); ++i) {
    text[i] = PyUnicode_READ_CHAR(string, i);
  }
  return text;
}

int line_of(PyCodeObject* code, const char* instruction) {
  const int line = PyCode_Addr2Line(code, static_cast<int>(instruction - code->co_code_adaptive));
  return line > 0 ? line : code->co_firstlineno;
}

Site look_up(PyCodeObject* code, const char* instruction) {
  return user_site(text_of(code->co_filename), line_of(code, instruction));
}

// Innermost first, until `visit` returns true.
template <typename Visit>
void walk_frames(const Visit& visit) {
  ++readers;
  const auto leave = c10::make_scope_exit([] { --readers; });
  const PyThreadState* thread = tracking ? PyGILState_GetThisThreadState() : nullptr;
  const Frame* frame = thread != nullptr ? innermost_frame(thread) : nullptr;
  for (; frame != nullptr; frame = frame->previous) {
    auto* code = reinterpret_cast<PyCodeObject*>(frame->code & ~uintptr_t{3});
    // From 3.13 a hot call of a class has a frame of the interpreter's own, with no lines.
    if (code != nullptr && PyCode_Check(code) && code->co_firstlineno > 0 && visit(code, *frame)) {
      return;
    }
  }
}

}  // namespace

bool set_tracking(bool enabled) {
  if (free_code == nullptr) {
    free_code = PyCode_Type.tp_dealloc;
    PyCode_Type.tp_dealloc = [](PyObject* code) {
      ++generation_of(code);
      free_code(code);
    };
    platform::reset_after_fork([] { readers = 0; });
  }
  for (auto& generation : generations) {  // the path rules may have changed
    ++generation;
  }
  tracking = enabled && kLayoutIsKnown;
  while (!tracking && readers > 0) {
    std::this_thread::yield();
  }
  return tracking;
}

bool is_python_thread() {
  return PyGILState_GetThisThreadState() != nullptr;
}

Site current_site() {
  Site site = 0;
  auto& cache = answers;
  walk_frames([&](PyCodeObject* code, const Frame& frame) {
    const char* const instruction = frame.instruction;
    Answer& answer = cache[reinterpret_cast<uintptr_t>(instruction) % cache.size()];
    const uint32_t generation = generation_of(code).load(std::memory_order_relaxed);
    if (answer.instruction != instruction || answer.code != code ||
        answer.generation != generation) {
      answer = {instruction, code, generation, look_up(code, instruction)};
    }
    site = answer.site;
    return site != 0;
  });
  return site;
}

void set_module_call(const void* code) {
  module_call = code;
}

void number_module(uintptr_t module, ModuleNumber number) {
  Locked<Modules>()->numbers[module] = number;
}

ModuleNumber current_module() {
  ModuleNumber number = 0;
  walk_frames([&](PyCodeObject* code, const Frame& frame) {
    if (code == module_call) {
      const Locked<Modules> modules;
      const auto found = modules->numbers.find(frame.first_local & ~uintptr_t{3});
      number = found != modules->numbers.end() ? found->second : 0;
    }
    return number != 0;
  });
  return number;
}

Calls current_calls() {
  Calls calls;
  walk_frames([&](PyCodeObject* code, const Frame& frame) {
    calls.push_back(
        {intern_site(text_of(code->co_filename), line_of(code, frame.instruction)),
         intern_site(text_of(code->co_name), 0)});
    return false;
  });
  return calls;
}

}  // namespace devcheck::sim
