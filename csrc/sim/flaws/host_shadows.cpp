#include "sim/flaws/host_shadows.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/record_function.h>

#include "sim/access/capture.h"
#include "sim/calls/host_ops.h"
#include "sim/core/registration.h"
#include "sim/core/storage_table.h"
#include "sim/flaws/shadows.h"
#include "sim/flaws/traits.h"

namespace devcheck::sim {
namespace {

struct Download {
  std::shared_ptr<Shadow> shadow;
  size_t checksum;
};
using Downloads = StorageTable<Download>;

std::atomic<bool> has_downloads{false};

size_t checksum_of(const c10::Storage& storage) {
  return std::hash<std::string_view>()(
      {static_cast<const char*>(storage.data()), storage.nbytes()});
}

void watch_host_reads(bool is_on);

bool is_given_a_dim(const Rule& rule, c10::ArrayRef<const c10::IValue> arguments) {
  for (size_t i = 0; i < rule.parameters.size(); ++i) {
    if (rule.parameters[i].name == "dim") {
      return arguments[i].isList() ? !arguments[i].toListRef().empty() : !arguments[i].isNone();
    }
  }
  return false;
}

std::unique_ptr<at::ObserverContext> before_host_read(const at::RecordFunction& call) {
  const Operands operands = find_operands(call.inputs());
  const Rule* rule = host_rule_of(call);
  if (rule == nullptr || is_in_scope() ||
      !std::ranges::all_of(operands, [](const Operand& it) { return is_plain_cpu(*it.tensor); })) {
    return nullptr;
  }
  for (const Operand& operand : operands) {
    if (rule->touches_data && has_marks(*operand.tensor) &&
        !rule->writes(call.inputs(), operand.argument)) {
      if (const FlawTraits traits(rule->name); !traits.only_moves && !traits.is("copy")) {
        // The program may yet leave out a part of such a result.
        const bool keeps_rows =
            (find_op(rule->name)->hasTag(at::Tag::pointwise) && !traits.is("eq")) ||
            traits.is("mm addmm bmm mv convolution") || is_given_a_dim(*rule, call.inputs());
        note_reached(*operand.tensor, keeps_rows ? Sink::kHostInBulk : Sink::kHost);
      }
    }
  }
  static constinit thread_local uint8_t calls = 0;
  if (++calls == 0 && Locked<Downloads>()->sweep() == 0) {
    watch_host_reads(false);
  }
  return nullptr;
}

void watch_host_reads(bool is_on) {
  static const at::CallbackHandle hook = at::addGlobalCallback(
      at::RecordFunctionCallback(before_host_read)
          .needsInputs(true)
          .scopes({at::RecordScope::FUNCTION}));
  has_downloads = is_on;
  is_on ? at::reenableCallback(hook) : at::disableCallback(hook);
}

}  // namespace

bool has_host_shadow(const c10::Storage& storage) {
  return has_downloads.load(std::memory_order_relaxed) && Locked<Downloads>()->find(storage);
}

std::shared_ptr<Shadow> host_shadow(const c10::Storage& storage) {
  Download download{};
  if (const Locked<Downloads> downloads; const Download* found = downloads->find(storage)) {
    download = *found;
  }
  if (download.shadow != nullptr && download.checksum != checksum_of(storage)) {
    set_host_shadow(storage, download.shadow = nullptr);
  }
  return download.shadow;
}

void set_host_shadow(const c10::Storage& storage, std::shared_ptr<Shadow> shadow) {
  if (shadow == nullptr) {
    return Locked<Downloads>()->erase(storage);
  }
  const Download download{std::move(shadow), checksum_of(storage)};
  Locked<Downloads>()->add(storage, download) = download;
  watch_host_reads(true);
}

void note_reached(const at::Tensor& tensor, Sink sink) {
  if (capture_count == 0 && !is_in_scope() && has_marks(tensor)) {
    // No mode, transform or tracer of the program's may see our ops.
    const c10::impl::ForceDispatchKeyGuard plain(
        c10::default_included_set, c10::default_excluded_set);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    AccessScope scope("check_values", tensor.device(), AccessScope::Kind::kLook);
    if (tensor.is_cuda()) {
      scope.expose(tensor.storage());
    }
    check_at_sink(tensor, sink);
  }
}

}  // namespace devcheck::sim
