// The copy of the source that a tile of a thin convolution reads: see thin.h. It is converted or
// paired, and padded. Each vector of channels has a plane of its own, in which pixels that are a
// stride apart lie side by side. So neighbouring positions read neighbouring vectors.
#pragma once

#include "cpu/convolution/im2col.h"
#include "cpu/gemm/bfloat16_pairs.h"
#include "cpu/prefetches.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// Some lines of positions, for some groups.
struct ThinTile {
  i64 batch;
  Span lines, groups;

  // Tiles are numbered by batch entry, and then by line. Pairs of images take two entries.
  static ThinTile at(const ThinJob& job, i64 index, i64 block) {
    const ThinTiling& tiling = job.tiling;
    const i64 count = ceil_div(tiling.height.positions, tiling.lines);
    return {index / count * job.images_together(),
            block_of(index % count, tiling.lines, tiling.height.positions),
            block_of(block, tiling.block_groups, job.args.groups)};
  }
};

// Reads the pixels of one tensor that a tile needs. Each of its groups has `channels`.
class ThinReader {
 public:
  ThinReader(const ThinJob& job, const ConvolutionTensor& tensor, int channels,
             const ThinTile& tile)
      : job_(job),
        tensor_(tensor),
        offset_(tile.batch * tensor.strides[0] + tile.groups.first * channels),
        channels_(tile.groups.count * channels),
        images_(int(lesser<i64>(job.images_together(), job.args.batch - tile.batch))) {}

  int vectors() const { return ceil_div(job_.packed(channels_), kLanes<float>); }
  int least_exponent() const { return least_.value(); }

  // The pixels of line h from w on, `step` apart. Vector v of pixel p goes to to[p] + v * plane.
  __attribute__((noinline)) void read(Matrix<float> to, i64 plane, int h, int w, int step,
                                      int count) {
    const i64 *const strides = tensor_.strides, offset = offset_ + h * strides[3] + w * strides[4];
    const auto copy = [&]<class Element>(const Element*, int width, auto&& read) {
      const Matrix<const Element> from{static_cast<const Element*>(tensor_.data) + offset,
                                       step * strides[4]};
      for (int c = 0; c < channels_; c += width, to.data += plane) {
        const int lanes = lesser(width, channels_ - c);
        for (int p = 0; p < count; ++p) store(to[p], read(from[p] + c, lanes));
      }
    };
    if constexpr (kMayPair<float>) {
      constexpr const u16* kCodes = nullptr;
      if (job_.images_together() == 2) {
        ReadPairedLines pairs{least_, strides[0]};
        copy(kCodes, kLanes<float>, [&, both = images_ == 2](const u16* from, int lanes) {
          return pairs(from, lanes, both);
        });
        least_ = pairs.least;
        return;
      }
      if (job_.in_pairs) {
        ReadPairedNeighbours pairs{least_};
        copy(kCodes, kLanes<u16>, pairs);
        least_ = pairs.least;
        return;
      }
    }
    with_reader<float>(tensor_.type, [&]<class Element>(const Element* type, auto widen) {
      copy(type, kLanes<float>, [=](const Element* from, int lanes) {
        return kLanes<float> == kThinChannels ? widen(from) : read_first<float>(from, lanes, widen);
      });
    });
  }

  // Lists lines first..end - 1, each of `width` pixels.
  void list_lines(PrefetchList& list, i64 first, i64 end, int width) const {
    const i64* const strides = tensor_.strides;
    for (int image = 0; image < images_; ++image) {
      for (i64 h = first; h < end; ++h) {
        list.add(Region::of(tensor_.data, bits_of(tensor_.type) / 8,
                            offset_ + image * strides[0] + h * strides[3], strides[4], width,
                            channels_));
      }
    }
  }

 private:
  const ThinJob& job_;
  const ConvolutionTensor& tensor_;
  const i64 offset_;
  const int channels_, images_;
  LeastExponent least_;
};

class ThinWindow {
 public:
  // A run of positions may read so many pixels past the end of a plane.
  static constexpr int kSparePixels = 8;

  ThinWindow(Arena& arena, const ThinJob& job)
      : job_(job),
        direction_(job.args, job.pass),
        height_(job.tiling.height),
        width_(job.tiling.width),
        lines_(job.tiling.lines + height_.reach / height_.stride),
        pitch_(width_.positions + width_.reach / width_.stride),
        plane_((i64(height_.stride) * width_.stride * lines_ * pitch_ | 1) * kLanes<float>) {
    const int vectors =
        ceil_div(job.packed(job.tiling.block_groups * direction_.inputs), kLanes<float>);
    data_ = arena.array<float>(vectors * plane_ + kSparePixels * kLanes<float>);
  }

  // Position (h, w) of the tile has pixel number h * pitch() + w.
  int pitch() const { return pitch_; }
  const float* pixel(int number) const { return data_ + i64(number) * kLanes<float>; }

  // From a position's pixel to what meets a tap, and to one of the tile's channels.
  i64 tap_offset(const Geometry& geometry, int down, int across) const {
    const int h = geometry.along[1].source(0, down) - height_.origin;
    const int w = geometry.along[2].source(0, across) - width_.origin;
    return line_offset(h, w % width_.stride) + w / width_.stride * kLanes<float>;
  }
  i64 channel_offset(int channel) const {
    const int element = job_.packed(channel);
    return element / kLanes<float> * plane_ + element % kLanes<float>;
  }

  // Gives the least exponent, if it reads in pairs.
  int fill(const ThinTile& tile) const {
    ThinReader reader(job_, direction_.source, direction_.inputs, tile);
    const Span lines = source_lines(tile);
    const int vectors = reader.vectors();
    for (int phase = 0; phase < width_.stride; ++phase) {
      const AxisGeometry along{
          .origin = width_.origin + phase, .stride = width_.stride, .extent = width_.extent};
      const Span inside = positions_inside(along, 0, 0, pitch_);
      for (int line = 0; line < lines.count; ++line) {
        const i64 h = lines.first + line;
        const int begin = int(inside.first),
                  count = h >= 0 && h < height_.extent ? inside.count : 0;
        const Matrix<float> to{data_ + line_offset(line, phase), kLanes<float>};
        pad(to, begin, vectors);
        pad(to.from(begin + count), pitch_ - begin - count, vectors);
        if (count > 0)
          reader.read(to.from(begin), plane_, int(h), along.source(begin, 0), along.stride, count);
      }
    }
    return reader.least_exponent();
  }

  // Lists what fill() will read.
  void list_source(PrefetchList& list, const ThinTile& tile) const {
    const Span lines = source_lines(tile);
    ThinReader(job_, direction_.source, direction_.inputs, tile)
        .list_lines(list, greater<i64>(lines.first, 0),
                    lesser<i64>(lines.first + lines.count, height_.extent), width_.extent);
  }

 private:
  Span source_lines(const ThinTile& tile) const {
    return {height_.origin + tile.lines.first * height_.stride,
            (tile.lines.count - 1) * height_.stride + height_.reach + 1};
  }

  void pad(Matrix<float> pixels, int count, int vectors) const {
    for (int p = 0; p < count; ++p) zero_block(Matrix<float>{pixels[p], plane_}, vectors, 1);
  }

  i64 line_offset(int line, int phase) const {
    const i64 part = line % height_.stride * width_.stride + phase;
    return (part * lines_ + line / height_.stride) * pitch_ * kLanes<float>;
  }

  const ThinJob& job_;
  const Direction direction_;
  const ThinAxis &height_, &width_;
  const int lines_, pitch_;  // of each part of a plane: those pixels that are whole strides apart
  const i64 plane_;
  float* data_;
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
