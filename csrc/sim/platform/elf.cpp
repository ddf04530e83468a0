// Redirecting the calls of ELF libraries.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <system_error>

#include "sim/platform/libraries.h"

namespace devcheck::sim::platform {
namespace {

#if defined(__x86_64__)
constexpr uint32_t kJumpSlot = R_X86_64_JUMP_SLOT, kDataSlot = R_X86_64_GLOB_DAT;
constexpr std::string_view kJumpThroughNextWord("\xff\x25\0\0\0\0", 6);
#else
constexpr uint32_t kJumpSlot = R_AARCH64_JUMP_SLOT, kDataSlot = R_AARCH64_GLOB_DAT;
constexpr std::string_view kJumpThroughNextWord(
    "\x50\0\0\x58\0\x02\x1f\xd6", 8);  // ldr x16; br x16
#endif

// The section headers and the full symbol table are not loaded with a library.
class ElfFile {
 public:
  explicit ElfFile(const std::string& path) {
    if (const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC); file >= 0) {
      size_ = static_cast<size_t>(lseek(file, 0, SEEK_END));
      bytes_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file, 0);
      close(file);
    }
  }
  ElfFile(const ElfFile&) = delete;
  ~ElfFile() { munmap(bytes_, size_); }

  template <typename Entry>
  std::span<const Entry> contents(const ElfW(Shdr) & section) const {
    return span<Entry>(section.sh_offset, section.sh_size / sizeof(Entry));
  }

  std::span<const ElfW(Shdr)> sections() const {
    const auto header = span<ElfW(Ehdr)>(0, 1);
    return header.empty() ? span<ElfW(Shdr)>(0, 0)
                          : span<ElfW(Shdr)>(header[0].e_shoff, header[0].e_shnum);
  }

  const char* name_of(const ElfW(Shdr) & section) const {
    return &contents<char>(sections()[span<ElfW(Ehdr)>(0, 1)[0].e_shstrndx])[section.sh_name];
  }

 private:
  template <typename Entry>
  std::span<const Entry> span(size_t offset, size_t count) const {
    if (bytes_ == MAP_FAILED || offset + count * sizeof(Entry) > size_) {
      return {};
    }
    return {reinterpret_cast<const Entry*>(static_cast<const char*>(bytes_) + offset), count};
  }

  void* bytes_ = MAP_FAILED;
  size_t size_ = 0;
};

// The hash table is the only record of how many symbols a library exports.
size_t count_symbols(const uint32_t* gnu_hash) {
  const uint32_t first = gnu_hash[1];
  const std::span buckets(gnu_hash + 4 + gnu_hash[2] * sizeof(ElfW(Addr)) / 4, gnu_hash[0]);
  uint32_t last = std::ranges::max(buckets);
  if (last < first) {
    return first;
  }
  for (const uint32_t* chains = buckets.data() + buckets.size(); (chains[last - first] & 1) == 0;) {
    ++last;
  }
  return last + 1;
}

bool is_defined_function(const ElfW(Sym) & symbol) {
  return ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF;
}

class ElfLibrary final : public LoadedLibrary {
 public:
  explicit ElfLibrary(const dl_phdr_info& info)
      : LoadedLibrary(info.dlpi_name),
        base_(info.dlpi_addr),
        segments_(info.dlpi_phdr, info.dlpi_phdr + info.dlpi_phnum) {}

  void redirect_imports(const Chooser& choose) const override;
  void redirect_exports(const Chooser& choose) const override;
  void redirect_definitions(const Chooser& choose) const override;
  void* find_definition(std::string_view symbol) const override;
  bool has_section(std::string_view section) const override;
  std::string name_of_definition(const void* address) const;

 private:
  uintptr_t dynamic_value(ElfW(Sxword) tag) const;
  template <typename Entry>
  Entry* dynamic_table(ElfW(Sxword) tag) const;
  void overwrite(uintptr_t address, const void* bytes, size_t count) const;
  void for_each_definition(const std::function<void(const char*, const ElfW(Sym) &)>& use) const;

  uintptr_t base_;
  std::vector<ElfW(Phdr)> segments_;
};

uintptr_t ElfLibrary::dynamic_value(ElfW(Sxword) tag) const {
  for (const ElfW(Phdr) & segment : segments_) {
    auto* entry = reinterpret_cast<const ElfW(Dyn)*>(base_ + segment.p_vaddr);
    for (; segment.p_type == PT_DYNAMIC && entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) {
        return entry->d_un.d_val;
      }
    }
  }
  return 0;
}

// The loader has made these addresses absolute, unless their segment is read-only.
template <typename Entry>
Entry* ElfLibrary::dynamic_table(ElfW(Sxword) tag) const {
  const uintptr_t address = dynamic_value(tag);
  return reinterpret_cast<Entry*>(address != 0 && address < base_ ? address + base_ : address);
}

void ElfLibrary::overwrite(uintptr_t address, const void* bytes, size_t count) const {
  int access = 0;
  for (const ElfW(Phdr) & segment : segments_) {
    if (segment.p_type == PT_LOAD && address - base_ - segment.p_vaddr < segment.p_memsz) {
      access = PROT_READ | (segment.p_flags & PF_W ? PROT_WRITE : 0) |
               (segment.p_flags & PF_X ? PROT_EXEC : 0);
    }
  }
  const uintptr_t page = address & ~static_cast<uintptr_t>(getpagesize() - 1);
  if (mprotect(reinterpret_cast<void*>(page), address + count - page, access | PROT_WRITE) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot patch " + path());
  }
  auto* place = reinterpret_cast<char*>(address);
  std::memcpy(place, bytes, count);
  __builtin___clear_cache(place, place + count);
  mprotect(reinterpret_cast<void*>(page), address + count - page, access);
}

void ElfLibrary::redirect_imports(const Chooser& choose) const {
  const auto* symbols = dynamic_table<const ElfW(Sym)>(DT_SYMTAB);
  const auto* names = dynamic_table<const char>(DT_STRTAB);
  const auto relocations = [&](ElfW(Sxword) table, ElfW(Sxword) bytes) {
    using Relocation = const ElfW(Rela);
    return std::span(dynamic_table<Relocation>(table), dynamic_value(bytes) / sizeof(Relocation));
  };
  // Those that name no symbol come first, and are nearly all.
  for (const auto table :
       {relocations(DT_JMPREL, DT_PLTRELSZ),
        relocations(DT_RELA, DT_RELASZ).subspan(dynamic_value(DT_RELACOUNT))}) {
    for (const ElfW(Rela) & each : table) {
      const auto type = ELF64_R_TYPE(each.r_info);
      if (type == kJumpSlot || type == kDataSlot) {
        if (void* ours = choose(names + symbols[ELF64_R_SYM(each.r_info)].st_name)) {
          overwrite(base_ + each.r_offset, &ours, sizeof ours);
        }
      }
    }
  }
}

void ElfLibrary::redirect_exports(const Chooser& choose) const {
  const auto* gnu_hash = dynamic_table<const uint32_t>(DT_GNU_HASH);
  const auto* hash = dynamic_table<const uint32_t>(DT_HASH);
  const size_t count = hash != nullptr ? hash[1] : count_symbols(gnu_hash);
  const auto* names = dynamic_table<const char>(DT_STRTAB);
  for (const ElfW(Sym) & symbol : std::span(dynamic_table<const ElfW(Sym)>(DT_SYMTAB), count)) {
    if (void* ours = is_defined_function(symbol) ? choose(names + symbol.st_name) : nullptr) {
      const uintptr_t offset = reinterpret_cast<uintptr_t>(ours) - base_;
      overwrite(reinterpret_cast<uintptr_t>(&symbol.st_value), &offset, sizeof offset);
    }
  }
}

void ElfLibrary::for_each_definition(
    const std::function<void(const char*, const ElfW(Sym) &)>& use) const {
  const ElfFile file(path());
  for (const ElfW(Shdr) & section : file.sections()) {
    if (section.sh_type == SHT_SYMTAB) {
      const auto names = file.contents<char>(file.sections()[section.sh_link]);
      for (const ElfW(Sym) & symbol : file.contents<ElfW(Sym)>(section)) {
        // A name with a dot is a part that the compiler split off, such as f.cold.
        if (is_defined_function(symbol) && std::strchr(&names[symbol.st_name], '.') == nullptr) {
          use(&names[symbol.st_name], symbol);
        }
      }
    }
  }
}

void ElfLibrary::redirect_definitions(const Chooser& choose) const {
  for_each_definition([&](const char* name, const ElfW(Sym) & symbol) {
    const bool has_room = symbol.st_size >= kJumpThroughNextWord.size() + sizeof(void*);
    if (void* ours = has_room ? choose(name) : nullptr) {
      std::string jump(kJumpThroughNextWord);
      jump.append(reinterpret_cast<const char*>(&ours), sizeof ours);
      overwrite(base_ + symbol.st_value, jump.data(), jump.size());
    }
  });
}

void* ElfLibrary::find_definition(std::string_view wanted) const {
  uintptr_t address = 0;
  for_each_definition([&](const char* name, const ElfW(Sym) & symbol) {
    address = name == wanted ? base_ + symbol.st_value : address;
  });
  return reinterpret_cast<void*>(address);
}

std::string ElfLibrary::name_of_definition(const void* address) const {
  std::string found;
  for_each_definition([&](const char* name, const ElfW(Sym) & symbol) {
    if (base_ + symbol.st_value == reinterpret_cast<uintptr_t>(address)) {
      found = name;
    }
  });
  return found;
}

bool ElfLibrary::has_section(std::string_view wanted) const {
  const ElfFile file(path());
  return std::ranges::any_of(
      file.sections(), [&](const ElfW(Shdr) & section) { return file.name_of(section) == wanted; });
}

}  // namespace

std::vector<std::unique_ptr<LoadedLibrary>> loaded_libraries() {
  std::vector<std::unique_ptr<LoadedLibrary>> libraries;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* found) {
        if (std::strchr(info->dlpi_name, '/') != nullptr) {  // which the program and the vDSO lack
          static_cast<decltype(&libraries)>(found)->push_back(std::make_unique<ElfLibrary>(*info));
        }
        return 0;
      },
      &libraries);
  return libraries;
}

std::string function_name_at(const void* address) {
  Dl_info info{};
  if (dladdr(address, &info) == 0) {
    return {};
  }
  if (info.dli_saddr == address && info.dli_sname != nullptr) {
    return info.dli_sname;
  }
  for (const auto& library : loaded_libraries()) {
    if (library->path() == info.dli_fname) {
      return static_cast<const ElfLibrary&>(*library).name_of_definition(address);
    }
  }
  return {};
}

}  // namespace devcheck::sim::platform
