#include "contrast.h"

#include <cmath>

#include "matmul.h"
#include "parallel.h"

namespace tabaug {
namespace {

constexpr Index kKeys = 48;  // a tile's logits, its keys and the queries fit the L1 cache together

// Rows a multiple of 2 KiB apart would compete for the same cache sets.
Index pitch_for(Index width) { return padded(width) + (padded(width) % 512 ? 0 : kLanes); }

}  // namespace

UnitRows::UnitRows(const Tensor& source, int threads)
    : rows(source.shape[0]), width(source.shape[1]), pitch(pitch_for(width)), data(rows * pitch),
      inverse_norms(rows) {
  parallel_for(rows, 30 + width / 2, threads, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      float* row = (*this)[i];
      store(row + pitch - kLanes, Floats{});
      read(source.rows(i, 1), row, pitch);
      const float squares = dot(row, row, pitch);
      inverse_norms[i] = squares <= 1e-24f ? 0 : 1 / std::sqrt(squares);
      blend(row, inverse_norms[i], row, 0, pitch);
    }
  });
}

void UnitRows::backward(Index row, const float* unit_gradient, const Tensor& out) const {
  const float *unit = (*this)[row], along = dot(unit, unit_gradient, pitch), scale = inverse_norms[row];
  float* to = out.as<float>() + row * width;
  for_vectors(width, [&](Index i, Index n) {
    store_first(to + i, (load(unit_gradient + i) - along * load(unit + i)) * scale, n);
  });
}

Strip::Strip(const UnitRows& queries, const UnitRows& keys, float scale, const Negatives* negatives)
    : queries_(queries), keys_(keys), scale_(scale), negatives_(negatives),
      transposed_(keys.width * kTile), tile_(kKeys * kTile), sums_(keys.width * kTile),
      result_(kTile * keys.pitch) {}

void Strip::move_to(Index start, Index count) {
  start_ = start, count_ = count;
  read_transposed(scratch_matrix(queries_[start], count, queries_.width, queries_.pitch), transposed_, kTile);
}

// Fills the tile [n_keys][kTile], with -inf for the pairs that are left out.
void Strip::cosines(Index first_key, Index n_keys) {
  matmul(n_keys, count_, keys_.width, {keys_[first_key], keys_.pitch, 1}, transposed_, kTile, tile_, kTile);
  if (!negatives_) return;
  const auto [labels, n_subsets, pitch, min_shared] = *negatives_;
  const Index start = start_;
  float* const tile = tile_;
  for (Index j = 0; j < n_keys; ++j) {
    Ints shared[kTileVectors] = {};
    for (const int32_t* subset = labels; subset < labels + n_subsets * pitch; subset += pitch) {
      UNROLL for (int v = 0; v < kTileVectors; ++v) {
        const Ints own = load<Ints>(subset + start + v * kLanes);
        shared[v] = own == subset[first_key + j] ? shared[v] + 1 : shared[v];
      }
    }
    UNROLL for (int v = 0; v < kTileVectors; ++v) {
      float* cosines = tile + j * kTile + v * kLanes;
      store(cosines, shared[v] < min_shared ? load(cosines) : splat(-INFINITY));
    }
  }
}

void Strip::add_keys(Index first_key, Index n_keys) {
  matmul(keys_.width, count_, n_keys, {keys_[first_key], 1, keys_.pitch}, tile_, kTile, sums_, kTile,
         first_key > 0);
}

void Strip::finish_sums() {
  for (Index i = 1; i <= count_; ++i) store(result_ + i * keys_.pitch - kLanes, Floats{});
  read_transposed(scratch_matrix(sums_, keys_.width, count_, kTile), result_, keys_.pitch);
}

void Strip::log_sum_exp(float* lse, bool mean_key) {
  const float scale = scale_;
  const auto scale_sums = [&](Index i, Floats factor) {
    for (float* s = sums_ + i; s < sums_ + keys_.width * kTile; s += kTile) store(s, load(s) * factor);
  };
  Floats peaks[kTileVectors], totals[kTileVectors] = {};
  std::fill_n(peaks, kTileVectors, splat(kNoLogit));
  for (Index key = 0; key < keys_.rows; key += kKeys) {
    const Index n_keys = std::min(kKeys, keys_.rows - key);
    cosines(key, n_keys);
    for (Index i = 0, v = 0; i < count_; i += kLanes, ++v) {
      float* column = tile_ + i;
      Floats peak = load(column), total{};
      for (Index j = 1; j < n_keys; ++j) peak = maximum(peak, load(column + j * kTile));
      peak = maximum(peak * scale, peaks[v]);
      for (Index j = 0; j < n_keys; ++j) {
        const Floats weight = exp2(load(column + j * kTile) * scale - peak);
        store(column + j * kTile, weight);
        total += weight;
      }
      const Floats rescale = exp2(peaks[v] - peak);
      if (mean_key && key && bits_below((Ints)rescale, (Ints)splat(1))) scale_sums(i, rescale);
      peaks[v] = peak, totals[v] = totals[v] * rescale + total;
    }
    if (mean_key) add_keys(key, n_keys);
  }
  for (Index i = 0; i < count_; ++i) {
    const float total = totals[i / kLanes][i % kLanes];
    lse[start_ + i] = total == 0 ? kNoLogit : peaks[i / kLanes][i % kLanes] + std::log2(total);
  }
  if (!mean_key) return;
  for (Index i = 0; i < count_; i += kLanes) scale_sums(i, 1 / totals[i / kLanes]);
  finish_sums();
}

void Strip::weighted_keys(const float* shift, bool symmetric, Index end) {
  const float scale = scale_;
  for (Index key = 0; key < end; key += kKeys) {
    const Index n_keys = std::min(kKeys, end - key);
    cosines(key, n_keys);
    for (Index i = 0; i < count_; i += kLanes) {
      float* column = tile_ + i;
      const Floats own_shift = symmetric ? load_first(shift + start_ + i, std::min(kLanes, count_ - i)) : Floats{};
      for (Index j = 0; j < n_keys; ++j) {
        const Floats cosine = load(column + j * kTile), weight = exp2(cosine * scale - shift[key + j]);
        store(column + j * kTile, symmetric ? weight + exp2(cosine * scale - own_shift) : weight);
      }
    }
    add_keys(key, n_keys);
  }
  finish_sums();
}

}  // namespace tabaug
