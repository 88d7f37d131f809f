// Counter-based random numbers, bit for bit as in tabaug/backends/reference/random.py.
#pragma once

#include "simd.h"

namespace tabaug {

enum Stream : uint32_t { kModeStream = 0, kScoreStream = 1, kDonorStream = 2, kDropoutStream = 5 };

// The first word of Philox-4x32-10 at the counters (column, row, stream, 0), a column per lane.
INLINE Words philox(uint64_t seed, uint32_t row, Words columns, uint32_t stream) {
  // Even and odd lanes run side by side in 64-bit lanes, whose high halves are never read.
  Longs first_words[2] = {(Longs)columns, (Longs)columns >> 32};
  UNROLL for (Longs& c0 : first_words) {
    Longs c1 = Longs{} + row, c2 = Longs{} + stream, c3{};
    uint64_t k0 = seed, k1 = seed >> 32;
    UNROLL for (int round = 0; round < 10; ++round) {
      const Longs p0 = multiply_low_words(c0, Longs{} + 0xD2511F53);
      const Longs p2 = multiply_low_words(c2, Longs{} + 0xCD9E8D57);
      c0 = (p2 >> 32) ^ c1 ^ k0, c1 = p2, c2 = (p0 >> 32) ^ c3 ^ k1, c3 = p0;
      k0 += 0x9E3779B9, k1 += 0xBB67AE85;
    }
  }
  return (Words)((first_words[0] & 0xFFFFFFFF) | first_words[1] << 32);
}

// kLanes uniform values in [0, 2^31), for the columns from `start` on.
INLINE Ints random_ints(uint64_t seed, Index row, Index start, uint32_t stream) {
  return (Ints)(philox(seed, row, (Words)lane_numbers() + uint32_t(start), stream) >> 1);
}

INLINE Index uniform_below(uint32_t word, uint64_t n) { return word * n >> 32; }

class Dropout {
 public:
  Dropout(double rate, uint64_t seed)
      : key_(philox(seed, 0, Words{}, kDropoutStream)[0]),
        threshold_(uint32_t(rate * (1 << 24)) << 8),
        scale_(1 / (1 - rate)) {}

  uint32_t group_key(Index group) const { return mix(uint32_t(group) ^ key_); }

  // `values` scaled, or zero where dropped. Lane l is element start + l * step of its group.
  INLINE Floats apply(Floats values, uint32_t group_key, uint32_t start, uint32_t step) const {
    if (!threshold_) return values;
    constexpr uint32_t kGolden = 0x9E3779B9;
    const Words counters = (Words)lane_numbers() * (step * kGolden) + (group_key + start * kGolden);
    return mix(counters) >= threshold_ ? values * scale_ : Floats{};
  }

 private:
  template <class Word>
  static INLINE Word mix(Word word) {
    word = (word ^ word >> 16) * 0x7FEB352Du;
    word = (word ^ word >> 15) * 0x846CA68Bu;
    return word ^ word >> 16;
  }

  uint32_t key_, threshold_;
  float scale_;
};

}  // namespace tabaug
