// Masks of a rotated box, a tile at a time. Most tiles hold one label, and so do most eighths of
// the others. In one that holds a few, each label is sampled linearly, and wins where it has over
// half. The rest goes by the rule.
#pragma once

#include "labels.h"
#include "linear_tiles.h"

namespace roicrop {
namespace {

constexpr int kMostTileLabels = 4;  // for more, the rule is quicker

// Lists a block's stored values. Returns their number, or 0 if they are too many or one is NaN.
int find_values(const Source& source, const Block& block, SliceReader read,
                float (&found)[kMostTileLabels]) {
  const int area = block.size[0] * block.size[1];
  float slice[kMostCellsInSlice + kLanes];
  int count = 0;
  for (float& value : found) value = not_a_number();
  const auto is_new = [&](auto values) {
    auto differs = values != found[0];
    for (int n = 1; n < kMostTileLabels; ++n) differs &= values != found[n];
    return differs;
  };
  for (int k = 0; k < block.size[2]; ++k) {
    read(source, block, k, slice);
    store(slice + area, Floats{} + slice[0]);
    Ints news = {};
    for (int i = 0; i < area; i += kLanes) news |= is_new(load(slice + i));
    if (!any_lane(news)) continue;
    for (int i = 0; i < area; ++i) {
      if (!is_new(slice[i])) continue;
      if (count == kMostTileLabels || slice[i] != slice[i]) return 0;
      found[count++] = slice[i];
    }
  }
  return count;
}

// Writes into the patch the share that one stored value has of each voxel of a tile. The share is
// NaN where a sample is too near a face to tell.
void write_shares(GeneralTask task, const Tile& tile, Place place, const Block& block,
                  SliceReader read, float stored) {
  Source source = *task.source;
  const bool is_fill = label_of(source.values, stored) == float(source.values.fill);
  source.values = {1, 0, double(is_fill), source.values.extend_edge};
  task.source = &source;
  fill_cells<true>(source, block, read, &stored, task.cells);
  const VoxelRule unknown = [](const GeneralTask&, Index, Index, Index) { return not_a_number(); };
  TileSampler(task, tile, place, block, add_cells<short>, unknown).write();
}

// Calls visit(part) for each of a tile's eighths.
template <class Visit>
void for_each_eighth(const GeneralTask& task, const Tile& tile, int side, Visit visit) {
  const int half = side / 2;
  for (int z = 0; z < tile.outputs[2]; z += half) {
    for (int y = 0; y < tile.outputs[1]; y += half) {
      for (int x = 0; x < tile.outputs[0]; x += half) {
        visit(tile_at(task, {tile.first[0] + x, tile.first[1] + y, tile.first[2] + z}, half));
      }
    }
  }
}

void label_tile(const GeneralTask& task, const Tile& tile, SliceReader read, VoxelRule rule) {
  const Source& source = *task.source;
  const Place place = place_of(source, tile);
  const float fill = float(source.values.fill);
  if (place == Place::kOutside) return fill_tile(task, tile, fill);
  const Block block(source, tile);
  float found[kMostTileLabels];
  const int count = find_values(source, block, read, found);
  const float first = label_of(source.values, found[0]);
  if (count == 1 && (place != Place::kAcross || first == fill)) return fill_tile(task, tile, first);

  const bool is_whole = tile.outputs[0] > kTileSide / 2 || tile.outputs[1] > kTileSide / 2 ||
                        tile.outputs[2] > kTileSide / 2;
  if (count != 1 && is_whole) {
    const auto label_part = [&](const Tile& part) { label_tile(task, part, read, rule); };
    return for_each_eighth(task, tile, kTileSide, label_part);
  }

  float winners[kTileSide * kPlaneOutputs];
  for (float& winner : winners) winner = not_a_number();
  for (int n = 0; n < count; ++n) {
    // Of two labels with no fill beside them, the second has what the first leaves.
    const bool has_the_rest = n == 1 && count == 2 && place != Place::kAcross;
    if (!has_the_rest) write_shares(task, tile, place, block, read, found[n]);
    const float label = label_of(source.values, found[n]);
    for_each_output(task, tile, [&](Index, Index, Index, float share, int i) {
      winners[i] = (has_the_rest ? 1 - share : share) > kClearMajority ? label : winners[i];
    });
  }
  for_each_output(task, tile, [&](Index x, Index y, Index z, float& out, int i) {
    out = winners[i] == winners[i] ? winners[i] : rule(task, x, y, z);
  });
}

void label_tiles(const GeneralTask& task, SliceReader read, VoxelRule rule) {
  const auto by_copy = [&](const GeneralTask& turned, const Tile& tile) {
    label_tile(turned, tile, read, rule);
  };
  if (with_copied_tiles(task, by_copy)) return;
  for_each_tile(task, kTileSide, [&](const Tile& tile) {
    if (place_of(*task.source, tile) == Place::kOutside) {
      return fill_tile(task, tile, float(task.source->values.fill));
    }
    for_each_output(task, tile,
                    [&](Index x, Index y, Index z, float& out, int) { out = rule(task, x, y, z); });
  });
}

}  // namespace
}  // namespace roicrop
