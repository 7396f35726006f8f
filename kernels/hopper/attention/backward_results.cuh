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
    if (kOwnsKeys && !kOwnsLines && !uses(kPacked) && uniform(tile.split) >= 0) {
      write_rows<DataType::FLOAT>(sums, factors, [&](int key) {
        return params.key_splits.row(args, tile.owned().batch, tile.head, key, tile.split) +
               (kIsDb ? kWidthA : 0);
      });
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
