// Cubic samples of a rotated box, a tile at a time, from a plain copy of the voxels under the tile.
// A sample reads sixteen rows of four voxels, each as one vector.
#pragma once

#include "linear_tiles.h"

namespace roicrop {
namespace {

using Four = float __attribute__((vector_size(16)));

// A cubic sample reads this much further on each side than a linear one.
constexpr int kCubicMargin = 1;

// cubic_weights() for even slices.
ROICROP_INLINE void even_weights(Floats t, Floats (&weight)[4]) {
  weight[0] = ((-0.5f * t + 1) * t - 0.5f) * t;
  weight[1] = (1.5f * t - 2.5f) * t * t + 1;
  weight[2] = ((-1.5f * t + 2) * t + 0.5f) * t;
  weight[3] = (0.5f * t - 0.5f) * t * t;
}

void add_cubic(const unsigned* cells, const Block& block, const PlaneSamples& samples,
               Floats* __restrict sums) {
  const Index width = block.size[0], area = width * block.size[1];
  for (int v = 0; v < samples.vectors; ++v) {
    Floats weight[3][4];
    for (int a = 0; a < 3; ++a) even_weights(samples.weight[v][a], weight[a]);

    // Lane i of columns[n] is to hold the column n of sample i.
    Floats columns[4];
    for (int lane = 0; lane < kLanes; ++lane) {
      const unsigned* first = cells + samples.cell[v * kLanes + lane] - (1 + width + area);
      Four sum = {};
      ROICROP_UNROLL
      for (int k = 0; k < 4; ++k) {
        Four plane = {};
        ROICROP_UNROLL
        for (int j = 0; j < 4; ++j) {
          Four row;
          __builtin_memcpy(&row, first + k * area + j * width, sizeof row);
          plane += weight[1][j][lane] * row;
        }
        sum += weight[2][k][lane] * plane;
      }
      __builtin_memcpy(reinterpret_cast<Four*>(&columns[lane % 4]) + lane / 4, &sum, sizeof sum);
    }
    transpose_blocks(columns);
    Floats value = {};
    for (int i = 0; i < 4; ++i) value += weight[0][i] * columns[i];
    sums[v] += (Floats)((Ints)value & samples.kept[v]);
  }
}

void cubic_tile(const GeneralTask& task, const Tile& tile, SliceReader read, VoxelRule rule) {
  const Source& source = *task.source;
  const Place place = place_of(source, tile);
  if (place == Place::kOutside) return fill_tile(task, tile, finish(source.values, 0, 0));
  const Block block(source, tile, kCubicMargin);
  const int area = block.size[0] * block.size[1];
  for (int k = 0; k < block.size[2]; ++k) {
    read(source, block, k, reinterpret_cast<float*>(task.cells) + k * area);
  }
  TileSampler(task, tile, place, block, add_cubic, rule).write();
  // A NaN or an infinity may have had no weight, and then must not count.
  for_each_output(task, tile, [&](Index x, Index y, Index z, float& out, int) {
    if (!__builtin_isfinite(out)) out = rule(task, x, y, z);
  });
}

// Returns false, having done nothing, for a box that tiles do not suit.
bool cubic_tiles(const GeneralTask& task, SliceReader read, VoxelRule rule) {
  const auto visit = [&](const GeneralTask& turned, const Tile& tile) {
    cubic_tile(turned, tile, read, rule);
  };
  return with_copied_tiles(task, visit, kCubicMargin);
}

}  // namespace
}  // namespace roicrop
