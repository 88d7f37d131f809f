// The contrastive losses, each with its gradients unless their outputs are empty.
#include <cmath>
#include <numeric>
#include <vector>

#include "contrast.h"
#include "kernels.h"
#include "parallel.h"

namespace tabaug {
namespace {

// Calls body(strip, begin, end) for each strip of the queries [from, to).
template <class Body>
void for_strips(const UnitRows& queries, Index from, Index to, const UnitRows& keys, float scale,
                const Negatives* negatives, int threads, Body body) {
  parallel_for(ceil_div(to - from, kLanes), keys.rows * (8 + keys.width), threads, [&](Index first, Index last) {
    Strip strip(queries, keys, scale, negatives);
    const Index end = std::min(from + last * kLanes, to);
    for (Index start = from + first * kLanes; start < end; start += kTile) {
      const Index count = std::min(kTile, end - start);
      strip.move_to(start, count);
      body(strip, start, start + count);
    }
  });
}

double total(const float* values, Index size) { return std::accumulate(values, values + size, 0.0); }

}  // namespace

void info_nce(Tensor loss, Tensor d_anchors, Tensor d_positives, Tensor anchors, Tensor positives,
              double temperature, Index offset, bool with_grad, int threads) {
  const UnitRows a(anchors, threads), p(positives, threads);
  const float scale = kLog2E / temperature, step = 1 / (temperature * a.rows);
  Buffer<float> lse(a.rows), losses(a.rows);

  for_strips(a, 0, a.rows, p, scale, nullptr, threads, [&](Strip& strip, Index begin, Index end) {
    strip.log_sum_exp(lse, with_grad);
    for (Index i = begin; i < end; ++i) {
      losses[i] = std::max(lse[i] - scale * dot(a[i], p[i + offset], a.pitch), 0.f);
      if (!with_grad) continue;
      blend(strip.result(i), step, p[i + offset], -step, a.pitch);
      a.backward(i, strip.result(i), d_anchors);
    }
  });
  *loss.as<float>() = total(losses, a.rows) * kLn2 / a.rows;
  if (!with_grad) return;

  for_strips(p, 0, p.rows, a, scale, nullptr, threads, [&](Strip& strip, Index begin, Index end) {
    strip.weighted_keys(lse, false, a.rows);
    for (Index j = begin; j < end; ++j) {
      const bool paired = offset <= j && j < offset + a.rows;
      blend(strip.result(j), step, a[paired ? j - offset : 0], paired ? -step : 0, a.pitch);
      p.backward(j, strip.result(j), d_positives);
    }
  });
}

// `center_z` arrives as [S * C, D]. The first `n_scored` rows are scored against all.
void tabcontrast_loss(Tensor loss, Tensor d_z, Tensor d_centers, Tensor z, Tensor center_z, Tensor labels,
                      double temperature, int min_shared, Index n_scored, bool with_grad, int threads) {
  const UnitRows rows(z, threads), centers(center_z, threads);
  const Index n = rows.rows, n_subsets = labels.shape[0], clusters = centers.rows / n_subsets;
  const Index pitch = padded(n) + kTile, width = rows.pitch;
  const float scale = kLog2E / temperature, step = 1 / (temperature * n_scored * n_subsets);

  std::vector<int32_t> center_of(n_subsets * pitch);
  for (Index s = 0; s < n_subsets; ++s) {
    for (Index i = 0; i < n; ++i) {
      const Index label = labels.as<int64_t>()[s * labels.stride[0] + i * labels.stride[1]];
      center_of[s * pitch + i] = s * clusters + std::clamp<Index>(label, 0, clusters - 1);
    }
  }
  const Negatives negatives{center_of.data(), n_subsets, pitch, min_shared};
  // pull[s][i] is the probability that row i's negatives take from its positive in subset s.
  Buffer<float> shift(n), losses(n), pull(n_subsets * n);
  std::fill(shift + n_scored, shift + n, -kNoLogit);  // so that the other rows push nothing

  for_strips(rows, 0, n_scored, rows, scale, &negatives, threads, [&](Strip& strip, Index begin, Index end) {
    strip.log_sum_exp(shift, false);
    for (Index i = begin; i < end; ++i) {
      float row_loss = 0, push = 0;
      for (Index s = 0; s < n_subsets; ++s) {
        const float margin = shift[i] - scale * dot(rows[i], centers[center_of[s * pitch + i]], width);
        const float odds = std::exp2(-std::abs(margin));
        row_loss += std::max(margin, 0.f) + std::log2(1 + odds);
        push += pull[s * n + i] = (margin > 0 ? 1 : odds) / (1 + odds);
      }
      losses[i] = row_loss;
      shift[i] -= std::log2(push);  // so that 2^(logit - shift) is a negative's whole weight
    }
  });
  *loss.as<float>() = total(losses, n_scored) * kLn2 / (n_scored * n_subsets);
  if (!with_grad) return;

  for_strips(rows, 0, n_scored, rows, scale, &negatives, threads, [&](Strip& strip, Index begin, Index end) {
    strip.weighted_keys(shift, true, n);
    for (Index i = begin; i < end; ++i) {
      for (Index s = 0; s < n_subsets; ++s) {
        blend(strip.result(i), s ? 1 : step, centers[center_of[s * pitch + i]], -step * pull[s * n + i], width);
      }
      rows.backward(i, strip.result(i), d_z);
    }
  });
  if (n_scored < n) {
    for_strips(rows, n_scored, n, rows, scale, &negatives, threads, [&](Strip& strip, Index begin, Index end) {
      strip.weighted_keys(shift, false, n_scored);
      for (Index i = begin; i < end; ++i) {
        blend(strip.result(i), step, rows[i], 0, width);
        rows.backward(i, strip.result(i), d_z);
      }
    });
  }
  parallel_for(n_subsets, n_scored * (4 + width / 8), threads, [&](Index begin, Index end) {
    for (Index s = begin; s < end; ++s) {
      std::vector<float> sums(clusters * width);
      for (Index i = 0; i < n_scored; ++i) {
        blend(&sums[(center_of[s * pitch + i] - s * clusters) * width], 1, rows[i], -step * pull[s * n + i], width);
      }
      for (Index c = 0; c < clusters; ++c) centers.backward(s * clusters + c, &sums[c * width], d_centers);
    }
  });
}

}  // namespace tabaug
