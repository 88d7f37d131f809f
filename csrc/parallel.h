#pragma once

#include <exception>

#include "simd.h"

namespace tabaug {

// Calls body(begin, end) on each thread's share of [0, size). `cost` is roughly the cycles that one
// item takes: a job too small to repay waking a thread runs on fewer. No result depends on the split.
template <class Body>
void parallel_for(Index size, Index cost, int threads, Body body) {
  constexpr double kLeastCycles = 10000;
  const Index shares = std::min({double(threads), double(size), double(size) * cost / kLeastCycles});
  if (shares <= 1) return body(Index{0}, size);
  std::exception_ptr failure;
  // The team keeps torch's size, because OpenMP rebuilds its pool whenever that size changes.
#pragma omp parallel for num_threads(threads) schedule(static, 1)
  for (Index share = 0; share < shares; ++share) {
    try {
      body(size * share / shares, size * (share + 1) / shares);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tabaug
