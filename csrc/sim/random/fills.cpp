#include "sim/random/fills.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include <numbers>

#include "sim/random/philox.h"

namespace devcheck::sim {
namespace {

at::ScalarType computed_as(const at::Tensor& self) {
  return self.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

// `fill` gets a dense tensor of `dtype`, whose elements lie in the order of `self`'s.
void fill_through(const at::Tensor& self, at::ScalarType dtype, Finish fill) {
  if (self.scalar_type() == dtype && self.is_non_overlapping_and_dense()) {
    return fill(self);
  }
  const at::Tensor values = at::empty_like(self, self.options().dtype(dtype));
  fill(values);
  self.copy_(values);
}

template <typename Real>
Real unit_at(const PhiloxBatch& batch, int value, int64_t i) {
  if constexpr (std::is_same_v<Real, double>) {
    return unit(batch.words[2 * value][i], batch.words[2 * value + 1][i]);
  } else {
    return unit(batch.words[value][i]);
  }
}

// Calls `emit(zero, batch, value, first, length)`, where `zero` has the type of `values`.
template <typename Emit>
void spread_reals(const at::Tensor& values, const at::Generator& generator, const Emit& emit) {
  const bool is_double = values.scalar_type() == at::kDouble;
  const RandomGrid grid(values.numel(), is_double ? 2 : 4);
  grid.spread(advance(generator, grid.increment()), [&](const auto&... run) {
    is_double ? emit(0.0, run...) : emit(0.0f, run...);
  });
}

double rounded(double number, at::ScalarType dtype) {
  const auto single = static_cast<float>(number);
  return dtype == at::kDouble  ? number
         : dtype == at::kHalf  ? float{c10::Half(single)}
         : dtype == at::kFloat ? single
                               : float{c10::BFloat16(single)};
}

}  // namespace

void fill_unit(const at::Tensor& self, const at::Generator& generator, Finish finish) {
  fill_through(self, computed_as(self), [&](const at::Tensor& values) {
    void* const data = values.mutable_data_ptr();
    spread_reals(
        values, generator,
        [&]<typename Real>(Real, const PhiloxBatch& batch, int value, int64_t first, int64_t n) {
          Real* to = static_cast<Real*>(data) + first;
#pragma omp simd
          for (int64_t i = 0; i < n; ++i) {
            to[i] = unit_at<Real>(batch, value, i);
          }
        });
    finish(values);
  });
}

// Box and Muller's method: two uniform values give a radius and an angle, for a sine and a cosine.
void fill_normal(const at::Tensor& self, const at::Generator& generator, Finish finish) {
  fill_through(self, computed_as(self), [&](const at::Tensor& values) {
    // ATen's functions are faster than the C library's, but only once there are many values.
    constexpr int64_t kFew = 512;
    const at::Tensor angles = values.numel() > kFew ? at::empty_like(values) : values;
    void *const radius_data = values.mutable_data_ptr(), *angle_data = angles.mutable_data_ptr();
    spread_reals(
        values, generator,
        [&]<typename Real>(Real, const PhiloxBatch& batch, int value, int64_t first, int64_t n) {
          Real* radius = static_cast<Real*>(radius_data) + first;
          Real* angle = static_cast<Real*>(angle_data) + first;
          const Real start = value % 2 * Real{0.25}, sign = value % 2 == 0 ? 1 : -1;
          const auto angle_at = [&](int64_t i) {
            const Real turns = start + sign * unit_at<Real>(batch, value | 1, i);
            return turns * (2 * std::numbers::pi_v<Real>);
          };
          if (radius == angle) {
            for (int64_t i = 0; i < n; ++i) {
              radius[i] = std::sqrt(-2 * std::log(unit_at<Real>(batch, value & ~1, i))) *
                          std::sin(angle_at(i));
            }
            return;
          }
#pragma omp simd
          for (int64_t i = 0; i < n; ++i) {
            radius[i] = unit_at<Real>(batch, value & ~1, i);
            angle[i] = angle_at(i);
          }
        });
    finish(angles.is_same(values) ? values : values.log_().mul_(-2).sqrt_().mul_(angles.sin_()));
  });
}

void fill_uniform(const at::Tensor& self, double from, double to, const at::Generator& generator) {
  const at::ScalarType dtype = self.scalar_type();
  const double low = rounded(from, dtype), high = rounded(to, dtype);
  const double range = rounded(high - low, dtype);
  // In double, since CUDA fuses the multiplication and the addition.
  const auto scale = [&]<typename Real>(Real* values, int64_t count) {
    const auto least = static_cast<Real>(low), most = static_cast<Real>(high);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const auto value = static_cast<Real>(values[i] * range + low);
      values[i] = value == most ? least : value;
    }
  };
  fill_unit(self, generator, [&](const at::Tensor& values) {
    dtype == at::kDouble ? scale(values.mutable_data_ptr<double>(), values.numel())
                         : scale(values.mutable_data_ptr<float>(), values.numel());
  });
  if (self.itemsize() == 2) {
    self.masked_fill_(self.eq(high), low);
  }
}

void fill_exponential(const at::Tensor& self, double rate, const at::Generator& generator) {
  const double below_one = 1 - (self.scalar_type() == at::kDouble ? 0x1p-53 : 0x1p-24);
  fill_unit(self, generator, [&](const at::Tensor& values) {
    values.clamp_max_(below_one).log_().mul_(-1 / rate);
  });
}

void fill_bernoulli(const at::Tensor& self, const at::Tensor& p, const at::Generator& generator) {
  const bool keeps_order = self.is_non_overlapping_and_dense() && self.strides() == p.strides();
  const at::Tensor draws = keeps_order ? at::empty_like(self, self.options().dtype(at::kFloat))
                                       : at::empty(self.sizes(), at::kFloat);
  float* const to = draws.mutable_data_ptr<float>();
  RandomGrid grid(self.numel(), 4);
  grid.threads = self.numel();  // this kernel has as many as it needs
  grid.side_by_side(
      advance(generator, 10), 4, [to](int64_t i, uint32_t word) { to[i] = unit(word); });
  self.copy_(draws.le(p.to(computed_as(self))));
}

void fill_integers(
    const at::Tensor& self, uint64_t range, int64_t base, bool are_wide,
    const at::Generator& generator) {
  fill_through(self, at::kLong, [&](const at::Tensor& values) {
    int64_t* const data = values.mutable_data_ptr<int64_t>();
    const RandomGrid grid(values.numel(), are_wide ? 2 : 4);
    const auto emit = [&](const PhiloxBatch& batch, int value, int64_t first, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        uint64_t bits = 0;
        if (are_wide) {
          bits = uint64_t{batch.words[2 * value][i]} << 32 | batch.words[2 * value + 1][i];
          bits = range == 0 ? bits : bits % range;
        } else {
          bits = batch.words[value][i] % static_cast<uint32_t>(range);
        }
        data[first + i] = static_cast<int64_t>(bits + base);
      }
    };
    grid.spread(advance(generator, grid.increment()), emit);
  });
}

}  // namespace devcheck::sim
