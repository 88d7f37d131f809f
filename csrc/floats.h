// Loads and stores of fp32, bf16 and fp16 values as fp32 vectors.
#pragma once

#include "simd.h"

namespace tabaug {

enum class Bfloat16 : uint16_t {};
enum class Float16 : uint16_t {};

INLINE Floats load_first(const Bfloat16* from, Index n) {
  return (Floats)(load_first(reinterpret_cast<const uint16_t*>(from), n) << 16);
}

// Rounds to nearest, ties to even, and leaves the result in each word's high half.
INLINE Words round_to_bfloat16(Floats v) {
  const Words bits = (Words)v;
  return v == v ? bits + 0x7FFF + (bits >> 16 & 1) : Words{} + 0x7FC00000;
}

INLINE void store_first(Bfloat16* to, Floats v, Index n) {
  store_first(reinterpret_cast<uint16_t*>(to), round_to_bfloat16(v) >> 16, n);
}

INLINE Floats load_first(const Float16* from, Index n) {
  const Words half = load_first(reinterpret_cast<const uint16_t*>(from), n), size = half & 0x7FFF;
  const Words subnormal = (Words)((Floats)(size | 0x3F000000) - 0.5f);
  const Words bias = size >= 0x7C00 ? Words{} + (224 << 23) : Words{} + (112 << 23);
  return (Floats)((size < 0x400 ? subnormal : (size << 13) + bias) | (half & 0x8000) << 16);
}

INLINE void store_first(Float16* to, Floats v, Index n) {
  const Words size = (Words)v & 0x7FFFFFFF;
  const Words subnormal = (Words)((Floats)size + 0.5f) - 0x3F000000;
  const Words normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  const Words special = v == v ? Words{} + 0x7C00 : Words{} + 0x7E00;
  const Words half = size >= (143 << 23) ? special : size < (113 << 23) ? subnormal : normal;
  store_first(reinterpret_cast<uint16_t*>(to), half | ((Words)v >> 16 & 0x8000), n);
}

// Products of bf16 pairs. `neighbour_pairs` joins adjacent values of a and then of b, and
// `lane_pairs` joins each lane of a with that of b. None may be called unless has_bf16().
#ifdef __AVX512BF16__
INLINE bool has_bf16() { return __builtin_cpu_supports("avx512bf16"); }
INLINE Floats neighbour_pairs(Floats a, Floats b) { return (Floats)_mm512_cvtne2ps_pbh(b, a); }
INLINE Floats lane_pairs(Floats a, Floats b) {
  const Ints order = lane_numbers() * 0x10001 + (16 << 16);
  return (Floats)_mm512_permutexvar_epi16((__m512i)order, (__m512i)neighbour_pairs(a, b));
}
INLINE Floats add_pair_products(Floats sums, Floats a, Floats b) {
  return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
}
#else
constexpr bool has_bf16() { return false; }
INLINE Floats neighbour_pairs(Floats, Floats) { __builtin_trap(); }
INLINE Floats lane_pairs(Floats, Floats) { __builtin_trap(); }
INLINE Floats add_pair_products(Floats, Floats, Floats) { __builtin_trap(); }
#endif

template <class T>
INLINE Floats load_strided(const T* from, Index stride, Index n) {
  if (__builtin_expect(stride == 1, 1)) return load_first(from, n);
  T values[kLanes] = {};
  for (Index i = 0; i < n; ++i) values[i] = from[i * stride];
  return load_first(values, kLanes);
}

// Calls body(start, n) for each run of n <= kLanes, with n a constant for the whole vectors.
template <class Body>
INLINE void for_vectors(Index size, Body body) {
  Index start = 0;
  for (; start + kLanes <= size; start += kLanes) body(start, kLanes);
  if (start < size) body(start, size - start);
}

}  // namespace tabaug
