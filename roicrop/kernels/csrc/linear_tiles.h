// Linear samples of a rotated box, a tile at a time, from a copy of the voxels under the tile.
#pragma once

#include "cells.h"

namespace roicrop {
namespace {

constexpr int kPlaneVectors = kPlaneOutputs / kLanes;

// A position counts from the block's corner, in 32 bits, of which these are the fraction.
constexpr int kTileBits = 24;
constexpr int kTileOne = 1 << kTileBits;
constexpr int kTileSnap = int(kSnap * kTileOne + 0.5);
constexpr int kTileError = 3;  // the most that rounding moves a position against a face

ROICROP_INLINE int to_position(double voxels) {
  return int(__builtin_floor(voxels * kTileOne + 0.5));
}

// One sample for each output in a plane of a tile. The lanes run through the plane row by row.
struct PlaneSamples {
  int vectors;
  int cell[kPlaneOutputs];
  Floats weight[kPlaneVectors][3];
  Ints kept[kPlaneVectors];  // every bit is set, or none if the sample is fill
};

template <class H>
void add_cells(const unsigned* cells, const Block& block, const PlaneSamples& samples,
               Floats* __restrict sums) {
  const int width = block.size[0];
  for (int v = 0; v < samples.vectors; ++v) {
    const int* cell = samples.cell + v * kLanes;
    const Floats value = sample_cells<H>(cells, cell, width, samples.weight[v]);
    sums[v] += (Floats)((Ints)value & samples.kept[v]);
  }
}

using CellAdder = decltype(&add_cells<float>);

// Samples a tile from the task's cells, which must hold the block.
class TileSampler {
 public:
  TileSampler(const GeneralTask& task, const Tile& tile, Place place, const Block& block,
              CellAdder add, VoxelRule rule)
      : task_(task), tile_(tile), place_(place), block_(block), add_(add), rule_(rule) {
    samples_.vectors = (tile.outputs[0] * tile.outputs[1] + kLanes - 1) / kLanes;
    for (int v = 0; v < samples_.vectors; ++v) samples_.kept[v] = ~Ints{};
    for (int a = 0; a < 3; ++a) {
      const double(&row)[4] = task.box->patch_to_voxel[a];
      int along_x[kTileSide], *steps = steps_[a];
      for (int x = 0; x < tile.outputs[0]; ++x) along_x[x] = to_position(row[0] * x);
      for (int y = 0; y < tile.outputs[1]; ++y) {
        const int along_y = to_position(row[1] * y);
        for (int x = 0; x < tile.outputs[0]; ++x) *steps++ = along_x[x] + along_y;
      }
      while (steps < steps_[a] + samples_.vectors * kLanes) *steps++ = 0;
      first_centre_[a] = centre_of(a, 0);
      last_centre_[a] = centre_of(a, task.source->axes[a].size - 1);
    }
  }

  void write() {
    for (int z = 0; z < tile_.outputs[2]; ++z) write_plane(z);
  }

 private:
  void write_plane(int z) {
    const Box& box = *task_.box;
    Floats sums[kPlaneVectors];
    for (int v = 0; v < samples_.vectors; ++v) sums[v] = totals_[v] = inside_[v] = Floats{};
    for (Index sz = 0; sz < box.samples[2]; ++sz) {
      const double pz = sample_position(tile_.first[2] + z, sz, box.samples[2]);
      for (Index sy = 0; sy < box.samples[1]; ++sy) {
        const double py = sample_position(tile_.first[1], sy, box.samples[1]);
        for (Index sx = 0; sx < box.samples[0]; ++sx) {
          place_samples(sample_position(tile_.first[0], sx, box.samples[0]), py, pz);
          add_(task_.cells, block_, samples_, sums);
        }
      }
      // Summing plane by plane keeps the rounding small where samples are many.
      for (int v = 0; v < samples_.vectors; ++v) {
        totals_[v] += sums[v];
        sums[v] = Floats{};
      }
    }
    write_totals(z);
  }

  // The position of a voxel's centre, or of one just beyond the block if it lies further out.
  int centre_of(int a, Index voxel) const {
    const Index cell = voxel - block_.corner[a], past = block_.size[a] + 1;
    return int(cell < -2 ? -2 : cell > past ? past : cell) * kTileOne + kTileSnap;
  }

  // The sample of the plane's first output lies at (px, py, pz) in the patch.
  void place_samples(double px, double py, double pz) {
    int first[3];  // kTileSnap further on, so that a sample just short of a centre reaches it
    for (int a = 0; a < 3; ++a) {
      const double(&row)[4] = task_.box->patch_to_voxel[a];
      const double index = row[0] * px + (row[1] * py + row[2] * pz + row[3]);
      first[a] = to_position(index - double(block_.corner[a])) + kTileSnap;
    }
    const int vectors = samples_.vectors, width = block_.size[0], area = width * block_.size[1];
    for (int v = 0; v < vectors; ++v) {
      Ints whole[3];
      for (int a = 0; a < 3; ++a) {
        const Ints position = load_ints(steps_[a] + v * kLanes) + first[a];
        const Ints past = (position & (kTileOne - 1)) - kTileSnap;
        whole[a] = position >> kTileBits;
        samples_.weight[v][a] =
            __builtin_convertvector(past & (past > kTileSnap), Floats) * (1.0f / kTileOne);
      }
      const Ints cell = whole[0] + whole[1] * width + whole[2] * area;
      __builtin_memcpy(samples_.cell + v * kLanes, &cell, sizeof cell);
    }
    if (place_ != Place::kInterior) apply_border(first);
  }

  // Beyond the outermost centres a sample takes the edge voxel, and beyond a face it is fill. One
  // that is too near the face to tell makes its output's count of samples inside NaN.
  void apply_border(const int (&first)[3]) {
    constexpr int kFace = kTileOne / 2 + kTileSnap;
    for (int v = 0; v < samples_.vectors; ++v) {
      Ints furthest = {};
      for (int a = 0; a < 3; ++a) {
        const Ints position = load_ints(steps_[a] + v * kLanes) + first[a];
        const Ints before = first_centre_[a] - position, after = position - last_centre_[a];
        const Ints beyond = before > after ? before : after;
        samples_.weight[v][a] = (Floats)((Ints)samples_.weight[v][a] & (beyond < 0));
        furthest = beyond > furthest ? beyond : furthest;
      }
      if (place_ != Place::kAcross) continue;
      const Ints kept = furthest < kFace - kTileError;
      const Ints unsure = ~kept & (furthest <= kFace + kTileError);
      samples_.kept[v] = kept;
      inside_[v] -= (Floats)((Ints) __builtin_convertvector(kept, Floats) | unsure);
    }
  }

  void write_totals(int z) {
    const Values values = task_.source->values;
    const double count = sample_count(*task_.box);
    const int width = tile_.outputs[0], outputs = width * tile_.outputs[1];
    float means[kPlaneOutputs], inside[kPlaneOutputs];
    for (int v = 0; v < samples_.vectors; ++v) store(means + v * kLanes, totals_[v] / float(count));
    if (place_ == Place::kAcross) {
      for (int v = 0; v < samples_.vectors; ++v) store(inside + v * kLanes, inside_[v]);
      for (int i = 0; i < outputs; ++i) means[i] = finish(values, means[i], inside[i] / count);
      for (int i = 0; i < outputs; ++i) {
        if (inside[i] == inside[i]) continue;
        means[i] = rule_(task_, tile_.first[0] + i % width, tile_.first[1] + i / width,
                         tile_.first[2] + z);
      }
    } else if (values.slope != 1 || values.intercept != 0) {
      for (int i = 0; i < outputs; ++i) means[i] = finish(values, means[i], 1);
    }
    for (int y = 0; y < tile_.outputs[1]; ++y) {
      float* out = row_of(task_, tile_, y, z);
      if (width == kTileSide) {  // a copy of a known size needs no call
        __builtin_memcpy(out, means + y * width, kTileSide * sizeof(float));
      } else {
        __builtin_memcpy(out, means + y * width, width * sizeof(float));
      }
    }
  }

  const GeneralTask& task_;
  const Tile& tile_;
  const Place place_;
  const Block& block_;
  const CellAdder add_;
  const VoxelRule rule_;
  int steps_[3][kPlaneOutputs];  // from a plane's first output to each of the others
  int first_centre_[3], last_centre_[3];
  PlaneSamples samples_;
  Floats totals_[kPlaneVectors], inside_[kPlaneVectors];
};

// Returns false, having done nothing, for a box that tiles do not suit.
template <class H>
bool linear_tiles(const GeneralTask& task, SliceReader read, VoxelRule rule) {
  return with_copied_tiles(task, [&](const GeneralTask& turned, const Tile& tile) {
    const Source& source = *turned.source;
    const Place place = place_of(source, tile);
    if (place == Place::kOutside) return fill_tile(turned, tile, finish(source.values, 0, 0));
    const Block block(source, tile);
    fill_cells<sizeof(H) == 2>(source, block, read, nullptr, turned.cells);
    TileSampler(turned, tile, place, block, add_cells<H>, rule).write();
  });
}

}  // namespace
}  // namespace roicrop
