#include "sim/random/philox.h"

#include "sim/core/gpu.h"

namespace devcheck::sim {
namespace {

constexpr int kRounds = 10;
constexpr uint32_t kFirstFactor = 0xD2511F53, kSecondFactor = 0xCD9E8D57;
constexpr uint32_t kFirstKeyStep = 0x9E3779B9, kSecondKeyStep = 0xBB67AE85;

#ifdef __x86_64__
// Four times as fast as what compilers make of the plain loop. A word lies in the low half of a
// lane, and the high half is ignored.
[[gnu::target("avx2")]] void fill_with_avx2(
    PhiloxBatch& batch, RandomState state, Counter first, Counter step, int64_t count) {
  using Lanes [[gnu::vector_size(32)]] = uint64_t;
  using Halves [[gnu::vector_size(32)]] = int;
  constexpr int kWays = 2;  // chains of multiplications that overlap
  const auto first_factor = Halves(Lanes{} + kFirstFactor);
  const auto second_factor = Halves(Lanes{} + kSecondFactor);
  Lanes keys[kRounds][2];
  for (uint32_t round = 0; round < kRounds; ++round) {
    keys[round][0] = Lanes{} + (state.seed + round * kFirstKeyStep);
    keys[round][1] = Lanes{} + ((state.seed >> 32) + round * kSecondKeyStep);
  }
  Lanes thread = Lanes{0, 1, 2, 3} * step.thread + first.thread;
  Lanes draw = Lanes{0, 1, 2, 3} * step.draw + (first.draw + state.offset / 4);
  for (int64_t i = 0; i < count; i += 4 * kWays) {
    Lanes words[kWays][4];
#pragma GCC unroll 2
    for (auto& [a, b, c, d] : words) {
      a = draw, b = draw >> 32, c = thread, d = thread >> 32;
      thread += 4 * step.thread, draw += 4 * step.draw;
    }
#pragma GCC unroll 10
    for (const auto& key : keys) {
#pragma GCC unroll 2
      for (auto& [a, b, c, d] : words) {
        const auto p = Lanes(__builtin_ia32_pmuludq256(Halves(a), first_factor));
        const auto q = Lanes(__builtin_ia32_pmuludq256(Halves(c), second_factor));
        a = (q >> 32) ^ (b ^ key[0]), b = q, c = (p >> 32) ^ (d ^ key[1]), d = p;
      }
    }
#pragma GCC unroll 4
    for (int word = 0; word < 4; ++word) {
      const auto low = Halves(words[0][word]), high = Halves(words[1][word]);
      const Halves packed{low[0], low[2], low[4], low[6], high[0], high[2], high[4], high[6]};
      __builtin_memcpy(&batch.words[word][i], &packed, sizeof(packed));
    }
  }
}
#endif

}  // namespace

std::array<uint32_t, 4> philox(RandomState state, Counter counter) {
  const uint64_t draw = counter.draw + state.offset / 4;
  uint32_t a = draw, b = draw >> 32, c = counter.thread, d = counter.thread >> 32;
  for (uint32_t round = 0; round < kRounds; ++round) {
    const uint64_t p = uint64_t{a} * kFirstFactor, q = uint64_t{c} * kSecondFactor;
    a = (q >> 32) ^ b ^ (state.seed + round * kFirstKeyStep), b = q;
    c = (p >> 32) ^ d ^ ((state.seed >> 32) + round * kSecondKeyStep), d = p;
  }
  return {a, b, c, d};
}

void PhiloxBatch::fill(RandomState state, Counter first, Counter step, int64_t count) {
#ifdef __x86_64__
  if (count > 4 && __builtin_cpu_supports("avx2")) {
    return fill_with_avx2(*this, state, first, step, count);
  }
#endif
  for (int64_t i = 0; i < count; ++i) {
    const auto drawn = philox(state, {first.thread + i * step.thread, first.draw + i * step.draw});
    for (int word = 0; word < 4; ++word) {
      words[word][i] = drawn[word];
    }
  }
}

RandomGrid::RandomGrid(int64_t count, int each) : count(count), each(each) {
  constexpr int64_t kBlock = 256;
  const int64_t resident = gpu().multiprocessors() * (gpu().threads_each() / kBlock);
  threads = kBlock * std::min((count + kBlock - 1) / kBlock, resident);
}

}  // namespace devcheck::sim
