// The native libraries of this process, and sending their calls to functions of ours by the
// symbols' names. No torch here: the referee in tools/ is built on this too.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace devcheck::sim::platform {

// Gives the function that is to stand in for a symbol, or null to leave it alone.
using Chooser = std::function<void*(std::string_view symbol)>;

template <typename Function>
void* address_of(Function* function) {
  return reinterpret_cast<void*>(function);
}

class LoadedLibrary {
 public:
  explicit LoadedLibrary(std::string path) : path_(std::move(path)) {}
  virtual ~LoadedLibrary() = default;

  const std::string& path() const { return path_; }
  std::string_view name() const { return std::string_view(path_).substr(path_.rfind('/') + 1); }

  // The calls that it makes through the dynamic linker.
  virtual void redirect_imports(const Chooser& choose) const = 0;
  // What dlsym and libraries that are loaded later will find in it.
  virtual void redirect_exports(const Chooser& choose) const = 0;
  // The functions that it calls directly, unless it is stripped. They can no longer be called.
  virtual void redirect_definitions(const Chooser& choose) const = 0;

  // These read the file. The address is null if the library is stripped or lacks the function.
  virtual void* find_definition(std::string_view symbol) const = 0;
  virtual bool has_section(std::string_view section) const = 0;

 private:
  const std::string path_;
};

// Empty in the portable version.
std::vector<std::unique_ptr<LoadedLibrary>> loaded_libraries();
void* find_export(const std::string& library, const char* symbol);

// Its symbol, mangled. Empty if its library is stripped, and in the portable version.
std::string function_name_at(const void* address);

struct NativeFrame {
  std::string library;  // its file's name
  bool is_ours, is_pythons;
  bool has_handlers;  // of exceptions, which C lacks
};
// Innermost first, up to the interpreter's first.
std::vector<NativeFrame> native_stack();

}  // namespace devcheck::sim::platform
