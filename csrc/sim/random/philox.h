// Philox4x32-10, as cuRAND gives it to a kernel: each thread draws four words at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "sim/access/generator.h"

namespace devcheck::sim {

// Which draw of which thread.
struct Counter {
  uint64_t thread, draw;
};

std::array<uint32_t, 4> philox(RandomState state, Counter counter);

// The draws of counters that lie `step` apart.
struct PhiloxBatch {
  static constexpr int64_t kSize = 512;
  std::array<std::array<uint32_t, kSize>, 4> words;

  void fill(RandomState state, Counter first, Counter step, int64_t count);
};

// Within (0, 1].
inline float unit(uint32_t word) {
  return static_cast<float>(word) * 0x1p-32f + 0x1p-33f;
}

inline double unit(uint32_t low, uint32_t high) {
  return static_cast<double>(static_cast<int64_t>(low ^ uint64_t{high} << 21)) * 0x1p-53 + 0x1p-54;
}

// The launch of a random kernel, whose threads each get `each` values from a draw.
struct RandomGrid {
  RandomGrid(int64_t count, int each);
  uint64_t increment() const { return 4 * ((count - 1) / (threads * each) + 1); }

  // A thread's values lie one grid apart. Calls `emit(batch, value, first, length)` for runs of
  // elements that take the same one of their threads' values.
  template <typename Emit>
  void spread(RandomState state, const Emit& emit) const {
    PhiloxBatch batch;
    for (int64_t base = 0, draw = 0; base < count; base += threads * each, ++draw) {
      const int64_t busy = std::min(threads, count - base);
      for (int64_t thread = 0; thread < busy; thread += PhiloxBatch::kSize) {
        const int64_t length = std::min(PhiloxBatch::kSize, busy - thread);
        batch.fill(state, {uint64_t(thread), uint64_t(draw)}, {1, 0}, length);
        int64_t first = base + thread;
        for (int value = 0; value < each && first < count; ++value, first += threads) {
          emit(batch, value, first, std::min(length, count - first));
        }
      }
    }
  }

  // In a vectorised kernel, `width` of them lie side by side. Calls `emit(element, word)`.
  template <typename Emit>
  void side_by_side(RandomState state, int64_t width, const Emit& emit) const {
    PhiloxBatch batch;
    const int64_t words = std::min<int64_t>(width, 4);
    for (int64_t base = 0, draw = 0; base < count; base += threads * width) {
      const int64_t busy = std::min(threads, (count - base + width - 1) / width);
      for (int64_t part = 0; part < width; part += 4, ++draw) {
        for (int64_t thread = 0; thread < busy; thread += PhiloxBatch::kSize) {
          const int64_t length = std::min(PhiloxBatch::kSize, busy - thread);
          batch.fill(state, {uint64_t(thread), uint64_t(draw)}, {1, 0}, length);
          for (int64_t word = 0; word < words; ++word) {
            int64_t element = base + thread * width + part + word;
            for (int64_t i = 0; i < length && element < count; ++i, element += width) {
              emit(element, batch.words[word][i]);
            }
          }
        }
      }
    }
  }

  int64_t count;
  int each;
  int64_t threads;
};

// The first thread's draws, one after another. Calls `emit(element, word)`.
template <typename Emit>
void draw_in_sequence(RandomState state, int64_t count, const Emit& emit) {
  PhiloxBatch batch;
  for (int64_t base = 0; base < count; base += 4 * PhiloxBatch::kSize) {
    const int64_t length = std::min(4 * PhiloxBatch::kSize, count - base);
    batch.fill(state, {0, uint64_t(base / 4)}, {0, 1}, (length + 3) / 4);
    for (int64_t i = 0; i < length; ++i) {
      emit(base + i, batch.words[i & 3][i >> 2]);
    }
  }
}

}  // namespace devcheck::sim
