// A copy of the voxels under a tile, from which a linear sample is quick to read.
//
// A sample reads eight scattered voxels. The copy has a cell of two words for each voxel (i, j, k),
// so that one 16-byte load takes the cells i and i + 1:
//
//   types of 8 or 16 bits   word 0 holds (j, k) and (j + 1, k); word 1 holds the same at k + 1
//   wider types             word 0 holds (j, k) as a float, and word 1 holds (j, k + 1)
//
// Past the voxels that are in memory, the copy repeats the outermost.
#pragma once

#include <type_traits>

#include "interior.h"
#include "simd.h"
#include "tiles.h"

namespace roicrop {
namespace {

constexpr int kMostCellsAlong = 120;  // so that a position in a block fits in 32 bits
constexpr int kMostCellsInSlice = 4096;

// Past these, copying the voxels costs more than reading each sample's own: where a row's voxels
// are side by side in memory, and where they are not.
constexpr double kMostCellsPerSample = 12, kMostSpacedCellsPerSample = 3.5;

// The type in which cells hold voxels of the type T.
template <class T>
using Held = std::conditional_t<sizeof(T) >= 4, float,
                                std::conditional_t<std::is_same_v<T, unsigned short>, T, short>>;

// The voxels that a tile's cells hold.
struct Block {
  Index corner[3];
  int size[3];
  Index offsets[3][kMostCellsAlong];  // in memory, along each axis

  // `margin` is what a sample reads on each side beyond its eight neighbours.
  Block(const Source& source, const Tile& tile, int margin = 0) {
    for (int a = 0; a < 3; ++a) {
      const Axis& axis = source.axes[a];
      corner[a] = Index(__builtin_floor(tile.low[a])) - margin;
      size[a] = int(Index(__builtin_floor(tile.high[a])) - corner[a]) + 2 + margin;
      for (int i = 0; i < size[a]; ++i) {
        Index index[1];
        clamp_taps(corner[a] + i, axis.first, axis.last, index);
        offsets[a][i] = index[0] * axis.stride;
      }
    }
  }
};

// Reads the block's slice k as floats, row after row, and may write a vector past its end.
template <class T>
void read_slice(const Source& source, const Block& block, int k, float* to) {
  const int width = block.size[0], height = block.size[1];
  const Index* columns = block.offsets[0];
  const T* slice = static_cast<const T*>(source.voxels) + block.offsets[2][k];
  // The processor sees no stream in rows this short, so it is asked for the next slice's.
  const Index ahead = block.offsets[2][k + 1 < block.size[2] ? k + 1 : k] - block.offsets[2][k];

  // Whole vectors are read from the column `begin` to `end`.
  const Axis& axis = source.axes[0];
  int begin = 0;
  while (begin < width && block.corner[0] + begin < axis.first) ++begin;
  int end = begin;
  while (axis.stride == 1 && end < width && block.corner[0] + end + kLanes - 1 <= axis.last) {
    end += kLanes;
  }
  for (int j = 0; j < height; ++j, to += width) {
    const T* row = slice + block.offsets[1][j];
    for (int i = 0; i < begin; ++i) to[i] = float(row[0]);
    const T* from = row + columns[0];  // the columns up to `begin` are one voxel
    for (int i = begin; i < end; i += kLanes, from += kLanes) {
      __builtin_prefetch(from + ahead);
      store(to + i, load(from));
    }
    for (int i = end; i < width; ++i) to[i] = float(row[columns[i]]);
  }
}

using SliceReader = void (*)(const Source&, const Block&, int, float*);

// If `only` is given, the cells hold 1 where a voxel has that value, and 0 elsewhere.
template <bool kNarrow>
void fill_cells(const Source& source, const Block& block, SliceReader read, const float* only,
                unsigned* cells) {
  const int width = block.size[0], area = width * block.size[1];
  const int used = kNarrow ? area - width : area;
  float slice[kMostCellsInSlice + kLanes];
  Words below[kMostCellsInSlice / kLanes];
  store(slice + area, Floats{});
  for (int k = 0; k < block.size[2]; ++k) {
    read(source, block, k, slice);
    for (int i = 0; only && i < area; i += kLanes) {
      store(slice + i, -__builtin_convertvector(load(slice + i) == *only, Floats));
    }
    for (int i = 0; i < used; i += kLanes) {
      Words words = (Words)load(slice + i);
      if constexpr (kNarrow) {
        const auto whole = [&](int at) {
          return (Words) __builtin_convertvector(load(slice + at), Ints);
        };
        words = (whole(i) & 0xffff) | whole(i + width) << 16;
      }
      if (k) store_in_turns(cells + 2 * ((k - 1) * area + i), below[i / kLanes], words);
      below[i / kLanes] = words;
    }
  }
}

// A vector of samples, from the numbers of their cells and their weights along x, y and z.
template <class H>
ROICROP_INLINE Floats sample_cells(const unsigned* cells, const int* cell, int width,
                                   const Floats (&weight)[3]) {
  Floats words[4], lines[4];
  load_four_words(cells, cell, words);
  if constexpr (sizeof(H) < 4) {
    using Extended = std::conditional_t<std::is_signed_v<H>, Ints, Words>;
    const auto upper = [](Words pair) {
      return __builtin_convertvector((Ints)((Extended)pair >> 16), Floats);
    };
    for (int n = 0; n < 4; ++n) {
      const Floats low = upper((Words)words[n] << 16);
      lines[n] = low + weight[1] * (upper((Words)words[n]) - low);
    }
    const Floats below = lines[0] + weight[0] * (lines[2] - lines[0]);
    const Floats above = lines[1] + weight[0] * (lines[3] - lines[1]);
    return below + weight[2] * (above - below);
  } else {
    Floats next_row[4];
    load_four_words(cells + 2 * width, cell, next_row);
    for (int n = 0; n < 4; ++n) lines[n] = mix<H>(words[n], next_row[n], weight[1]);
    return mix<H>(mix<H>(lines[0], lines[2], weight[0]), mix<H>(lines[1], lines[3], weight[0]),
                  weight[2]);
  }
}

// Returns the side of the box's tiles, or 0 if it is better sampled without a copy. The task's
// rows play no part, so a patch is the same however its work is shared out.
int copied_tile_side(const GeneralTask& task, int margin) {
  for (const auto& row : task.box->patch_to_voxel) {
    if (!(__builtin_fabs(row[3]) < 1e7)) return 0;  // float64 would be coarser than a position
  }
  const bool spaced = task.source->axes[0].stride != 1;
  const int reads = (1 + margin) * (1 + margin) * (1 + margin);  // against a linear sample's
  const double most_per_sample = reads * (spaced ? kMostSpacedCellsPerSample : kMostCellsPerSample);
  for (int side = kTileSide; side >= 4; side /= 2) {
    const Tile tile = tile_at(task, {0, 0, 0}, side);
    double most[3], cells = 1, samples = sample_count(*task.box);
    bool fits = true;
    for (int a = 0; a < 3; ++a) {
      most[a] = tile.high[a] - tile.low[a] + 3 + 2 * margin;
      fits = fits && most[a] < kMostCellsAlong;
      cells *= most[a];
      samples *= tile.outputs[a];
    }
    if (fits && most[0] * most[1] < kMostCellsInSlice && cells < kTileCells) {
      return cells <= samples * most_per_sample ? side : 0;
    }
  }
  return 0;
}

// Calls visit(turned, tile) for the task's tiles, whose blocks all fit in its cells. `turned` is
// the task with the volume's axis that runs along memory taken as x. Returns false, having done
// nothing, for a box that a copy does not suit.
template <class Visit>
bool with_copied_tiles(GeneralTask task, Visit visit, int margin = 0) {
  Source source = *task.source;
  Box box = *task.box;
  if (source.axes[2].positions) return false;
  for (int a = 1; a < 3; ++a) {
    if (source.axes[a].stride != 1 || source.axes[a].size == 1) continue;
    source.axes[a] = task.source->axes[0];
    source.axes[0] = task.source->axes[a];
    for (int p = 0; p < 4; ++p) {
      box.patch_to_voxel[a][p] = task.box->patch_to_voxel[0][p];
      box.patch_to_voxel[0][p] = task.box->patch_to_voxel[a][p];
    }
    break;
  }
  task.source = &source;
  task.box = &box;
  const int side = copied_tile_side(task, margin);
  if (side) for_each_tile(task, side, [&](const Tile& tile) { visit(task, tile); });
  return side != 0;
}

}  // namespace
}  // namespace roicrop
