#include "sim/runtime/system_calls.h"

#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdio>
#include <map>
#include <set>

#include "sim/origins/sites.h"
#include "sim/races/host_guard.h"
#include "sim/runtime/interpose.h"
#include "sim/support/fork_safe.h"

namespace devcheck::sim {
namespace {

class OpenBuffers {
 public:
  OpenBuffers(Use use, std::span<const iovec> buffers) {
    for (const auto& [start, bytes] : buffers) {
      if (bytes > 0 && is_guarded(start)) {
        const auto first = reinterpret_cast<int64_t>(start);
        const Region region(first, first + static_cast<int64_t>(bytes));
        opened_.emplace_back(start).host_access({region, use, true, {}, {"", current_site()}});
      }
    }
  }

 private:
  std::vector<Unguarded> opened_;
};

// The wrappers of one family differ only in the integers and pointers that follow the buffer.
template <auto kReal, Use kUse, typename = decltype(kReal)>
struct Wrapper;

template <auto kReal, Use kUse, typename Buffer, typename... Rest>
struct Wrapper<kReal, kUse, ssize_t (*)(int, Buffer*, size_t, Rest...)> {
  static ssize_t call(int file, Buffer* buffer, size_t bytes, Rest... rest) {
    const OpenBuffers open(kUse, std::array{iovec{const_cast<void*>(buffer), bytes}});
    return kReal(file, buffer, bytes, rest...);
  }
};

template <auto kReal, Use kUse, typename... Rest>
struct Wrapper<kReal, kUse, ssize_t (*)(int, const iovec*, int, Rest...)> {
  static ssize_t call(int file, const iovec* buffers, int count, Rest... rest) {
    const OpenBuffers open(kUse, {buffers, static_cast<size_t>(std::max(count, 0))});
    return kReal(file, buffers, count, rest...);
  }
};

template <auto kReal, Use kUse, typename Message>
  requires std::same_as<const Message, const msghdr>
struct Wrapper<kReal, kUse, ssize_t (*)(int, Message*, int)> {
  static ssize_t call(int socket, Message* message, int flags) {
    const OpenBuffers open(kUse, {message->msg_iov, message->msg_iovlen});
    return kReal(socket, message, flags);
  }
};

template <auto kReal, Use kUse, typename Buffer>
struct Wrapper<kReal, kUse, size_t (*)(Buffer*, size_t, size_t, FILE*)> {
  static size_t call(Buffer* buffer, size_t size, size_t count, FILE* file) {
    const OpenBuffers open(kUse, std::array{iovec{const_cast<void*>(buffer), size * count}});
    return kReal(buffer, size, count, file);
  }
};

template <auto kReal>
void* const kOutput = address_of(Wrapper<kReal, Use::kRead>::call);
template <auto kReal>
void* const kInput = address_of(Wrapper<kReal, Use::kWrite>::call);

void* find_wrapper(std::string_view symbol) {
  static const auto& wrappers = *new std::map<std::string_view, void*>{
      {"write", kOutput<write>},
      {"read", kInput<read>},
      {"pwrite", kOutput<pwrite>},
      {"pread", kInput<pread>},
      {"pwrite64", kOutput<pwrite64>},
      {"pread64", kInput<pread64>},
      {"writev", kOutput<writev>},
      {"readv", kInput<readv>},
      {"pwritev", kOutput<pwritev>},
      {"preadv", kInput<preadv>},
      {"pwritev64", kOutput<pwritev64>},
      {"preadv64", kInput<preadv64>},
      {"pwritev64v2", kOutput<pwritev64v2>},
      {"preadv64v2", kInput<preadv64v2>},
      {"send", kOutput<send>},
      {"recv", kInput<recv>},
      {"sendto", kOutput<sendto>},
      {"recvfrom", kInput<recvfrom>},
      {"sendmsg", kOutput<sendmsg>},
      {"recvmsg", kInput<recvmsg>},
      {"fwrite", kOutput<fwrite>},
      {"fread", kInput<fread>}};
  const auto found = wrappers.find(symbol);
  return found != wrappers.end() ? found->second : nullptr;
}

struct Watched {
  unsigned long long loads = 0;
  std::set<std::string> libraries;
};

}  // namespace

void watch_system_calls() {
  unsigned long long loads = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* count) {
        *static_cast<unsigned long long*>(count) = info->dlpi_adds;
        return 1;
      },
      &loads);
  const Locked<Watched> watched;
  if (std::exchange(watched->loads, loads) == loads) {
    return;
  }
  for (const LoadedLibrary& library : LoadedLibrary::all(/*with_program=*/true)) {
    // Our own calls must reach libc, perhaps by way of a sanitizer.
    const bool is_below_us = library.holds(address_of(watch_system_calls)) ||
                             library.name().starts_with("libc.") ||
                             library.name().find("san.so") != std::string_view::npos;
    if (!is_below_us && watched->libraries.insert(library.path()).second) {
      library.redirect_imports(find_wrapper);
    }
  }
}

}  // namespace devcheck::sim
