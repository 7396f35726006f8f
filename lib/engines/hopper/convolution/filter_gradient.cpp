// See kernels/hopper/convolution/filter_gradient.cuh and filter_split_k.cuh.
#include <bit>

#include "engines/gpu/occupancy.hpp"
#include "engines/hopper/convolution/step.hpp"
#include "problems/gemm_operands.hpp"

namespace hipdnn::hopper {
namespace {

using gpu::Divisor;

// The lanes that are left in a warp then read 64 bytes together.
constexpr int kMostTeamLanes = 8;

class FilterGradientStep final : public ConvolutionStep {
 public:
  FilterGradientStep(const ConvolutionProblem& problem, const Work& work)
      : ConvolutionStep(problem, work),
        epilogue_(work.fusion->over({0}, problem.spatial_axes({}, {1}))) {
    other_ = images_of(args_, true);
    if (!other_.is_readable() || !other_.pixels(true)) other_ = staging_.add(1, other_);
    gradients_ = SlabLayout::of_matrix(type_, {other_.channels.size, 1},
                                       {windows_.pixels(), other_.pixels(true)->stride});

    unbound_.filters = other_.channels.size;
    unbound_.bundle_filters = windows_.bundle_groups() * args_.filters;
    unbound_.slabs = {windows_.channel_slabs(), Divisor::of(windows_.channel_slabs())};
    for (int axis = 0; axis < kSpatialAxes; ++axis) {
      unbound_.slabs.sizes[axis] = Divisor::of(windows_.geometry(axis).taps);
      unbound_.slabs.count *= windows_.geometry(axis).taps;
    }

    const int terms =
        limited_size("the number of terms", i64(unbound_.slabs.count) * windows_.slab_channels());
    use_gemm({.name = "convolution/filter_gradient",
              .a_along_depth = false,
              .b_along_depth = false,
              .shape = {.gemms = windows_.bundles(),
                        .rows = unbound_.bundle_filters,
                        .columns = terms,
                        .steps = ceil_div(windows_.pixels(), step_depth(type_)),
                        .batch = GemmShape::Batch::steps,
                        .may_narrow = false,
                        .b_rereads = windows_.rereads()},
              .epilogue = is_plain_ ? epilogue_ : Epilogue(),
              .result_rows = unbound_.filters,
              .result_columns = terms,
              .only_partials = !is_plain_},
             work);
    if (!is_plain_) plan_reduction(work.target);
  }

 private:
  // Whether the GEMM's columns are a filter's weights, in the order in which they are stored.
  bool has_plain_columns() const {
    for (int axis = 0; axis < kSpatialAxes; ++axis) {
      if (problem_.geometry(axis).first_tap != 0) return false;
    }
    return windows_.bundle_groups() == 1 && windows_.folded_pitch() == 0 &&
           args_.channels % windows_.slab_channels() == 0 &&
           ResultAccess(epilogue_, args_.channels).in_runs;
  }

  void plan_reduction(const Target& target) {
    reduction_.split_k = gemm_->split_k(nullptr);
    reduction_.group_filters = Divisor::of(args_.filters);
    reduction_.bundle_groups = Divisor::of(windows_.bundle_groups());
    reduction_.group_channels = args_.channels;
    reduction_.runs = {args_.channels / run_ * args_.taps(), Divisor::of(args_.channels / run_)};
    reduction_.filter_runs = Divisor::of(reduction_.runs.count);
    reduction_.total_runs =
        limited_size("the number of weights", i64(unbound_.filters) * reduction_.runs.count);

    reduction_.column.lead = run_;
    i64 pitch = windows_.channel_slabs() * windows_.slab_channels();
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      // The terms have their taps in the order of the source, which reverses a flipped filter.
      const AxisGeometry along = problem_.geometry(axis);
      const i64 step = axis == 2 && windows_.folded_pitch() ? windows_.folded_pitch() : pitch;
      reduction_.runs.sizes[axis] = Divisor::of(along.taps);
      reduction_.column.origin += along.first_tap * step;
      reduction_.column.at[axis] = along.tap_step * step;
      pitch *= windows_.geometry(axis).taps;
    }

    const int spare_lanes = 1024 * target.multiprocessors / reduction_.total_runs;
    reduction_.team = int(std::bit_floor(
        u32(clamped(spare_lanes, 1, std::min(reduction_.split_k.count, kMostTeamLanes)))));
  }

  std::optional<KernelSource> last_source() const override {
    if (is_plain_) return std::nullopt;
    const ConfigText config = ConfigText().set("run", run_);
    return KernelSource{
        "hipdnn_hopper_filter_split_k",
        epilogue_.gpu_text() + config.including("hopper/convolution/filter_split_k.cuh")};
  }

  void multiply(const void* source, const void* gradients, const Invocation& invocation,
                std::byte* workspace) const override {
    FilterGradientLaunch argument = unbound_;
    argument.windows = windows_.map(source, gemm_->slabs_of_b());
    argument.gradients = gradients_.map(gradients, gemm_->slabs_of_a());
    gemm_->launch(argument, invocation, workspace);
    if (is_plain_) return;

    FilterSplitKLaunch reduction = reduction_;
    reduction.epilogue = epilogue_.bind(invocation);
    reduction.split_k = gemm_->split_k(workspace);
    const u32 blocks = ceil_div(reduction.total_runs, kHelperThreads / reduction.team);
    gpu_->launch(kernels_.back(), gpu::spread_shape(blocks, kHelperThreads, gpu_->target()),
                 reduction, invocation.stream);
  }

  const Epilogue epilogue_;
  const bool is_plain_ = has_plain_columns();
  const int run_ = args_.channels % 4 == 0 ? 4 : 1;
  SlabLayout gradients_{};
  FilterGradientLaunch unbound_{};
  FilterSplitKLaunch reduction_{};
};

}  // namespace

std::unique_ptr<Step> plan_filter_gradient(const ConvolutionProblem& problem, const Work& work) {
  return std::make_unique<FilterGradientStep>(problem, work);
}

}  // namespace hipdnn::hopper
