// What compare does with one pair of elements, and how results combine. The CPU and CUDA kernels
// share all of it. Build without floating-point contraction: a fused multiply-add rounds once
// where torch.isclose rounds twice.
#pragma once

#include <c10/macros/Macros.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <c10/util/complex.h>

#include <cmath>
#include <cstdint>
#include <type_traits>

#define DEVCHECK_INLINE C10_HOST_DEVICE C10_ALWAYS_INLINE

namespace devcheck::compare {

// An element of a bool tensor. PyTorch takes any byte but 0 for true, which C++'s bool does not.
enum class Truth : uint8_t {};

// The type that elements of a dtype are read as.
template <typename T>
using stored_t = std::conditional_t<std::is_same_v<T, bool>, Truth, T>;
template <typename T>
inline constexpr bool kIsExact = std::is_integral_v<T> || std::is_same_v<T, Truth>;

template <typename T>
struct Component {
  using type = T;
};
template <typename T>
struct Component<c10::complex<T>> {
  using type = T;
};
template <typename T>
using component_t = typename Component<T>::type;

template <typename T>
inline constexpr bool kIsComplex = c10::is_complex<T>::value;
template <typename T>
inline constexpr bool kIsHalf =
    std::is_same_v<component_t<T>, c10::Half> || std::is_same_v<component_t<T>, c10::BFloat16>;

// The type that differences of T are held in.
template <typename T>
using real_t =
    std::conditional_t<kIsExact<T> || std::is_same_v<component_t<T>, double>, double, float>;

// torch.isclose stores each intermediate in the input's dtype; for 16 bits that decides verdicts.
template <typename T>
DEVCHECK_INLINE real_t<T> rounded(real_t<T> value) {
  if constexpr (kIsHalf<T>) {
    return static_cast<float>(component_t<T>(value));
  } else {
    return value;
  }
}

template <typename T>
struct Tolerance {
  real_t<T> rtol;
  real_t<T> atol;
  int equal_nan;  // not bool, which GCC cannot broadcast to a vector mask
  int allows_difference;

  Tolerance(double relative, double absolute, bool equal_nan)
      : rtol(relative),
        atol(absolute),
        equal_nan(equal_nan),
        allows_difference(relative != 0 || absolute != 0) {}
};

template <typename T>
struct Verdict {
  int close;             // 0 or 1; mixing bool and int in one expression defeats the vectoriser
  real_t<T> difference;  // |actual - expected|
  real_t<T> magnitude;   // |expected|

  DEVCHECK_INLINE real_t<T> relative() const { return rounded<T>(difference / magnitude); }
};

// `&` and `|` rather than `&&` and `||` keep this free of branches, so that loops vectorise.
template <typename T>
DEVCHECK_INLINE Verdict<T> judge(T actual, T expected, const Tolerance<T>& tolerance) {
  using Real = real_t<T>;
  int same;
  Real difference, magnitude, scaled;
  if constexpr (std::is_same_v<T, Truth>) {
    const int a = actual != Truth{}, e = expected != Truth{};
    same = a == e;
    difference = a ^ e;
    magnitude = e;
    scaled = tolerance.rtol * magnitude;
  } else if constexpr (std::is_integral_v<T>) {
    // Subtracted before any rounding; unsigned, so that the widest gap cannot overflow.
    const auto a = static_cast<uint64_t>(actual), e = static_cast<uint64_t>(expected);
    same = actual == expected;
    difference = static_cast<Real>(actual > expected ? a - e : e - a);
    magnitude = std::fabs(static_cast<Real>(expected));
    scaled = tolerance.rtol * magnitude;
  } else if constexpr (kIsComplex<T>) {
    const Real ar = actual.real(), ai = actual.imag(), er = expected.real(), ei = expected.imag();
    same = ((ar == er) & (ai == ei)) |
           (tolerance.equal_nan & ((ar != ar) | (ai != ai)) & ((er != er) | (ei != ei)));
    difference = rounded<T>(std::hypot(rounded<T>(ar - er), rounded<T>(ai - ei)));
    magnitude = rounded<T>(std::hypot(er, ei));
    const Real rtol = tolerance.rtol;
    scaled = rounded<T>(std::hypot(rounded<T>(rtol * er), rounded<T>(rtol * ei)));
  } else {
    const Real a = actual, e = expected;
    same = (a == e) | (tolerance.equal_nan & (a != a) & (e != e));
    difference = std::fabs(rounded<T>(a - e));
    magnitude = std::fabs(e);
    scaled = rounded<T>(tolerance.rtol * magnitude);
  }
  const int within = tolerance.allows_difference & (difference < static_cast<Real>(INFINITY)) &
                     (difference <= rounded<T>(tolerance.atol + scaled));
  return {same | within, difference, magnitude};
}

// The greatest value seen and its row-major index. NaN is greatest, as for torch.max; of equal
// values the lowest index wins, so the order of reduction does not matter.
struct Greatest {
  double value;
  int64_t index;

  DEVCHECK_INLINE void offer(Greatest other) {
    const bool nan = value != value, other_nan = other.value != other.value;
    const bool greater = other.value > value || (other_nan && !nan);
    const bool tied = other.value == value || (other_nan && nan);
    if (other.index >= 0 && (index < 0 || greater || (tied && other.index < index))) {
      *this = other;
    }
  }
};

// Has no constructor, so that it can live in CUDA shared memory. Start from none().
struct Summary {
  int64_t mismatches;
  Greatest absolute;
  Greatest relative;

  static DEVCHECK_INLINE Summary none() { return {0, {0, -1}, {0, -1}}; }

  template <typename T>
  DEVCHECK_INLINE void add_mismatch(const Verdict<T>& verdict, int64_t index) {
    ++mismatches;
    absolute.offer(Greatest{verdict.difference, index});
    relative.offer(Greatest{verdict.relative(), index});
  }

  DEVCHECK_INLINE void merge(const Summary& other) {
    mismatches += other.mismatches;
    absolute.offer(other.absolute);
    relative.offer(other.relative);
  }
};

// One operand's memory, with the lazy conjugation and negation that its tensor may carry.
template <typename T>
struct Operand {
  const T* data;
  bool conjugated;
  bool negated;

  DEVCHECK_INLINE T load(int64_t offset) const {
    const T value = data[offset];
    if constexpr (kIsComplex<T>) {
      using Part = component_t<T>;
      const Part real = value.real(), imag = value.imag();
      return T(negated ? Part(-real) : real, negated != conjugated ? Part(-imag) : imag);
    } else if constexpr (std::is_same_v<T, Truth>) {
      return value;
    } else {
      return negated ? T(-value) : value;
    }
  }
};

struct Offsets {
  int64_t actual;
  int64_t expected;
  int64_t index;  // row-major
};

// Maps a position in the walk, which follows `actual`'s memory order, to elements.
struct Walk {
  // Dimensions of size 1 are dropped, so an int64 element count leaves fewer than 64.
  static constexpr int kMaxDims = 64;

  int64_t numel;
  int dims;  // innermost first
  int64_t sizes[kMaxDims];
  Offsets strides[kMaxDims];
  bool dense;  // both operands' offsets equal the position, and neither has a lazy sign

  DEVCHECK_INLINE Offsets at(int64_t position) const {
    Offsets offsets{0, 0, 0};
    for (int dim = 0; dim < dims; ++dim) {
      int64_t step = position;
      if (dim + 1 < dims) {
        position /= sizes[dim];
        step -= position * sizes[dim];
      }
      offsets.actual += step * strides[dim].actual;
      offsets.expected += step * strides[dim].expected;
      offsets.index += step * strides[dim].index;
    }
    return offsets;
  }
};

}  // namespace devcheck::compare
