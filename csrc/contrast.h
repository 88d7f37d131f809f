// What the two losses share: unit rows, and a tiled log-sum-exp of their cosines with its gradient.
// A thread owns a strip of queries, one per lane, and streams the keys past it, so that no more than
// a tile of logits exists at a time. Logits are in base 2: `scale` is log2(e) / temperature.
#pragma once

#include "tensor.h"

namespace tabaug {

struct UnitRows {
  UnitRows(const Tensor& source, int threads);
  float* operator[](Index row) const { return data + row * pitch; }
  // Writes the gradient of a source row, given that of its unit row.
  void backward(Index row, const float* unit_gradient, const Tensor& out) const;

  const Index rows, width, pitch;
  Buffer<float> data, inverse_norms;
};

// Leaves out the pairs of rows that share at least `min_shared` of their labels.
struct Negatives {
  const int32_t* labels;  // [n_subsets][pitch]
  Index n_subsets, pitch;
  int32_t min_shared;
};

// Stands for log(0), so that a row with no negatives leads to no inf - inf.
constexpr float kNoLogit = -1e30f;

class Strip {
 public:
  Strip(const UnitRows& queries, const UnitRows& keys, float scale, const Negatives* negatives);
  // Moves to the queries [start, start + count), with count <= kTile.
  void move_to(Index start, Index count);

  // Writes each query's log-sum-exp. With `mean_key`, also its softmax-weighted mean of the keys.
  void log_sum_exp(float* lse, bool mean_key);
  // Sums the keys j < `end` with weights 2^(logit - shift[j]), plus 2^(logit - shift[query]) if `symmetric`.
  void weighted_keys(const float* shift, bool symmetric, Index end);
  // What either of those summed for a query.
  float* result(Index query) const { return result_ + (query - start_) * keys_.pitch; }

 private:
  void cosines(Index first_key, Index n_keys);
  void add_keys(Index first_key, Index n_keys);
  void finish_sums();

  const UnitRows &queries_, &keys_;
  const float scale_;
  const Negatives* const negatives_;
  Index start_ = 0, count_ = 0;
  Buffer<float> transposed_, tile_, sums_, result_;
};

INLINE float dot(const float* a, const float* b, Index size) {
  Floats total{};
  for (Index i = 0; i < size; i += kLanes) total += load(a + i) * load(b + i);
  return sum(total);
}

// to = keep * to + weight * from
INLINE void blend(float* to, float keep, const float* from, float weight, Index size) {
  for (Index i = 0; i < size; i += kLanes) store(to + i, keep * load(to + i) + weight * load(from + i));
}

}  // namespace tabaug
