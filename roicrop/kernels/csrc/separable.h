// The kernel for boxes along the volume's axes: blend slices, then rows, then columns.
//
// The first two blends run along contiguous memory. For the third, kLanes output rows are
// transposed, so that a column is a vector too. Every weight is then a scalar: any ratio of sizes
// takes the same path, and a voxel of zero weight never enters a sum.
#pragma once

#include "simd.h"
#include "tasks.h"

namespace roicrop {
namespace {

constexpr int kTapsAtOnce = 4;
constexpr Index kCacheLine = 64;

template <int kCount, bool kAdd, class T>
ROICROP_INLINE void blend_some(const T* const (&from)[kTapsAtOnce], const float* weights,
                               Index width, Index stride, float* to) {
  float weight[kCount];
  for (int tap = 0; tap < kCount; ++tap) weight[tap] = weights[tap];
  const auto vector_at = [&](Index x) {
    Floats sum = weight[0] * load(from[0] + x);
    if (kAdd) sum += load(to + x);
    for (int tap = 1; tap < kCount; ++tap) sum += weight[tap] * load(from[tap] + x);
    return sum;
  };
  if (stride == 1 && width >= kLanes) {
    // The last vector overlaps the one before it, so nothing past the row is read.
    const Floats last = vector_at(width - kLanes);
    for (Index x = 0; x < width - kLanes; x += kLanes) store(to + x, vector_at(x));
    store(to + width - kLanes, last);
    return;
  }
  for (Index x = 0; x < width; ++x) {
    float sum = kAdd ? to[x] : 0;
    for (int tap = 0; tap < kCount; ++tap) sum += weight[tap] * float(from[tap][x * stride]);
    to[x] = sum;
  }
}

// to[0:width] = the sum, over the taps of one output, of weight * row_at(voxel)[0:width].
template <class T, class RowAt>
ROICROP_INLINE void blend(const Table& table, Index output, RowAt row_at, Index width, Index stride,
                          float* to) {
  const Index begin = table.starts[output], end = table.starts[output + 1];
  if (begin == end) __builtin_memset(to, 0, width * sizeof(float));
  for (Index tap = begin; tap < end; tap += kTapsAtOnce) {
    const Index count = end - tap < kTapsAtOnce ? end - tap : kTapsAtOnce;
    const T* from[kTapsAtOnce] = {};
    for (Index i = 0; i < count; ++i) from[i] = row_at(table.index[tap + i]);
    const float* weights = table.weight + tap;
    switch (tap == begin ? count : -count) {
      case 1:
        blend_some<1, false>(from, weights, width, stride, to);
        break;
      case 2:
        blend_some<2, false>(from, weights, width, stride, to);
        break;
      case 3:
        blend_some<3, false>(from, weights, width, stride, to);
        break;
      case 4:
        blend_some<4, false>(from, weights, width, stride, to);
        break;
      case -1:
        blend_some<1, true>(from, weights, width, stride, to);
        break;
      case -2:
        blend_some<2, true>(from, weights, width, stride, to);
        break;
      case -3:
        blend_some<3, true>(from, weights, width, stride, to);
        break;
      default:
        blend_some<4, true>(from, weights, width, stride, to);
    }
  }
}

// Blends one row of the volume across the slices of an output plane.
template <class T>
void blend_slices(const SeparableTask& task, Index plane, Index row, float* to) {
  const Table& slices = task.plane;
  const Index width = task.column.high - task.column.low, stride = task.column.voxel_stride;
  const T* start = static_cast<const T*>(task.source->voxels) + row * task.row.voxel_stride +
                   task.column.low * stride;

  // A box's rows are too short for the processor to see a stream, so fetch the same row of the
  // slices that the next plane adds.
  if (stride == 1 && plane + 1 < slices.outputs &&
      slices.starts[plane] < slices.starts[plane + 1]) {
    const Index lowest = slices.index[slices.starts[plane]];
    const Index highest = slices.index[slices.starts[plane + 1] - 1];
    const Index bytes = width * Index(sizeof(T));
    for (Index tap = slices.starts[plane + 1]; tap < slices.starts[plane + 2]; ++tap) {
      const Index slice = slices.index[tap];
      if (slice >= lowest && slice <= highest) continue;
      const char* next = reinterpret_cast<const char*>(start + slice * slices.voxel_stride);
      for (Index byte = 0; byte < bytes; byte += kCacheLine) __builtin_prefetch(next + byte, 0, 2);
      __builtin_prefetch(next + bytes - 1, 0, 2);
    }
  }
  const auto in_slice = [&](Index slice) { return start + slice * slices.voxel_stride; };
  blend<T>(slices, plane, in_slice, width, stride, to);
}

// Blends the columns of `task.lines`, and writes the first `rows` of them out.
void blend_columns(const SeparableTask& task, Index rows, float* out) {
  const Table table = task.column;
  const Index pitch = task.pitch, row_stride = task.row.out_stride;
  const float* lines = task.lines;
  float* columns = task.columns;

  Floats block[kLanes];
  for (Index x = 0; x < table.high - table.low; x += kLanes) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) block[i] = load(lines + i * pitch + x);
    transpose(block);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) store(columns + (x + i) * kLanes, block[i]);
  }

  const auto column_at = [&](Index x) {
    Floats sum = {};
    for (Index tap = table.starts[x]; tap < table.starts[x + 1]; ++tap) {
      sum += table.weight[tap] * load(columns + (table.index[tap] - table.low) * kLanes);
    }
    return sum;
  };
  Index x = 0;
  for (; table.out_stride == 1 && x + kLanes <= table.outputs; x += kLanes) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) block[i] = column_at(x + i);
    transpose(block);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      if (i < rows) store(out + i * row_stride + x, block[i]);
    }
  }
  for (; x < table.outputs; ++x) {
    float column[kLanes];
    store(column, column_at(x));
    for (Index i = 0; i < rows; ++i) out[i * row_stride + x * table.out_stride] = column[i];
  }
}

// Applies the slope, intercept and fill to one output row, if they change it.
void finish_row(const SeparableTask& task, double inside, float* out) {
  const Values values = task.source->values;
  const Table& table = task.column;
  if (values.slope == 1 && values.intercept == 0 && inside == 1 && table.all_inside) return;
  const auto finish_all = [&](Index stride) {
    for (Index x = 0; x < table.outputs; ++x) {
      out[x * stride] = finish(values, out[x * stride], inside * table.inside[x]);
    }
  };
  // With a constant stride, the compiler uses vectors.
  if (table.out_stride == 1) finish_all(1);
  else finish_all(table.out_stride);
}

using BlendSlices = void (*)(const SeparableTask&, Index, Index, float*);

void separable_planes(const SeparableTask& task, BlendSlices blend_stored_slices) {
  const Index width = task.column.high - task.column.low;
  for (Index plane = 0; plane < task.plane.outputs; ++plane) {
    // Neighbouring output rows share blended rows, which a ring keeps while they are in use.
    for (Index slot = 0; slot < task.ring_rows; ++slot) task.ring_tags[slot] = -1;
    const auto blended_row = [&](Index row) {
      const Index slot = row & (task.ring_rows - 1);
      float* blended = task.ring + slot * task.pitch;
      if (task.ring_tags[slot] != row) blend_stored_slices(task, plane, row, blended);
      task.ring_tags[slot] = row;
      return blended;
    };
    for (Index y = 0; y < task.row.outputs; y += kLanes) {
      const Index rows = task.row.outputs - y < kLanes ? task.row.outputs - y : kLanes;
      float* out = task.out + plane * task.plane.out_stride + y * task.row.out_stride;
      for (Index i = 0; i < rows; ++i) {
        blend<float>(task.row, y + i, blended_row, width, 1, task.lines + i * task.pitch);
      }
      blend_columns(task, rows, out);
      for (Index i = 0; i < rows; ++i) {
        const double inside = task.plane.inside[plane] * task.row.inside[y + i];
        finish_row(task, inside, out + i * task.row.out_stride);
      }
    }
  }
}

}  // namespace
}  // namespace roicrop
