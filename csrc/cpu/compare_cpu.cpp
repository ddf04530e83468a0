// compare on the CPU. Elements pass in cache-sized blocks through a vectorised count; only a block
// that may hold a new greatest difference is then read element by element.
#include <ATen/EmptyTensor.h>
#include <ATen/TensorIterator.h>
#include <ATen/Version.h>

#include <cstring>

#include "ops/compare.h"

namespace devcheck::compare {
namespace {

constexpr int kBlock = 1024;
constexpr int64_t kTask = 64 * kBlock;
constexpr int64_t kMaxTasks = 1024;

// Counts the mismatches of a block; with `kRivals`, only those that could displace a record.
template <typename T, bool kRivals>
C10_ALWAYS_INLINE int count_block(
    const T* actual, const T* expected, int size, Tolerance<T> tolerance, const Summary& best,
    int ties_count) {
  int count = 0;
  if constexpr (!kRivals && (kIsExact<T> || kIsComplex<T>)) {
    // Judging these is costly, and identical bytes settle it unless a NaN is among them.
    if ((kIsExact<T> || tolerance.equal_nan) &&
        std::memcmp(actual, expected, size * sizeof(T)) == 0) {
      return 0;
    }
  }
  const auto rivals = [ties_count](real_t<T> value, real_t<T> record) {
    const int above = value <= record ? 0 : 1, not_below = value < record ? 0 : 1;
    return (above & static_cast<int>(record == record)) | (ties_count & not_below);
  };
  const real_t<T> absolute = best.absolute.value, relative = best.relative.value;
  for (int i = 0; i < size; ++i) {
    // Not const: GCC keeps a const aggregate in memory, and then cannot vectorise the loop.
    Verdict<T> verdict = judge(actual[i], expected[i], tolerance);
    if constexpr (kRivals) {
      count += (1 - verdict.close) &
               (rivals(verdict.difference, absolute) | rivals(verdict.relative(), relative));
    } else {
      count += 1 - verdict.close;
    }
  }
  return count;
}

template <typename T>
using Counter = int (*)(const T*, const T*, int, Tolerance<T>, const Summary&, int);

template <typename T, bool kRivals, typename... Args>
int count_portable(Args... args) {
  return count_block<T, kRivals>(args...);
}

#if defined(__x86_64__)
template <typename T, bool kRivals, typename... Args>
[[gnu::target("avx2")]] int count_avx2(Args... args) {
  return count_block<T, kRivals>(args...);
}
#endif

// Follows PyTorch's choice of instruction set, which ATEN_CPU_CAPABILITY overrides. The loop is
// bound by memory, so AVX-512 machines run the AVX2 one.
template <typename T, bool kRivals>
Counter<T> choose_counter() {
#if defined(__x86_64__)
  static const bool has_avx2 = at::get_cpu_capability().starts_with("AVX");
  if (has_avx2) {
    return count_avx2<T, kRivals>;
  }
#endif
  return count_portable<T, kRivals>;
}

template <typename T>
struct Comparison {
  Walk walk;
  Operand<T> actual;
  Operand<T> expected;
  Tolerance<T> tolerance;

  void gather(int64_t begin, int size, T* actual_block, T* expected_block) const {
    const Offsets step = walk.strides[0];
    for (int done = 0; done < size;) {
      const Offsets row = walk.at(begin + done);
      const int64_t rest_of_row = walk.sizes[0] - (begin + done) % walk.sizes[0];
      const int run = static_cast<int>(std::min<int64_t>(size - done, rest_of_row));
      for (int i = 0; i < run; ++i) {
        actual_block[done + i] = actual.load(row.actual + i * step.actual);
        expected_block[done + i] = expected.load(row.expected + i * step.expected);
      }
      done += run;
    }
  }

  Summary summarize(int64_t begin, int64_t end) const {
    const Counter<T> count_mismatches = choose_counter<T, false>();
    const Counter<T> count_rivals = choose_counter<T, true>();
    // Where the walk is not row-major, a later tie can have the lower index.
    const bool ties_count = walk.dims > 1;
    Summary summary = Summary::none();
    T actual_block[kBlock], expected_block[kBlock];
    for (int64_t start = begin; start < end; start += kBlock) {
      const int size = static_cast<int>(std::min<int64_t>(kBlock, end - start));
      const T* a = walk.dense ? actual.data + start : actual_block;
      const T* e = walk.dense ? expected.data + start : expected_block;
      if (!walk.dense) {
        gather(start, size, actual_block, expected_block);
      }
      const int mismatches = count_mismatches(a, e, size, tolerance, summary, ties_count);
      if (mismatches == 0) {
        continue;
      }
      if (summary.mismatches > 0 && count_rivals(a, e, size, tolerance, summary, ties_count) == 0) {
        summary.mismatches += mismatches;
        continue;
      }
      for (int i = 0; i < size; ++i) {
        if (const Verdict<T> verdict = judge(a[i], e[i], tolerance); !verdict.close) {
          summary.add_mismatch(verdict, walk.at(start + i).index);
        }
      }
    }
    return summary;
  }
};

// at::parallel_for is inline and runs serially unless we are compiled against PyTorch's own OpenMP
// runtime. TensorIterator threads inside libtorch, so it is given one byte per task to iterate.
Summary summarize_in_parallel(int64_t numel, c10::function_ref<Summary(int64_t, int64_t)> part) {
  if (numel <= kTask) {
    return part(0, numel);
  }
  const int64_t task_size = std::max(kTask, (numel / kMaxTasks / kBlock + 1) * kBlock);
  const at::Tensor tasks = at::detail::empty_cpu({(numel - 1) / task_size + 1}, at::kByte);
  const auto* first = static_cast<const char*>(tasks.const_data_ptr());
  std::vector<Summary> parts(tasks.numel(), Summary::none());
  at::TensorIteratorConfig().add_const_input(tasks).build().for_each(
      [&](char** data, const int64_t* /*strides*/, int64_t count) {
        const int64_t task = data[0] - first;
        parts[task] = part(task * task_size, std::min(numel, (task + count) * task_size));
      },
      /*grain_size=*/1);
  Summary total = Summary::none();
  for (const Summary& summary : parts) {
    total.merge(summary);
  }
  return total;
}

template <typename T>
at::Tensor scalar(T value) {
  at::Tensor tensor = at::detail::empty_cpu({}, c10::CppTypeToScalarType<T>::value);
  *tensor.mutable_data_ptr<T>() = value;
  return tensor;
}

Result run(
    const at::Tensor& actual, const at::Tensor& expected, double rtol, double atol, bool equal_nan,
    bool rounds_tolerance) {
  validate(actual, expected, rtol, atol);
  Summary summary = Summary::none();
  DEVCHECK_DISPATCH_COMPARE(actual.scalar_type(), [&] {
    using Element = stored_t<scalar_t>;
    Tolerance<Element> tolerance(rtol, atol, equal_nan);
    if (rounds_tolerance) {
      tolerance.atol = rounded<Element>(tolerance.atol);
      tolerance.rtol = kIsComplex<Element> ? rounded<Element>(tolerance.rtol) : tolerance.rtol;
    }
    const Comparison<Element> comparison{
        plan_walk(actual, expected), operand<Element>(actual), operand<Element>(expected),
        tolerance};
    summary = summarize_in_parallel(actual.numel(), [&](int64_t begin, int64_t end) {
      return comparison.summarize(begin, end);
    });
  });
  return {
      scalar(summary.mismatches), scalar(summary.absolute.value), scalar(summary.absolute.index),
      scalar(summary.relative.value), scalar(summary.relative.index)};
}

}  // namespace
}  // namespace devcheck::compare

namespace devcheck::ops {

// Unlike CUDA's, the CPU's `add` and complex `mul` round a Python number to the dtype first.
compare::Result compare_cpu(
    const at::Tensor& actual, const at::Tensor& expected, double rtol, double atol,
    bool equal_nan) {
  return compare::run(actual, expected, rtol, atol, equal_nan, /*rounds_tolerance=*/true);
}

compare::Result compare_as_on_cuda(
    const at::Tensor& actual, const at::Tensor& expected, double rtol, double atol,
    bool equal_nan) {
  return compare::run(actual, expected, rtol, atol, equal_nan, /*rounds_tolerance=*/false);
}

}  // namespace devcheck::ops
