// How a warp of backward.cuh writes its 16 rows of a tile's gradients.
#pragma once

#include "gpu/numbers.h"
#include "hopper/attention/backward_shared.cuh"

namespace hipdnn::hopper {

struct WarpResults {
  const BackwardParams& params;
  Shared& shared;
  const Tile& tile;
  int warp;  // among those of all consumers

  // A factor of 0 gives zeros, whatever the sums hold.
  template <bool kIsDb, int kN>
  HIPDNN_INLINE void write(Accumulator<kN>& sums, float factor) const {
    const int existing = tile.owned().length - first_row() - lane_index() / 4;
    const float factors[2] = {existing > 0 ? factor : 0, existing > 8 ? factor : 0};
    const AttentionArgs& args = params.args;
    constexpr bool kMaySplit = kAddsAtomically || (kOwnsKeys && !kOwnsLines && !uses(kPacked));
    if (kMaySplit && uniform(tile.split) >= 0) {
      const auto address_of = [&](int key) {
        return params.key_splits.row(args, tile.owned(), tile.head, key, tile.split) +
               (kIsDb ? kWidthA : 0);
      };
      if constexpr (kAddsAtomically) {
        add_rows(sums, factors, address_of);
      } else {
        write_rows<DataType::FLOAT>(sums, factors, address_of);
      }
    } else if constexpr (Config::result_stages > 0) {
      store<kIsDb>(sums, factors);
    } else {
      const TensorArg& tensor = kIsDb ? args.dv : kOwnsKeys ? args.dk : args.dq;
      write_rows<Config::output_type>(sums, factors, [&](int row) {
        return static_cast<gpu::Stored<Config::output_type>*>(tensor.data) +
               tile.owned().offset<Config::features>(tensor, tile.head) + row * tensor.stride[2];
      });
    }
  }

 private:
  HIPDNN_INLINE int first_row() const { return tile.first_row + 16 * warp; }

  HIPDNN_INLINE int rows_written() const {
    if (uses(kPacked)) return tile.owned().length;
    return kOwnsKeys ? params.args.seq_len_kv : params.args.seq_len_q;
  }

  template <DataType kOutput, int kN, class AddressOf>
  HIPDNN_INLINE void write_rows(const Accumulator<kN>& sums, const float (&factors)[2],
                                AddressOf address_of) const {
    HIPDNN_UNROLL
    for (int row = 0; row < 2; ++row) {
      const int index = first_row() + lane_index() / 4 + 8 * row;
      write_row<kOutput>(sums, row,
                         {address_of(index), index < rows_written() ? kN : 0, factors[row]});
    }
  }

  // Two neighbouring lanes trade values, so that each adds four columns of one row.
  template <int kN, class AddressOf>
  HIPDNN_INLINE void add_rows(const Accumulator<kN>& sums, const float (&factors)[2],
                              AddressOf address_of) const {
    const bool is_second = lane_index() % 2;
    const float factor = is_second ? factors[1] : factors[0];
    float* row =
        address_of(first_row() + lane_index() / 4 + 8 * is_second) + (lane_index() & 2) * 2;
    HIPDNN_UNROLL
    for (int i = 0; i < kN / 8; ++i) {
      const float4 own = sums.piece(i);
      const float x = __shfl_xor_sync(kAllLanes, is_second ? own.x : own.z, 1),
                  y = __shfl_xor_sync(kAllLanes, is_second ? own.y : own.w, 1);
      const float4 v = is_second ? float4{x, y, own.z, own.w} : float4{own.x, own.y, x, y};
      if (factor != 0)
        gpu::ptx::red_add4(row + 8 * i, v.x * factor, v.y * factor, v.z * factor, v.w * factor);
    }
  }

  // Through shared memory and TMA. With two stages da, which comes second, does not wait for db.
  template <bool kIsDb, int kN>
  HIPDNN_INLINE void store(Accumulator<kN>& sums, const float (&factors)[2]) const {
    constexpr int kStage = kIsDb ? 0 : Config::result_stages - 1;
    auto& staged = reinterpret_cast<SharedTile<16, 2 * kN>&>(
        shared.results[warp * Config::result_stages + kStage]);
    if (kStage == 0) wait_for_stores_to_read();
    stage_rows<kType>(staged, sums, factors);
    fence_async_shared();
    __syncwarp();
    const Rows rows{tile.owned().batch, tile.owned().start, rows_written()};
    if (elected())
      store_rows(staged, params.maps[kMapResult + kIsDb], rows, tile.head, first_row());
  }
};

}  // namespace hipdnn::hopper
