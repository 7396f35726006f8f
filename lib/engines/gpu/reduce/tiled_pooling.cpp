#include "engines/gpu/reduce/tiled_pooling.hpp"

#include <algorithm>
#include <bit>

#include "engines/gpu/reduce/batches.hpp"
#include "runtime/config_text.hpp"

namespace hipdnn::gpu {
namespace {

using namespace reduce;

// A kernel has code for each tap of each result, and a copy of the epilogue for each pack.
constexpr int kMostSide = 7, kMostTaps = 27, kMostPacks = 16;
constexpr int kMostLoadedRegisters = 100;
// A thread numbers the tiles, and indexes each axis, in 32 bits.
constexpr i64 kMostTiles = 1 << 30, kMostSize = 1 << 30;

// In Args, the result's axes are the last.
int first_axis(const PlannedPass& pass) { return kMaxAxes - int(pass.dims.size()); }

bool has_index(const PlannedPass& pass) { return pass.views[kIndex].type != DataType::UNSET; }

// A pack that starts between words is stored element by element, so a narrow one wastes less. On an
// H100, a gradient of 55 x 55 planes with stride 2 took 92 us in twos, and 120 us in fours.
int widest_pack(const PlannedPass& pass) {
  const Windowing& windowing = pass.args.windowing;
  const i64 size = pass.args.axes[windowing.pack_axis].size;
  if (size % pass.width == 0) return pass.width;
  return size % 4 == 0 || windowing.windows[windowing.pack_axis].stride == 1 ? 4 : 2;
}

// The most neighbours that leave each word aligned, and all inside or all outside its tensor.
int word_for(const PlannedPass& pass, Role source, int pack_axis, const PoolTileAxis& along) {
  // The lowest bit of this is the largest power of two that divides them all.
  u64 multiples = along.step() | along.results | pass.windows[pack_axis].source_size;
  if (along.is_forward && has_index(pass)) multiples |= pass.dims[pack_axis];
  for (int axis = 0; axis < std::ssize(pass.dims); ++axis) {
    const Axis& own = pass.args.axes[first_axis(pass) + axis];
    if (axis != pack_axis) multiples |= own.strides[source] | own.strides[kIndex];
  }
  return 1 << std::countr_zero(multiples);
}

}  // namespace

std::optional<TiledPooling> TiledPooling::plan(const PlannedPass& pass) {
  // Padding loads as the code 0, which in FP8_E8M0 is not zero.
  const auto is_zeroless = [](const View& view) { return view.type == DataType::FP8_E8M0; };
  if (!pooling_layout(pass) || std::ranges::any_of(pass.views, is_zeroless)) return std::nullopt;
  for (size_t axis = 0; axis < pass.dims.size(); ++axis) {
    const Window& window = pass.windows[axis];
    if (std::max({window.extent(), window.stride, window.padding}) > kMostSide ||
        std::max<i64>(window.source_size, pass.dims[axis]) > kMostSize) {
      return std::nullopt;
    }
  }
  for (int width = widest_pack(pass); width > 1; width /= 2) {
    TiledPooling tiles(pass, width);
    if (!tiles.is_small()) continue;
    tiles.lay_out(pass);
    return tiles;
  }
  return std::nullopt;
}

TiledPooling::TiledPooling(const PlannedPass& pass, int width)
    : source_role_(pass.routine == Routine::pool ? kX : kDy),
      pack_axis_(pass.args.windowing.pack_axis - first_axis(pass)) {
  const bool is_forward = pass.routine == Routine::pool;
  for (const Window& window : pass.windows) {
    const int stride = int(window.stride);
    axes_.push_back({is_forward, int(window.size), stride, int(window.padding),
                     int(window.dilation), is_forward ? 1 : stride, 1});
  }
  PoolTileAxis& along = axes_[pack_axis_];
  along.results *= std::max(width / along.results, 1);
  along.word = word_for(pass, source_role_, pack_axis_, along);

  const auto registers = [&](Role role) {
    return ceil_div(along.word * bits_of(pass.views[role].type), 32);
  };
  loaded_registers_ =
      registers(source_role_) + (!is_forward && has_index(pass) ? registers(kIndex) : 0);
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    taps_ *= axes_[axis].size;
    results_ *= axes_[axis].results;
    loaded_registers_ *= axes_[axis].words();
    count_ *= ceil_div<i64>(pass.dims[axis], axes_[axis].results);
  }
}

bool TiledPooling::is_small() const {
  return taps_ <= kMostTaps && results_ <= kMostPacks * axes_[pack_axis_].results &&
         loaded_registers_ <= kMostLoadedRegisters && count_ <= kMostTiles;
}

void TiledPooling::lay_out(const PlannedPass& pass) {
  const EpilogueArgs& epilogue = pass.epilogue->layout();
  i64 row = 1;  // of the epilogue, one step along the axis
  for (int axis = int(axes_.size()) - 1; axis >= 0; --axis) {
    const Axis& own = pass.args.axes[first_axis(pass) + axis];
    const Window& window = pass.windows[axis];
    launch_.source.strides[axis] = own.strides[source_role_];
    launch_.index.strides[axis] = own.strides[kIndex];
    launch_.axes[axis] = {int(own.size), int(window.source_size), int(window.plane_stride),
                          Divisor::of(u32(ceil_div<i64>(own.size, axes_[axis].results)))};

    i64 strides[kMaxEpilogueTensors] = {};
    if (axis == pack_axis_) {
      epilogue.advance(strides, epilogue.tensor_count, 1, 0, 1);
    } else if (own.size > 1) {
      epilogue.advance(strides, epilogue.tensor_count, row, 1, epilogue.axes);
      row *= own.size;
    }
    for (int t = 0; t < epilogue.tensor_count; ++t) launch_.result_strides[t][axis] = strides[t];
  }
  launch_.tiles = u32(count_);
}

KernelSource TiledPooling::source(const PlannedPass& pass, const std::string& name) const {
  // Four bits for each axis.
  const auto digits = [&](int PoolTileAxis::* member) {
    unsigned digits = 0;
    for (size_t axis = 0; axis < axes_.size(); ++axis) digits |= axes_[axis].*member << 4 * axis;
    return digits;
  };
  const PoolTileAxis& along = axes_[pack_axis_];
  const ConfigText config = ConfigText()
                                .set("is_forward", along.is_forward)
                                .set("pooling", int(pass.args.pooling))
                                .set("source_type", pass.views[source_role_].type)
                                .set("index_type", pass.views[kIndex].type)
                                .set("rank", int(axes_.size()))
                                .set("pack_axis", pack_axis_)
                                .set("unpooled", unpooled_axes(pass) >> first_axis(pass))
                                .set("taps", int(taps_))
                                .set("sizes", digits(&PoolTileAxis::size))
                                .set("strides", digits(&PoolTileAxis::stride))
                                .set("paddings", digits(&PoolTileAxis::padding))
                                .set("dilations", digits(&PoolTileAxis::dilation))
                                .set("results", digits(&PoolTileAxis::results))
                                .set("width", along.results)
                                .set("word", along.word)
                                .set("has_whole_packs", pass.dims[pack_axis_] % along.results == 0);
  // With no least number of blocks, the compiler spares registers.
  return {name,
          concat(pass.epilogue->gpu_text(), config.including("gpu/reduce/tiled_pooling.h"),
                 "extern \"C\" HIPDNN_KERNEL(hipdnn::gpu::PoolTileLaunch::kThreads, 0) void ", name,
                 "(const HIPDNN_GRID_CONSTANT hipdnn::gpu::PoolTileLaunch launch) {\n"
                 "  hipdnn::gpu::pool_tiles(launch);\n}\n")};
}

PoolTileLaunch TiledPooling::bind(const Args& args) const {
  const Buffer &source = args.tensors[source_role_], &index = args.tensors[kIndex];
  const int word = axes_[pack_axis_].word;
  PoolTileLaunch launch = launch_;
  launch.source.data = source.data;
  launch.index.data = index.data;
  launch.is_aligned = starts_a_pack(source.data, source.type, word) &&
                      (!index.data || starts_a_pack(index.data, index.type, word));
  launch.epilogue = args.epilogue;
  return launch;
}

}  // namespace hipdnn::gpu
