#include "engines/cpu/indexing.hpp"

#include "cpu/indexing.h"
#include "engines/cpu/isa.hpp"
#include "problems/indexing.hpp"
#include "runtime/thread_pool.hpp"

namespace hipdnn::cpu {
namespace {

// Some microseconds of work, which pays for waking a thread.
constexpr i64 kTaskTiles = 4;

class IndexingStep : public Step {
 public:
  explicit IndexingStep(const Work& work) : problem_(work, /*needs_long_runs=*/true) {}

  void run(const Invocation& invocation) const override {
    const indexing::Args args = problem_.bind(invocation);
    const i64 columns = args.axes[0].size;
    const i64 width = lesser(columns, kIndexingTileElements),
              height = kIndexingTileElements / width;
    const i64 across = ceil_div(columns, width), tiles = ceil_div(args.rows, height) * across;
    parallel_for(ceil_div(tiles, kTaskTiles), workers_, [&](int64_t task, int) {
      for (i64 tile = task * kTaskTiles; tile < lesser<i64>(tiles, (task + 1) * kTaskTiles);
           ++tile) {
        const i64 row = tile / across * height, column = tile % across * width;
        kernels_.run(
            problem_.routine, problem_.held, args,
            {row, column, lesser(height, args.rows - row), lesser(width, columns - column)});
      }
    });
  }

 private:
  const indexing::Problem problem_;
  const IndexingKernels& kernels_ = *best_kernels().indexing;
  const int workers_ = thread_count();
};

}  // namespace

std::unique_ptr<Step> plan_indexing(const Work& work) {
  return std::make_unique<IndexingStep>(work);
}

}  // namespace hipdnn::cpu
