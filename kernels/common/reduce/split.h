// A split is a range of the steps of one tile (see Grouping), and one team of threads reduces it. A
// short tile is a single split. A value that belongs to a group, such as its mean, is a pack too:
// each lane holds the value of its own group.
#pragma once

#include "common/reduce/pack.h"

namespace hipdnn::reduce {

// Where one pack of a split lies.
struct Place {
  Offsets line;  // of the start of the innermost reduced axis
  i64 position;  // on that axis
  i64 index;     // within the group
  int count;     // of lanes in use
};

// A rough mean may come from a sample that is this many times smaller than the split. Its squared
// error is then at most this many times the variance, so the moments lose 3 bits at worst.
constexpr int kMostSampleRatio = 8;

// Cascade summation: each level adds its total to the next after eight terms. A sum's error then
// grows with the logarithm of its length.
template <class Totals, class Combine, int kLevels>
class Cascade {
 public:
  template <class Value>
  HIPDNN_INLINE explicit Cascade(const Value& neutral) {
    for (Value& total : neutral_.at) total = neutral;
    for (Totals& level : levels_) level = neutral_;
  }

  HIPDNN_INLINE void add(const Totals& terms) {
    levels_[0] = combined(levels_[0], terms);
    ++count_;
    HIPDNN_UNROLL
    for (int level = 1; level < kLevels; ++level) {
      if (count_ % (1u << 3 * level) != 0) break;
      levels_[level] = combined(levels_[level], levels_[level - 1]);
      levels_[level - 1] = neutral_;
    }
  }

  HIPDNN_INLINE Totals totals() const {
    Totals totals = levels_[0];
    for (int level = 1; level < kLevels; ++level) totals = combined(totals, levels_[level]);
    return totals;
  }

 private:
  static HIPDNN_INLINE Totals combined(const Totals& a, const Totals& b) {
    return each([](const auto& x, const auto& y) { return each(Combine{}, x, y); }, a, b);
  }

  Totals neutral_, levels_[kLevels];
  u32 count_ = 0;
};

template <class DeviceType>
class Split {
 public:
  using Device = DeviceType;
  using Real = typename Device::Real;
  using Value = typename Device::Value;

  HIPDNN_INLINE Split(const Args& args, Device& device, i64 tile, i64 split_index)
      : args(args), device(device), grouping_(args.grouping), split_index_(split_index) {
    const Axis& inner = args.axes[grouping_.reduced_axes];
    const bool has_lines = grouping_.axes > grouping_.reduced_axes + 1;
    const i64 line = has_lines ? quotient(tile, grouping_.line_tiles) : 0;
    const i64 position = (tile - line * grouping_.line_tiles) * (across() ? Device::kWidth : 1);
    origin_.advance(inner, position);
    advance(origin_, line, grouping_.reduced_axes + 1, grouping_.axes);
    group_ = line * inner.size + position;
    groups_ = across() ? int(lesser<i64>(Device::kWidth, inner.size - position)) : 1;
    begin_ = split_index * grouping_.split_steps;
    end_ = lesser(begin_ + grouping_.split_steps, grouping_.steps);
  }

  static HIPDNN_INLINE Value broadcast(Real value) { return Device::broadcast(value); }

  // The steps from which to estimate a mean.
  HIPDNN_INLINE const Split& sample() const { return *this; }
  // The same split, for the rare second attempt of rescale.h.
  HIPDNN_INLINE const Split& for_retry() const { return *this; }

  HIPDNN_INLINE i64 group_size() const { return grouping_.group_size; }
  // The elements that the split has of each group.
  HIPDNN_INLINE i64 size() const { return index_of(end_) - index_of(begin_); }

  // Calls visit(place) for this thread's share of the packs.
  template <class Visit>
  HIPDNN_INLINE void for_each(Visit visit) const {
    const int team = device.team();
    for (i64 step = begin_ + device.member(); step < end_;) {
      const i64 line = line_of(step), line_begin = line * grouping_.line_steps;
      const i64 line_end = lesser(end_, line_begin + grouping_.line_steps);
      Place place = start_of(line);
      for (; step < line_end; step += team) {
        move(place, line, step - line_begin);
        visit(place);
      }
    }
  }

  // Reduces terms(place), a pack of several values, over each group. The whole team calls this.
  template <class Combine, class Terms>
  HIPDNN_INLINE auto reduce_elements(Combine combine, Real identity, Terms terms) const {
    const Value neutral = Device::broadcast(identity);
    Cascade<decltype(terms(Place{})), Combine, Device::kLevels> cascade(neutral);
    for_each([&](const Place& place) {
      const int count = across() ? Device::kWidth : place.count;
      cascade.add(each([&](const Value& term) { return Device::between(0, count, term, neutral); },
                       terms(place)));
    });
    const auto within_pack = [&](const Value& total) {
      return across() ? total : Device::reduce_lanes(combine, total);
    };
    return device.reduce_team(combine, each(within_pack, cascade.totals()));
  }

  // Likewise for terms(split_index), which reads that split's partial results.
  template <class Combine, class Terms>
  HIPDNN_INLINE auto reduce_partials(Combine combine, Real identity, Terms terms) const {
    Cascade<decltype(terms(0)), Combine, Device::kLevels> cascade(Device::broadcast(identity));
    for (i64 split_index = device.member(); split_index < grouping_.splits;
         split_index += device.team()) {
      cascade.add(terms(split_index));
    }
    return device.reduce_team(combine, cascade.totals());
  }

  // Tells the compiler that lanes of one group are equal, so that they share a register.
  HIPDNN_INLINE Value per_group(const Value& value) const {
    return across() ? value : broadcast(Device::first_lane(value));
  }
  // Whether a value is not 0 for some group. Teams that share a shuffle or a barrier all call this,
  // and get one answer.
  HIPDNN_INLINE bool any(const Value& value) const {
    return device.any_team(across() ? Device::any(Device::between(0, groups_, value, Value{}))
                                    : Device::first_lane(value) != 0);
  }

  template <Role kRole>
  HIPDNN_INLINE Value load(const Place& place) const {
    const i64 stride = args.axes[0].strides[kRole];
    const i64 offset = place.line.of[kRole] + place.position * stride;
    return read<kRole>(device,
                       {offset, across() ? group_stride(kRole) : stride, 0, place.count, 1});
  }

  // For tensors with one element for each group.
  template <Role kRole>
  HIPDNN_INLINE Value load() const {
    return across() ? read<kRole>(device, group_lanes(kRole))
                    : device.template read_one<kRole>(origin_.of[kRole]);
  }
  template <Role kRole>
  HIPDNN_INLINE void store(const Value& value) const {
    if (has<kRole>(device) && leads()) device.template write<kRole>(group_lanes(kRole), value);
  }

  HIPDNN_INLINE Value total(Total which) const { return read_plane(which); }
  HIPDNN_INLINE void set_total(Total which, const Value& value) const { write_plane(which, value); }
  HIPDNN_INLINE Value partial(int which, i64 split_index) const {
    return read_plane(partial_plane(which, split_index));
  }
  HIPDNN_INLINE void set_partial(int which, const Value& value) const {
    write_plane(partial_plane(which, split_index_), value);
  }

  // Hands result(place) to the epilogue, for each pack. The result's columns are the kept axes if
  // packs lie across groups, and otherwise the reduced axes.
  template <class Result>
  HIPDNN_INLINE void emit(Result result) const {
    for_each([&](const Place& place) { emit_at(place.index, place.count, result(place)); });
  }

  // For a main result with one element for each group.
  HIPDNN_INLINE void emit_groups(const Value& value) const {
    if (leads()) emit_at(0, groups_, value);
  }

  const Args& args;
  Device& device;

 protected:
  HIPDNN_INLINE i64 line_of(i64 step) const {
    return grouping_.reduced_axes > 1 ? quotient(step, grouping_.line_steps) : 0;
  }
  HIPDNN_INLINE Place start_of(i64 line) const {
    Place place{origin_, 0, 0, groups_};
    advance(place.line, line, 1, grouping_.reduced_axes);
    return place;
  }
  HIPDNN_INLINE void emit_at(i64 index, int count, const Value& value) const {
    device.emit(across() ? index : group_, across() ? group_ : index, count, value);
  }

  const Grouping& grouping_;
  Offsets origin_{};
  i64 group_, split_index_, begin_, end_;
  int groups_;

 private:
  static HIPDNN_INLINE i64 quotient(i64 a, i64 b) { return i64(u64(a) / u64(b)); }

  HIPDNN_INLINE bool across() const { return device.is_across(); }
  HIPDNN_INLINE bool leads() const { return device.member() == 0; }

  // Moves the offsets to position `index` among the axes first..end - 1.
  HIPDNN_INLINE void advance(Offsets& offsets, i64 index, int first, int end) const {
    HIPDNN_NO_UNROLL
    for (int axis = first; axis < end; ++axis) {
      const i64 outer = axis + 1 < end ? quotient(index, args.axes[axis].size) : 0;
      offsets.advance(args.axes[axis], index - outer * args.axes[axis].size);
      index = outer;
    }
  }

  HIPDNN_INLINE void move(Place& place, i64 line, i64 step_in_line) const {
    place.position = across() ? step_in_line : step_in_line * Device::kWidth;
    place.index = line * args.axes[0].size + place.position;
    if (!across()) {
      place.count = int(lesser<i64>(Device::kWidth, args.axes[0].size - place.position));
    }
  }
  HIPDNN_INLINE i64 index_of(i64 step) const {
    if (across()) return step;
    if (step == grouping_.steps) return grouping_.group_size;
    const i64 line = line_of(step);
    return line * args.axes[0].size + (step - line * grouping_.line_steps) * Device::kWidth;
  }

  HIPDNN_INLINE i64 group_stride(Role role) const {
    return args.axes[grouping_.reduced_axes].strides[role];
  }
  HIPDNN_INLINE Lanes group_lanes(Role role) const {
    return {origin_.of[role], group_stride(role), 0, groups_, 1};
  }

  HIPDNN_INLINE Real* plane_data(i64 plane) const {
    return static_cast<Real*>(args.workspace) + plane * grouping_.groups + group_;
  }
  HIPDNN_INLINE Value read_plane(i64 plane) const {
    return across() ? device.read_real(plane_data(plane), groups_)
                    : Device::broadcast(*plane_data(plane));
  }
  HIPDNN_INLINE void write_plane(i64 plane, const Value& value) const {
    if (leads()) device.write_real(plane_data(plane), groups_, value);
  }
};

// Multiplying by this is much quicker than dividing each lane by the count.
template <class Split, class Count>
HIPDNN_INLINE typename Split::Value reciprocal(const Split&, Count count) {
  using Real = typename Split::Real;
  return Split::broadcast(Real(1) / Real(count));
}

// These spare the routines the keyword `template`.
template <Role kRole, class Split, class... Where>
HIPDNN_INLINE typename Split::Value load(const Split& split, const Where&... place) {
  return split.template load<kRole>(place...);
}

template <Role kRole, class Split>
HIPDNN_INLINE void store(const Split& split, const typename Split::Value& value) {
  split.template store<kRole>(value);
}

}  // namespace hipdnn::reduce
