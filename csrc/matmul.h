// The small fp32 matrix product inside the fused kernels, for operands that are already in cache.
#pragma once

#include "simd.h"

namespace tabaug {

// The operand whose values are broadcast one by one, so that any strides will do.
struct Left {
  const float* data;
  Index row_stride, depth_stride;
};

// out[m][n] = sum over k of left[m][k] * right[k][n], added to `out` if `accumulate`.
// `columns` is rounded up to whole vectors.
void matmul(Index rows, Index columns, Index depth, Left left, const float* right, Index right_pitch,
            float* out, Index out_pitch, bool accumulate = false);

// The same where each 32-bit cell is a pair of bf16 values, next to each other in depth.
void matmul_pairs(Index rows, Index columns, Index depth, Left left, const float* right, Index right_pitch,
                  float* out, Index out_pitch, bool accumulate);

}  // namespace tabaug
