// dropout(value * relu(gate)) on a contiguous [N, 2 * W]. A thread owns whole rows, in one pass.
#include "kernels.h"
#include "parallel.h"
#include "random.h"

namespace tabaug {
namespace {

// Calls body(type, value, gate, drop, offset in x, offset in the output, n) for each vector.
template <class Body>
void for_gates(const Tensor& x, double rate, const Tensor& seed, int threads, Body body) {
  with_type(x.dtype, [&](auto* type) {
    parallel_for(x.shape[0], x.shape[1] / 2, threads, [&](Index begin, Index end) {
      const Index width = x.shape[1] / 2;
      const Dropout dropout(rate, *seed.as<uint64_t>());
      const auto* values = reinterpret_cast<decltype(type)>(x.data);
      const Body local_body = body;
      for (Index row = begin; row < end; ++row) {
        const uint32_t key = dropout.group_key(row);
        for_vectors(width, [&](Index c, Index n) __attribute__((always_inline)) {
          const Index at = 2 * row * width + c;
          const auto drop = [&](Floats v) { return dropout.apply(v, key, c, 1); };
          local_body(type, load_first(values + at, n), load_first(values + at + width, n), drop, at,
                     row * width + c, n);
        });
      }
    });
  });
}

}  // namespace

void reglu(Tensor out, Tensor x, double rate, Tensor seed, int threads) {
  for_gates(x, rate, seed, threads, [=](auto* type, Floats value, Floats gate, auto drop, Index, Index at, Index n) {
    store_first(reinterpret_cast<decltype(type)>(out.data) + at, drop(value * maximum(Floats{}, gate)), n);
  });
}

void reglu_backward(Tensor d_x, Tensor x, Tensor grad, double rate, Tensor seed, int threads) {
  const Index width = grad.shape[1];
  for_gates(x, rate, seed, threads, [=](auto* type, Floats value, Floats gate, auto drop, Index to, Index from, Index n) {
    auto* out = reinterpret_cast<decltype(type)>(d_x.data) + to;
    const Floats kept = drop(load_first(reinterpret_cast<decltype(type)>(grad.data) + from, n));
    store_first(out, kept * maximum(Floats{}, gate), n);
    store_first(out + width, gate > 0 ? kept * value : Floats{}, n);
  });
}

}  // namespace tabaug
