// Sending a loaded library's calls to functions of ours, by the symbols' names. No torch here: the
// referee in tools/ is built on this too.
#pragma once

#include <link.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace devcheck::sim {

// Gives the function that is to stand in for a symbol, or null to leave it alone.
using Chooser = std::function<void*(std::string_view symbol)>;

template <typename Function>
void* address_of(Function* function) {
  return reinterpret_cast<void*>(function);
}

class LoadedLibrary {
 public:
  static std::vector<LoadedLibrary> all();

  const std::string& path() const { return path_; }
  std::string_view name() const { return std::string_view(path_).substr(path_.rfind('/') + 1); }

  bool holds(const void* address) const;

  // The calls that it makes through the dynamic linker.
  void redirect_imports(const Chooser& choose) const;
  // What dlsym and libraries that are loaded later will find in it.
  void redirect_exports(const Chooser& choose) const;
  // The functions that it calls directly, unless it is stripped. They can no longer be called.
  void redirect_definitions(const Chooser& choose) const;

  // These read the file. The address is null if the library is stripped or lacks the function.
  void* find_definition(std::string_view symbol) const;
  bool has_section(std::string_view section) const;

 private:
  explicit LoadedLibrary(const dl_phdr_info& info);
  uintptr_t dynamic_value(ElfW(Sxword) tag) const;
  template <typename Entry>
  Entry* dynamic_table(ElfW(Sxword) tag) const;
  void overwrite(uintptr_t address, const void* bytes, size_t count) const;
  void for_each_definition(const std::function<void(const char*, const ElfW(Sym) &)>& use) const;

  std::string path_;
  uintptr_t base_;
  std::vector<ElfW(Phdr)> segments_;
};

}  // namespace devcheck::sim
