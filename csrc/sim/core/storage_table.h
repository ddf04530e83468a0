// Facts about storages that have no room for them. Keeps no storage alive. Not thread-safe.
#pragma once

#include <c10/core/Storage.h>

#include <unordered_map>

namespace devcheck::sim {

template <typename Value>
class StorageTable {
 public:
  Value* find(const c10::Storage& storage) {
    const auto found = entries_.find(storage.unsafeGetStorageImpl());
    return found != entries_.end() ? &found->second.value : nullptr;
  }

  // Keeps a value that is there already.
  Value& add(const c10::Storage& storage, const Value& value) {
    if (entries_.size() >= sweep_at_) {
      sweep_at_ = 2 * sweep() + 64;
    }
    const Entry entry{storage.getWeakStorageImpl(), value};
    return entries_.try_emplace(storage.unsafeGetStorageImpl(), entry).first->second.value;
  }

  void erase(const c10::Storage& storage) { entries_.erase(storage.unsafeGetStorageImpl()); }

  // Drops the entries of freed storages, and returns how many are left.
  size_t sweep() {
    std::erase_if(entries_, [](const auto& item) { return item.second.storage.expired(); });
    return entries_.size();
  }

 private:
  struct Entry {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // keeps the key from being reused
    Value value;
  };
  std::unordered_map<const c10::StorageImpl*, Entry> entries_;
  size_t sweep_at_ = 64;
};

}  // namespace devcheck::sim
