// Self-attention for short sequences. A thread owns whole rows of the batch. It reads a row's Q, K
// and V once, keeps the weights in cache, and in the backward pass works them out again.
#include <cmath>

#include "kernels.h"
#include "parallel.h"
#include "random.h"
#include "softmax.h"

namespace tabaug {
namespace {

enum Part { kQ, kK, kV };

// The sizes of a contiguous qkv [T, B, 3, H, D], and of the scratch for one row of it.
struct Sizes {
  explicit Sizes(const Tensor& qkv)
      : tokens(qkv.shape[0]), rows(qkv.shape[1]), heads(qkv.shape[3]), depth(qkv.shape[4]),
        width(heads * depth), pitch(padded(width) + kLanes), transposed_pitch(padded(tokens)),
        cost(heads * tokens * ceil_div(tokens, kLanes) * (16 + depth)), scale(1 / std::sqrt(depth)) {}

  Matrix part(const Tensor& qkv, Index row, Part part) const {
    return qkv.matrix((3 * row + part) * width, tokens, width, 3 * rows * width, 1);
  }
  Matrix mixed(const Tensor& out, Index row) const {
    return out.matrix(row * width, tokens, width, rows * width, 1);
  }
  // A row's tokens lie far apart, where the hardware does not look ahead. So each head of one row
  // asks for its share of the next row of `t`, which has `parts` of the width in a token.
  INLINE void prefetch_after(Index row, Index head, const Tensor& t, Index parts) const {
    const Index bytes = parts * width * t.item_size;
    for (Index token = head; token < tokens && row + 1 < rows; token += heads) {
      const char* start = t.data + (token * rows + row + 1) * bytes;
      for (Index at = 0; at < bytes; at += 64) __builtin_prefetch(start + at, 0, 2);
    }
  }
  Buffer<float> plain() const { return Buffer<float>(tokens * pitch); }
  Buffer<float> transposed() const { return Buffer<float>(width * transposed_pitch); }
  Buffer<float> strip() const { return Buffer<float>(tokens * kTile); }

  Index tokens, rows, heads, depth, width, pitch, transposed_pitch, cost;
  float scale;
};

// Calls body(head, its first column, first query, number of queries) for each strip of each head.
template <class Body>
INLINE void for_strips(const Sizes& s, Body body) {
  for (Index head = 0; head < s.heads; ++head) {
    for (Index start = 0; start < s.tokens; start += kTile) {
      body(head, head * s.depth, start, std::min(kTile, s.tokens - start));
    }
  }
}

}  // namespace

void attention(Tensor out, Tensor qkv, double rate, Tensor seed, int threads) {
  parallel_for(qkv.shape[1], Sizes(qkv).cost, threads, [&](Index begin, Index end) {
    const Sizes s(qkv);
    const Dropout dropout(rate, *seed.as<uint64_t>());
    const auto q_t = s.transposed(), k = s.plain(), v = s.plain(), out_t = s.transposed(), weights = s.strip();
    for (Index row = begin; row < end; ++row) {
      read_transposed(s.part(qkv, row, kQ), q_t, s.transposed_pitch);
      read(s.part(qkv, row, kK), k, s.pitch);
      read(s.part(qkv, row, kV), v, s.pitch);
      for_strips(s, [&](Index head, Index d, Index start, Index count) {
        if (!start) s.prefetch_after(row, head, qkv, 3), s.prefetch_after(row, head, out, 1);
        const Index at = d * s.transposed_pitch + start;
        const SoftmaxStrip strip(weights, s.tokens, count, s.depth, {k + d, s.pitch, 1}, q_t + at,
                                 s.transposed_pitch, s.scale);
        const uint32_t key = dropout.group_key(row * s.heads + head);
        for (Index i = 0; i < count; i += kLanes) {
          const Floats normalizer = strip.normalizers[i / kLanes];
          for (Index j = 0; j < s.tokens; ++j) {
            float* w = weights + j * kTile + i;
            store(w, dropout.apply(load(w) * normalizer, key, (start + i) * s.tokens + j, s.tokens));
          }
        }
        matmul(s.depth, count, s.tokens, {v + d, 1, s.pitch}, weights, kTile, out_t + at, s.transposed_pitch);
      });
      write_transposed(s.mixed(out, row), out_t, s.transposed_pitch);
    }
  });
}

void attention_backward(Tensor d_qkv, Tensor qkv, Tensor grad, double rate, Tensor seed, int threads) {
  parallel_for(qkv.shape[1], 2 * Sizes(qkv).cost, threads, [&](Index begin, Index end) {
    const Sizes s(qkv);
    const Dropout dropout(rate, *seed.as<uint64_t>());
    const auto q = s.plain(), k = s.plain(), v = s.plain(), g = s.plain(), d_k = s.plain(), d_v = s.plain();
    const auto q_t = s.transposed(), g_t = s.transposed(), d_q_t = s.transposed();
    const auto weights = s.strip(), kept = s.strip(), d_logits = s.strip();
    // The products below run on past a head's last column. What they put there is overwritten by
    // the next head, or lands in the padding.
    std::fill_n(+q, s.tokens * s.pitch, 0.f), std::fill_n(+g, s.tokens * s.pitch, 0.f);
    for (Index row = begin; row < end; ++row) {
      read(s.part(qkv, row, kQ), q, s.pitch);
      read(s.part(qkv, row, kK), k, s.pitch);
      read(s.part(qkv, row, kV), v, s.pitch);
      read(s.mixed(grad, row), g, s.pitch);
      read_transposed(scratch_matrix(q, s.tokens, s.width, s.pitch), q_t, s.transposed_pitch);
      read_transposed(scratch_matrix(g, s.tokens, s.width, s.pitch), g_t, s.transposed_pitch);
      for_strips(s, [&](Index head, Index d, Index start, Index count) {
        if (!start) s.prefetch_after(row, head, qkv, 3), s.prefetch_after(row, head, grad, 1);
        const Index at = d * s.transposed_pitch + start, first = start * s.pitch + d;
        const SoftmaxStrip strip(weights, s.tokens, count, s.depth, {k + d, s.pitch, 1}, q_t + at,
                                 s.transposed_pitch, s.scale);
        matmul(s.tokens, count, s.depth, {v + d, s.pitch, 1}, g_t + at, s.transposed_pitch, d_logits, kTile);
        const uint32_t key = dropout.group_key(row * s.heads + head);
        for (Index i = 0; i < count; i += kLanes) {
          const Floats normalizer = strip.normalizers[i / kLanes];
          Floats total{};
          for (Index j = 0, cell = i; j < s.tokens; ++j, cell += kTile) {
            const Floats weight =
                dropout.apply(load(weights + cell) * normalizer, key, (start + i) * s.tokens + j, s.tokens);
            store(kept + cell, weight);
            total += weight * load(d_logits + cell);
          }
          total *= normalizer;
          for (Index j = 0, cell = i; j < s.tokens; ++j, cell += kTile) {
            store(d_logits + cell, (load(kept + cell) * load(d_logits + cell) - load(weights + cell) * total) * s.scale);
          }
        }
        if (!start) s.prefetch_after(row, head, d_qkv, 3);
        matmul(s.depth, count, s.tokens, {k + d, 1, s.pitch}, d_logits, kTile, d_q_t + at, s.transposed_pitch);
        matmul(s.tokens, s.depth, count, {d_logits, kTile, 1}, q + first, s.pitch, d_k + d, s.pitch, start > 0);
        matmul(s.tokens, s.depth, count, {kept, kTile, 1}, g + first, s.pitch, d_v + d, s.pitch, start > 0);
      });
      write_transposed(s.part(d_qkv, row, kQ), d_q_t, s.transposed_pitch);
      write(s.part(d_qkv, row, kK), d_k, s.pitch);
      write(s.part(d_qkv, row, kV), d_v, s.pitch);
    }
  });
}

}  // namespace tabaug
