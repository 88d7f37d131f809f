#include "matmul.h"

#include <array>

#include "floats.h"

namespace tabaug {
namespace {

struct Product {
  Index depth;
  Left left;
  const float* right;
  Index right_pitch;
  float* out;
  Index out_pitch;
  bool accumulate;
};

// Rows [begin, end) of a strip of the output, in tiles that stay in registers.
template <bool Pairs, int Rows, int Vectors>
void tiles(const Product& product, Index begin, Index end) {
  const Product p = product;
  for (Index row = begin; row < end; row += Rows) {
    Floats sums[Rows][Vectors] = {};
    const float *left = p.left.data + row * p.left.row_stride, *right = p.right;
    Index k = p.depth;
    do {
      Floats b[Vectors];
      UNROLL for (int v = 0; v < Vectors; ++v) b[v] = load(right + v * kLanes);
      UNROLL for (int r = 0; r < Rows; ++r) {
        const Floats a = splat(left[r * p.left.row_stride]);
        UNROLL for (int v = 0; v < Vectors; ++v) {
          sums[r][v] = Pairs ? add_pair_products(sums[r][v], b[v], a) : sums[r][v] + a * b[v];
        }
      }
      left += p.left.depth_stride, right += p.right_pitch;
    } while (--k);
    UNROLL for (int r = 0; r < Rows; ++r) {
      float* out = p.out + (row + r) * p.out_pitch;
      UNROLL for (int v = 0; v < Vectors; ++v) {
        store(out + v * kLanes, p.accumulate ? sums[r][v] + load(out + v * kLanes) : sums[r][v]);
      }
    }
  }
}

template <bool Pairs, int Vectors, size_t... R>
void strip(const Product& p, Index rows, std::index_sequence<R...>) {
  constexpr Index kRows = sizeof...(R);
  static constexpr std::array kByHeight = {&tiles<Pairs, R + 1, Vectors>...};
  const Index whole = rows / kRows * kRows;
  tiles<Pairs, kRows, Vectors>(p, 0, whole);
  if (whole < rows) kByHeight[rows - whole - 1](p, whole, rows);
}

template <bool Pairs, int Vectors = kTileVectors>
void strip(const Product& p, Index rows, Index vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return strip<Pairs, Vectors - 1>(p, rows, vectors);
  }
  strip<Pairs, Vectors>(p, rows, std::make_index_sequence<Vectors == kTileVectors ? 6 : 8>());
}

template <bool Pairs>
void strips(Product p, Index rows, Index columns) {
  for (; columns > 0; columns -= kTile, p.right += kTile, p.out += kTile) {
    strip<Pairs>(p, rows, ceil_div(columns, kLanes));
  }
}

}  // namespace

void matmul(Index rows, Index columns, Index depth, Left left, const float* right, Index right_pitch,
            float* out, Index out_pitch, bool accumulate) {
  strips<false>({depth, left, right, right_pitch, out, out_pitch, accumulate}, rows, columns);
}

void matmul_pairs(Index rows, Index columns, Index depth, Left left, const float* right, Index right_pitch,
                  float* out, Index out_pitch, bool accumulate) {
  strips<true>({depth, left, right, right_pitch, out, out_pitch, accumulate}, rows, columns);
}

}  // namespace tabaug
