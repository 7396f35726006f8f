#include "engines/gpu/indexing.hpp"

#include <numeric>

#include "engines/gpu/occupancy.hpp"
#include "gpu/indexing_launch.h"
#include "problems/indexing.hpp"
#include "runtime/config_text.hpp"

namespace hipdnn::gpu {
namespace {

constexpr i64 kIndexingThreads = IndexingLaunch::kThreads;
constexpr i64 kFullGpu = 1 << 18;  // threads
constexpr i64 kMostDepth = 4, kLeastRowThreads = 4;

class IndexingStep : public Step {
 public:
  explicit IndexingStep(const Work& work)
      : problem_(work, /*needs_long_runs=*/false), name_(work.node.schema->name) {}

  std::vector<KernelSource> sources() const override {
    const indexing::Args& args = problem_.args;
    const ConfigText config = ConfigText()
                                  .set("routine", int(problem_.routine))
                                  .set("held", problem_.held)
                                  .set("types", {std::begin(args.types), std::end(args.types)})
                                  .set("run_length", run_length_)
                                  .set("is_interleaved", args.is_interleaved)
                                  .set("has_entry_per_pair", args.has_entry_per_pair);
    const std::string entry =
        concat("extern \"C\" HIPDNN_KERNEL(", kIndexingThreads, ", 0) void ", name_,
               "(const HIPDNN_GRID_CONSTANT hipdnn::gpu::IndexingLaunch launch) {\n"
               "  hipdnn::gpu::run_indexing(launch);\n}\n");
    return {{name_, problem_.epilogue.gpu_text() + config.including("gpu/indexing.h") + entry}};
  }

  void load(Gpu& gpu, std::span<const Kernel> kernels) override {
    gpu_ = &gpu;
    kernel_ = kernels[0];
  }

  void run(const Invocation& invocation) const override {
    IndexingLaunch launch{problem_.bind(invocation), 0, 0};
    const i64 row_runs = ceil_div<i64>(launch.args.axes[0].size, run_length_);
    // Finding a row costs as much as a run, so a thread takes several once the GPU is full.
    const i64 depth = clamped<i64>(launch.args.rows * row_runs / kFullGpu, 1, kMostDepth);
    launch.row_threads = greater(ceil_div(row_runs, depth), lesser(row_runs, kLeastRowThreads));
    const i64 blocks =
        lesser(ceil_div(launch.args.rows * launch.row_threads, kIndexingThreads), kMaxBlocks);
    launch.threads = blocks * kIndexingThreads;
    gpu_->launch(kernel_, {unsigned(blocks), kIndexingThreads}, launch, invocation.stream);
  }

 private:
  const indexing::Problem problem_;
  const std::string name_;
  // 16 bytes of the usual types, if that divides the period.
  const int run_length_ = int(
      std::gcd<i64>(bits_of(problem_.args.types[indexing::kX]) < 32 ? 8 : 4, problem_.args.period));
  Gpu* gpu_ = nullptr;
  Kernel kernel_;
};

}  // namespace

std::unique_ptr<Step> plan_indexing(const Work& work) {
  return std::make_unique<IndexingStep>(work);
}

}  // namespace hipdnn::gpu
