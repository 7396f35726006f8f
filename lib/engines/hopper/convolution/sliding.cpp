// The forward pass and the data gradient: see kernels/hopper/convolution/convolution.cuh.
#include <numeric>

#include "engines/hopper/convolution/step.hpp"

namespace hipdnn::hopper {
namespace {

using gpu::Divisor;

class SlidingStep final : public ConvolutionStep {
 public:
  SlidingStep(const ConvolutionProblem& problem, const Work& work)
      : ConvolutionStep(problem, work) {
    unbound_.channel_slabs = Divisor::of(windows_.channel_slabs());
    unbound_.filters = args_.groups * problem_.result_channels();
    unbound_.bundle_filters = windows_.bundle_groups() * problem_.result_channels();
    plan_weights();
    describe_operands();

    GemmShape shape{windows_.bundles(), windows_.pixels(), unbound_.bundle_filters,
                    windows_.channel_slabs()};
    plan_phases(shape);
    shape.has_phases = shape.gemms > windows_.bundles() || windows_.shifts() > 1;
    shape.a_rereads = windows_.rereads();
    shape.splits_lines = weights_.splits_lines();
    GemmProblem gemm{.name = "convolution/convolution",
                     .a_along_depth = true,
                     .b_along_depth = weights_.along_depth,
                     .shape = shape,
                     .epilogue = work.fusion->over(problem_.spatial_axes({0}), {1}),
                     .result_rows = args_.batch * unbound_.result_row.lead,
                     .result_columns = unbound_.filters};
    if (gemm.shifts = windows_.shifts(); gemm.shifts > 1) {
      unbound_.shift_tap_step = problem_.geometry(2).tap_step;
      unbound_.phases[2][0].positions -= gemm.shifts - 1;
      if (2 * windows_.channels() == windows_.slab_channels()) gemm.step_bytes = kStepBytes / 2;
    }
    gemm.config.set("has_phases", shape.has_phases);
    gemm.config.set("mixes_groups", windows_.mixes_groups());
    use_gemm(std::move(gemm), work);
  }

 private:
  void plan_weights() {
    other_ = weights_of(args_);
    i64 bundle_stride = args_.filters * other_.batch.stride;
    int width = unbound_.bundle_filters, depth = windows_.bundle_channels();
    const bool is_direct = windows_.bundle_groups() == 1 && windows_.folded_pitch() == 0 &&
                           other_.is_readable() && other_.pixels(false);
    if (problem_.is_data_gradient()) std::swap(other_.batch, other_.channels);
    if (!is_direct) {
      depth = round_up(depth, windows_.slab_channels());
      width = round_up(width, kSlab);
      stage_weights(bundle_stride, width, depth);
      bundle_stride = unbound_.bundle_filters * other_.batch.stride;
    }
    weights_ =
        SlabLayout::of_matrix(type_, {width, other_.batch.stride}, {depth, other_.channels.stride});
    const Images::Axis taps = *other_.pixels(false);
    weights_.axes[2] = {taps.size, taps.stride};
    weights_.axes[3] = {windows_.bundles(), bundle_stride};
    weights_.check("w");
  }

  void describe_operands() {
    const Images& source = windows_.images();
    unbound_.grouped = {.pixel = {.lead = source.batch.stride},
                        .bundle_stride = weights_.axes[3].stride,
                        .filter_stride = other_.batch.stride,
                        .tap_stride = weights_.axes[2].stride,
                        .channel_stride = other_.channels.stride,
                        .group_filters = Divisor::of(problem_.result_channels()),
                        .group_channels = problem_.source_channels()};
    for (int axis = 0; axis < kSpatialAxes; ++axis) {
      unbound_.grouped.pixel.at[axis] = source.space[axis].stride;
      unbound_.grouped.extent[axis] = source.space[axis].size;
    }
  }

  // The copy is padded to whole slabs, which is quicker than TMA's own zero fill.
  void stage_weights(i64 group_stride, int width, int depth) {
    const int folded_pitch = windows_.folded_pitch();
    StagedForm form{.pitch = folded_pitch != 0 ? folded_pitch : depth,
                    .groups = args_.groups,
                    .bundle_groups = windows_.bundle_groups(),
                    .group_stride = group_stride,
                    .blank_images = width - unbound_.bundle_filters};
    if (folded_pitch != 0) {  // a folded row has its taps in the order of the source
      const AxisGeometry row = problem_.geometry(2);
      const int line = windows_.slab_channels();
      form.columns = round_up(ceil_div(depth, folded_pitch), line / std::gcd(folded_pitch, line));
      form.origin = row.first_tap * other_.space[2].stride;
      other_.space[2] = {row.taps, other_.space[2].stride * row.tap_step};
    }
    other_ = staging_.add(1, other_, form);
    if (folded_pitch != 0) other_.space[2].size = 1;
  }

  // Multiplies `shape` by each axis's phases and taps.
  void plan_phases(GemmShape& shape) {
    int row_pitch = 1, tap_pitch = 1;
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      const int phases = problem_.phases(axis);
      int most_taps = 1;
      for (int number = 0; number < phases; ++number) {
        const AxisGeometry along = windows_.geometry(axis, number);
        unbound_.phases[axis][number] = {
            .positions = along.positions,
            .first_row = along.first * row_pitch,
            .taps = along.taps,
            .tap_divisor = Divisor::of(std::max(along.taps, 1)),
            .offset = along.origin - windows_.lower(axis),
            .first_tap = along.first_tap * tap_pitch,
            .tap_step = along.taps > 1 ? along.tap_step * tap_pitch : 0};
        most_taps = std::max(most_taps, along.taps);
      }
      unbound_.phase_counts[axis] = Divisor::of(phases);
      unbound_.result_row.at[axis] = i64(windows_.geometry(axis).step) * row_pitch;
      row_pitch *= problem_.result_positions(axis);
      tap_pitch *= other_.space[axis].size;

      shape.gemms *= phases;
      shape.steps *= most_taps;
      shape.fill *= std::min(1.0, double(other_.space[axis].size) / (phases * most_taps));
    }
    unbound_.result_row.lead = row_pitch;
  }

  void multiply(const void* source, const void* weights, const Invocation& invocation,
                std::byte* workspace) const override {
    ConvolutionLaunch argument = unbound_;
    argument.windows = windows_.map(source, gemm_->slabs_of_a());
    argument.weights = weights_.map(weights, gemm_->slabs_of_b());
    argument.grouped.source = source;
    argument.grouped.weights = weights;
    gemm_->launch(argument, invocation, workspace);
  }

  SlabLayout weights_{};
  ConvolutionLaunch unbound_{};
};

}  // namespace

std::unique_ptr<Step> plan_sliding(const ConvolutionProblem& problem, const Work& work) {
  return std::make_unique<SlidingStep>(problem, work);
}

}  // namespace hipdnn::hopper
