// Tiles: blocks of a rotated patch, each with the block of the volume that its samples read.
#pragma once

#include "tasks.h"

namespace roicrop {
namespace {

constexpr int kTileSide = 16;
constexpr int kPlaneOutputs = kTileSide * kTileSide;

// The patch voxels from `first` on, and the voxel coordinates between which their samples lie.
struct Tile {
  Index first[3];
  int outputs[3];
  double low[3], high[3];
};

// Half the extent, along the volume's axis `a`, of the samples of so many patch voxels. It has room
// for snapping and rounding.
double half_extent(const Box& box, int a, const int (&outputs)[3]) {
  double half = 2 * kSnap;
  for (int p = 0; p < 3; ++p) {
    const double span = outputs[p] - 1 / double(box.samples[p]);
    half += __builtin_fabs(box.patch_to_voxel[a][p]) * span / 2;
  }
  return half;
}

// The tile that starts at `first`, cut short where the patch ends.
Tile tile_at(const GeneralTask& task, const Index (&first)[3], int side) {
  const Index size[3] = {task.width, task.height, task.depth};
  Tile tile;
  for (int p = 0; p < 3; ++p) {
    tile.first[p] = first[p];
    tile.outputs[p] = size[p] - first[p] < side ? int(size[p] - first[p]) : side;
  }
  for (int a = 0; a < 3; ++a) {
    const double(&row)[4] = task.box->patch_to_voxel[a];
    double middle = row[3];
    for (int p = 0; p < 3; ++p) middle += row[p] * (double(first[p]) + (tile.outputs[p] - 1) / 2.0);
    const double half = half_extent(*task.box, a, tile.outputs);
    tile.low[a] = middle - half;
    tile.high[a] = middle + half;
  }
  return tile;
}

// Calls visit(tile) for the same share of the patch's tiles as the task has of its rows.
template <class Visit>
void for_each_tile(const GeneralTask& task, int side, Visit visit) {
  const auto tiles_in = [side](Index length) { return (length + side - 1) / side; };
  const Index across = tiles_in(task.width), down = tiles_in(task.height);
  const Index tiles = across * down * tiles_in(task.depth), rows = task.height * task.depth;
  for (Index n = tiles * task.begin / rows; n < tiles * task.end / rows; ++n) {
    visit(tile_at(task, {n % across * side, n / across % down * side, n / across / down * side},
                  side));
  }
}

// Where a tile's samples lie.
enum class Place {
  kInterior,  // all between the centres of the volume's outermost voxels
  kBorder,    // some beyond those, but none is fill
  kAcross,    // some may be fill
  kOutside,   // all are fill
};

Place place_of(const Source& source, const Tile& tile) {
  bool interior = true, inside = true, outside = false;
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = source.axes[a];
    const double low = index_at(axis, tile.low[a]), high = index_at(axis, tile.high[a]);
    const double top = double(axis.size - 1);
    interior = interior && low >= 0 && high <= top;
    inside = inside && is_inside(axis, low) && is_inside(axis, high);
    outside = outside || high < -0.5 - kSnap || low > top + 0.5 + kSnap;
  }
  if (interior) return Place::kInterior;
  if (inside || source.values.extend_edge) return Place::kBorder;
  return outside ? Place::kOutside : Place::kAcross;
}

ROICROP_INLINE float* row_of(const GeneralTask& task, const Tile& tile, int y, int z) {
  const Index row = (tile.first[2] + z) * task.height + tile.first[1] + y;
  return task.out + row * task.width + tile.first[0];
}

// Calls visit(x, y, z, out, i) for each voxel of a tile: its place in the patch, its output, and
// its number in the tile.
template <class Visit>
void for_each_output(const GeneralTask& task, const Tile& tile, Visit visit) {
  for (int z = 0, i = 0; z < tile.outputs[2]; ++z) {
    for (int y = 0; y < tile.outputs[1]; ++y) {
      float* out = row_of(task, tile, y, z);
      for (int x = 0; x < tile.outputs[0]; ++x, ++i) {
        visit(tile.first[0] + x, tile.first[1] + y, tile.first[2] + z, out[x], i);
      }
    }
  }
}

void fill_tile(const GeneralTask& task, const Tile& tile, float value) {
  for (int z = 0; z < tile.outputs[2]; ++z) {
    for (int y = 0; y < tile.outputs[1]; ++y) {
      float* out = row_of(task, tile, y, z);
      for (int x = 0; x < tile.outputs[0]; ++x) out[x] = value;
    }
  }
}

// Gives the patch voxel (x, y, z) sample by sample, for where a quicker way cannot.
using VoxelRule = float (*)(const GeneralTask& task, Index x, Index y, Index z);

}  // namespace
}  // namespace roicrop
