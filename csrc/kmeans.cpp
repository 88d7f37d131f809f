// Lloyd's k-means in each column subset. A thread owns a subset, or a chunk of the rows of a long
// one. The subset is gathered once; an iteration reads it once, and then only the rows that moved.
//
// Distances are sums of squared differences and cluster sums are doubles, so neither a common
// offset nor an outlier costs any precision.
#include <array>
#include <cmath>
#include <vector>

#include "kernels.h"
#include "parallel.h"

namespace tabaug {
namespace {

constexpr Index kChunk = 4096;  // fixed, so that the sums do not depend on the thread count
constexpr Index kGroup = 5;     // centroids whose distances stay in registers together

struct Nearest {
  Floats distance[kTileVectors];
  Ints label[kTileVectors];
};

// Tries `Group` centroids, numbered from `first`, on a tile of points [width][kTile].
template <int Group>
void try_centroids(const float* tile, const float* centroids, Index width, int32_t first, Nearest& best) {
  Floats distance[Group][kTileVectors] = {};
  for (Index w = 0; w < width; ++w) {
    UNROLL for (int g = 0; g < Group; ++g) {
      const float coordinate = centroids[g * width + w];
      UNROLL for (int v = 0; v < kTileVectors; ++v) {
        const Floats gap = load(tile + w * kTile + v * kLanes) - coordinate;
        distance[g][v] += gap * gap;
      }
    }
  }
  UNROLL for (int v = 0; v < kTileVectors; ++v) {
    UNROLL for (int g = 0; g < Group; ++g) {
      const Ints closer = distance[g][v] < best.distance[v];
      best.distance[v] = closer ? distance[g][v] : best.distance[v];
      best.label[v] = closer ? Ints{} + (first + g) : best.label[v];
    }
  }
}

constexpr std::array kTryCentroids = {try_centroids<1>, try_centroids<2>, try_centroids<3>,
                                      try_centroids<4>, try_centroids<kGroup>};

INLINE void add_scaled(double* totals, const float* values, Index size, double sign) {
  for (Index start = 0; start < size; start += kLanes) {
    UNROLL for (Index i = 0; i < kLanes; ++i) totals[start + i] += sign * values[start + i];
  }
}

// One thread's, or one team's, working memory, used for one subset after another.
class Lloyd {
 public:
  Lloyd(const Tensor& x, Index max_width, Index clusters, int threads)
      : x_(x), rows_(x.shape[0]), chunks_(ceil_div(rows_, kChunk)), clusters_(clusters),
        threads_(threads), points_(rows_ * max_width),
        tiles_(ceil_div(rows_, kTile) * kTile * max_width), centroids_(clusters * max_width),
        labels_(rows_ + kTile), sums_(chunks_ * clusters * padded(max_width)),
        counts_(chunks_ * clusters), moved_(chunks_) {}

  void run(const std::vector<Index>& columns, const int64_t* init, Index iters) {
    width_ = columns.size();
    for_chunks([&](Index chunk, Index begin, Index end) { gather(columns.data(), chunk, begin, end); });
    for (Index c = 0; c < clusters_; ++c) {
      const Index row = std::clamp<Index>(init[c], 0, rows_ - 1);
      std::copy_n(points_ + row * width_, width_, centroids_ + c * width_);
    }
    for (Index step = 0;; ++step) {
      for_chunks([&](Index chunk, Index begin, Index end) { moved_[chunk] = assign(chunk, begin, end); });
      if (step == iters || std::none_of(+moved_, moved_ + chunks_, [](bool m) { return m; })) break;
      update();
    }
  }

  // Writes the labels [B], and the means of the clusters' whole rows [C][F].
  void report(int64_t* labels, float* centers) const {
    std::copy_n(+labels_, rows_, labels);
    const Index features = x_.shape[1], batch = std::max<Index>(256, 16 * clusters_);
    parallel_for(ceil_div(features, kLanes), rows_ * 2, threads_, [&](Index begin, Index end) {
      const Index first = begin * kLanes, pitch = (end - begin) * kLanes;
      const Index width = std::min(pitch, features - first);
      Buffer<float> partial(clusters_ * pitch);
      std::vector<double> totals(clusters_ * pitch);
      for (Index start = 0; start < rows_; start += batch) {
        std::fill_n(+partial, clusters_ * pitch, 0.f);
        for (Index row = start; row < std::min(start + batch, rows_); ++row) {
          const float* values = x_.as<float>() + row * features + first;
          float* to = partial + labels_[row] * pitch;
          for_vectors(width, [&](Index c, Index n) { store(to + c, load(to + c) + load_first(values + c, n)); });
        }
        add_scaled(totals.data(), partial, clusters_ * pitch, 1);
      }
      for (Index c = 0; c < clusters_; ++c) {
        const double share = 1.0 / std::max<Index>(1, size_of(c));
        for (Index i = 0; i < width; ++i) centers[c * features + first + i] = totals[c * pitch + i] * share;
      }
    });
  }

 private:
  template <class Body>
  void for_chunks(Body body) {
    parallel_for(chunks_, kChunk * (1 + width_), threads_, [&](Index begin, Index end) {
      for (Index c = begin; c < end; ++c) body(c, c * kChunk, std::min((c + 1) * kChunk, rows_));
    });
  }

  double* sums(Index chunk, Index cluster) const {
    return sums_ + (chunk * clusters_ + cluster) * padded(width_);
  }

  Index size_of(Index cluster) const {
    Index size = 0;
    for (Index chunk = 0; chunk < chunks_; ++chunk) size += counts_[chunk * clusters_ + cluster];
    return size;
  }

  void gather(const Index* columns, Index chunk, Index begin, Index end) {
    const Index width = width_, features = x_.shape[1];
    for (Index start = begin; start < end; start += kTile) {
      const Index count = std::min(kTile, end - start);
      for (Index row = start; row < start + count; ++row) {
        const float* from = x_.as<float>() + row * features;
        float* to = points_ + row * width;
        for (Index w = 0; w < width; ++w) to[w] = from[columns[w]];
      }
      float* tile = tiles_ + start * width;
      if (count < kTile) std::fill_n(tile, width * kTile, 0.f);
      read_transposed(scratch_matrix(points_ + start * width, count, width, width), tile, kTile);
    }
    std::fill(labels_ + begin, labels_ + end, -1);
    std::fill(sums(chunk, 0), sums(chunk + 1, 0), 0.0);
    std::fill_n(counts_ + chunk * clusters_, clusters_, 0);
  }

  // Labels a chunk's rows, and moves those that changed between its sums. Did any move?
  bool assign(Index chunk, Index begin, Index end) {
    const Index width = width_;
    Index* counts = counts_ + chunk * clusters_;
    bool moved = false;
    for (Index start = begin; start < end; start += kTile) {
      Nearest best;
      for (int v = 0; v < kTileVectors; ++v) best.distance[v] = splat(INFINITY), best.label[v] = Ints{};
      for (Index c = 0; c < clusters_; c += kGroup) {
        kTryCentroids[std::min(kGroup, clusters_ - c) - 1](tiles_ + start * width,
                                                           centroids_ + c * width, width, c, best);
      }
      uint64_t changed = 0;
      for (int v = 0; v < kTileVectors; ++v) {
        const Ints before = load<Ints>(labels_ + start + v * kLanes);
        changed |= uint64_t(bits_below(before, best.label[v]) | bits_below(best.label[v], before))
                   << v * kLanes;
      }
      if (end - start < kTile) changed &= (uint64_t{1} << (end - start)) - 1;
      moved |= changed != 0;
      for (; changed; changed &= changed - 1) {
        const Index i = __builtin_ctzll(changed), row = start + i;
        const int32_t from = labels_[row], to = best.label[i / kLanes][i % kLanes];
        if (from >= 0) add_scaled(sums(chunk, from), points_ + row * width, width, -1), --counts[from];
        add_scaled(sums(chunk, to), points_ + row * width, width, 1), ++counts[to];
        labels_[row] = to;
      }
    }
    return moved;
  }

  void update() {
    total_.resize(width_);
    for (Index c = 0; c < clusters_; ++c) {
      const Index size = size_of(c);
      if (!size) continue;
      std::copy_n(sums(0, c), width_, total_.begin());
      for (Index chunk = 1; chunk < chunks_; ++chunk) {
        for (Index w = 0; w < width_; ++w) total_[w] += sums(chunk, c)[w];
      }
      for (Index w = 0; w < width_; ++w) centroids_[c * width_ + w] = total_[w] * (1.0 / size);
    }
  }

  const Tensor& x_;
  const Index rows_, chunks_, clusters_;
  const int threads_;
  Index width_ = 0;
  Buffer<float> points_, tiles_, centroids_;  // [B][W], [B / kTile][W][kTile], [C][W]
  Buffer<int32_t> labels_;
  Buffer<double> sums_;  // [chunks][C][padded W]; what the padding holds is never used
  Buffer<Index> counts_;
  Buffer<bool> moved_;
  std::vector<double> total_;
};

}  // namespace

void subset_kmeans(Tensor labels, Tensor centers, Tensor x, Tensor subsets, Tensor init, Index iters,
                   int threads) {
  const Index rows = x.shape[0], features = x.shape[1], clusters = init.shape[1];
  const Index n_subsets = subsets.shape[0], max_width = subsets.shape[1];
  const bool split_rows = rows / kChunk >= 2 * threads || rows / kChunk > n_subsets;
  const Index cost = rows * (20 + 4 * max_width + features / 8);
  parallel_for(n_subsets, cost, split_rows ? 1 : threads, [&](Index begin, Index end) {
    Lloyd lloyd(x, max_width, clusters, split_rows ? threads : 1);
    std::vector<Index> columns;
    for (Index s = begin; s < end; ++s) {
      const int64_t* subset = subsets.as<int64_t>() + s * max_width;
      columns.clear();
      std::copy_if(subset, subset + max_width, std::back_inserter(columns),
                   [&](int64_t column) { return 0 <= column && column < features; });
      lloyd.run(columns, init.as<int64_t>() + s * clusters, iters);
      lloyd.report(labels.as<int64_t>() + s * rows, centers.as<float>() + s * clusters * features);
    }
  });
}

}  // namespace tabaug
