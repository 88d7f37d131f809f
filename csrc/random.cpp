#include "random.h"

#include "kernels.h"
#include "parallel.h"

namespace tabaug {

void random_words(Tensor out, Tensor seed, int stream, int threads) {
  const Index columns = out.shape[1], vectors = ceil_div(columns, kLanes);
  parallel_for(out.shape[0] * vectors, 50, threads, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const Index row = i / vectors, start = i % vectors * kLanes;
      const Ints words = random_ints(*seed.as<uint64_t>(), row, start, stream);
      std::memcpy(out.as<int32_t>() + row * columns + start, &words,
                  4 * std::min(kLanes, columns - start));
    }
  });
}

}  // namespace tabaug
