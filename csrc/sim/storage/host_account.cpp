#include "sim/storage/host_account.h"

#include <unordered_map>

#include "sim/core/fork_safe.h"
#include "sim/storage/accounts.h"

namespace devcheck::sim {
namespace {

struct HostAccount {
  // Just before a release, so that what is forgotten sooner never counts.
  void note_peak() {
    if (now.pageable + now.pinned > peak.pageable + peak.pinned) {
      peak = now;
    }
  }

  void remove(const void* data) {
    if (const auto entry = sizes.extract(data)) {
      now.pageable -= entry.mapped();
    }
  }

  std::unordered_map<const void*, size_t> sizes;
  HostPeak now, peak;
  std::unordered_map<Site, uint64_t> built;
};

}  // namespace

[[gnu::noinline]] void count_pageable(const void* data, size_t bytes) {
  if (lineage.bridging < 0 && !Uncounted::is_on()) {
    const Site site = current_site();
    const Locked<HostAccount> account;
    account->sizes[data] = bytes;
    account->now.pageable += bytes;
    account->now.site = site;
  }
}

[[gnu::noinline]] void release_pageable(const void* data) {
  if (const Locked<HostAccount> account; account->sizes.contains(data)) {
    account->note_peak();
    account->remove(data);
  }
}

[[gnu::noinline]] void forget_pageable(const void* data) {
  Locked<HostAccount>()->remove(data);
}

void set_pinned_bytes(size_t bytes) {
  const Site site = current_site();
  const Locked<HostAccount> account;
  account->note_peak();
  account->now.site = bytes > account->now.pinned ? site : account->now.site;
  account->now.pinned = bytes;
}

[[gnu::noinline]] void count_built_tensor(Site site) {
  if (site != 0 && !is_loading_data) {
    ++Locked<HostAccount>()->built[site];
  }
}

uint64_t tensors_built_at(Site site) {
  return Locked<HostAccount>()->built[site];
}

HostPeak host_peak() {
  const Locked<HostAccount> account;
  account->note_peak();
  return account->peak;
}

}  // namespace devcheck::sim
