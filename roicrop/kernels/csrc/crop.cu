// The GPU kernels of `crop`, compiled at run time for voxels of the type ROICROP_STORED.
//
// Neighbouring threads make neighbouring voxels of a patch's plane, so that their writes coalesce,
// and each walks along the patch's z. Threads share nothing, and may run in any order.
#include "labels.h"
#include "plan.h"

namespace roicrop {

using Stored = ROICROP_STORED;

// As many as a cubic sample reads.
constexpr int kPlanesKept = 4;

// One thread's part of a patch: the voxels (x, y, z) for z from `begin` to `end`.
struct Column {
  unsigned box, channel, x, y, begin, end;
};

// Returns false for the threads past the end of a plane.
ROICROP_INLINE bool find_column(const Plan& plan, Column& column) {
  const unsigned at = blockIdx.x % plan.tiles * kBlockThreads + threadIdx.x;
  const unsigned run = blockIdx.x / plan.tiles, patch = run / plan.runs;
  column.box = patch / plan.channels;
  column.channel = patch % plan.channels;
  column.x = at % plan.size[0];
  column.y = at / plan.size[0];
  column.begin = run % plan.runs * kPlanesPerThread;
  column.end = column.begin + kPlanesPerThread;
  column.end = column.end < plan.size[2] ? column.end : plan.size[2];
  return column.y < plan.size[1];
}

// Writes value_at(z) all along the column.
template <class ValueAt>
ROICROP_INLINE void write_column(const Plan& plan, const Column& column, Index patch, float* out,
                                 ValueAt value_at) {
  const Index plane = Index(plan.size[0]) * plan.size[1];
  Index at = ((patch * plan.channels + column.channel) * plan.size[2] + column.begin) * plane +
             column.y * plan.size[0] + column.x;
  ROICROP_ROLLED
  for (unsigned z = column.begin; z < column.end; ++z, at += plane) out[at] = value_at(z);
}

ROICROP_INLINE TapTable<float> table_of(const Plan& plan, const AlignedBox& box, int p) {
  return {array_of(plan, plan.starts) + box.first_output[p], array_of(plan, plan.index),
          array_of(plan, plan.weight), box.voxel_stride[p]};
}

ROICROP_INLINE double share_inside(const Plan& plan, const AlignedBox& box, const Column& column,
                                   unsigned z) {
  const double* inside = array_of(plan, plan.inside);
  return inside[box.first_output[0] + column.x] * inside[box.first_output[1] + column.y] *
         inside[box.first_output[2] + z];
}

// Blends along z what blend(plane) gives. Neighbouring outputs share planes, so the last few stay
// in registers; a block's threads all hit or miss together.
template <class Blend>
ROICROP_INLINE void blend_column(const Stored* voxels, const Plan& plan, const AlignedBox& box,
                                 const Column& column, float* out, Blend blend) {
  const TapTable<float> planes = table_of(plan, box, 2);
  int kept[kPlanesKept] = {-1, -1, -1, -1};
  float kept_value[kPlanesKept] = {};
  write_column(plan, column, box.patch, out, [&](unsigned z) {
    float sum = 0;
    ROICROP_ROLLED
    for (Index tap = planes.starts[z]; tap < planes.starts[z + 1]; ++tap) {
      const int plane = int(planes.index[tap]);
      float value = 0;
      bool found = false;
      ROICROP_UNROLL
      for (int i = 0; i < kPlanesKept; ++i) {
        value = kept[i] == plane ? kept_value[i] : value;
        found = found || kept[i] == plane;
      }
      if (!found) {
        value = blend(voxels + plane * planes.voxel_stride);
        ROICROP_UNROLL
        for (int i = kPlanesKept - 1; i > 0; --i) {
          kept[i] = kept[i - 1];
          kept_value[i] = kept_value[i - 1];
        }
        kept[0] = plane;
        kept_value[0] = value;
      }
      sum += planes.weight[tap] * value;
    }
    return box.plain ? sum : finish(plan.values, sum, share_inside(plan, box, column, z));
  });
}

// One output's taps, in registers. The places past its last have zero weight.
template <int kCount>
ROICROP_INLINE Taps<kCount> offsets_of(const TapTable<float>& table, Index output) {
  Taps<kCount> taps;
  ROICROP_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const Index tap = table.starts[output] + i;
    const bool real = tap < table.starts[output + 1];
    taps.index[i] = real ? table.index[tap] * table.voxel_stride : 0;
    taps.weight[i] = real ? table.weight[tap] : 0;
  }
  return taps;
}

// For boxes whose outputs have at most kCount taps along x and y: a plane's loads are then all
// in flight at once.
template <int kCount>
ROICROP_INLINE void narrow_column(const Stored* voxels, const Plan& plan, const AlignedBox& box,
                                  const Column& column, float* out) {
  const Taps<kCount> x = offsets_of<kCount>(table_of(plan, box, 0), column.x);
  const Taps<kCount> y = offsets_of<kCount>(table_of(plan, box, 1), column.y);
  blend_column(voxels, plan, box, column, out, [&](const Stored* plane) {
    Stored read[kCount][kCount];
    ROICROP_UNROLL
    for (int j = 0; j < kCount; ++j) {
      ROICROP_UNROLL
      for (int i = 0; i < kCount; ++i) {
        read[j][i] = x.weight[i] != 0 && y.weight[j] != 0 ? plane[y.index[j] + x.index[i]] : 0;
      }
    }
    float sum = 0;
    ROICROP_UNROLL
    for (int j = 0; j < kCount; ++j) {
      float line = 0;
      ROICROP_UNROLL
      for (int i = 0; i < kCount; ++i) line += x.weight[i] * float(read[j][i]);
      sum += y.weight[j] * line;
    }
    return sum;
  });
}

template <bool kLabels>
ROICROP_INLINE void cut_aligned(const Stored* voxels, const Plan& plan, float* out) {
  Column column;
  if (!find_column(plan, column)) return;
  voxels += column.channel * plan.channel_stride;
  const AlignedBox& box = array_of(plan, plan.aligned)[column.box];
  const TapTable<float> x = table_of(plan, box, 0), y = table_of(plan, box, 1);
  if constexpr (kLabels) {
    write_column(plan, column, box.patch, out, [&](unsigned z) {
      return label_from_tables(voxels, plan.values, x, y, table_of(plan, box, 2), column.x,
                               column.y, z, share_inside(plan, box, column, z));
    });
  } else if (box.most_taps <= 2) {
    narrow_column<2>(voxels, plan, box, column, out);
  } else if (box.most_taps <= 4) {
    narrow_column<4>(voxels, plan, box, column, out);
  } else {
    blend_column(voxels, plan, box, column, out, [&](const Stored* plane) {
      const auto read = [&](Index offset) { return float(plane[offset]); };
      return blend_plane<float>(x, y, column.x, column.y, 0, read);
    });
  }
}

template <int kInterp>
ROICROP_INLINE void cut_rotated(const Stored* voxels, const Plan& plan, float* out) {
  Column column;
  if (!find_column(plan, column)) return;
  voxels += column.channel * plan.channel_stride;
  const RotatedBox& rotated = array_of(plan, plan.rotated)[column.box];
  Axis axes[3] = {plan.axes[0], plan.axes[1], plan.axes[2]};
  axes[0].positions = axes[1].positions = nullptr;  // known at compile time, this spares a search
  axes[2].positions = plan.uneven ? array_of(plan, plan.positions) : nullptr;
  write_column(plan, column, rotated.patch, out, [&](unsigned z) {
    if constexpr (kInterp == kLabel) {
      return patch_label(voxels, axes, plan.values, rotated.box, column.x, column.y, z);
    } else {
      return patch_voxel<kInterp>(voxels, axes, plan.values, rotated.box, column.x, column.y, z);
    }
  });
}

#define ROICROP_KERNEL(name, cut)                                                           \
  extern "C" __global__ void name(const Stored* __restrict__ voxels,                        \
                                  const Plan* __restrict__ plan, float* __restrict__ out) { \
    cut(voxels, *plan, out);                                                                \
  }

ROICROP_KERNEL(aligned_values, cut_aligned<false>)
ROICROP_KERNEL(aligned_label, cut_aligned<true>)
ROICROP_KERNEL(rotated_nearest, cut_rotated<kNearest>)
ROICROP_KERNEL(rotated_linear, cut_rotated<kLinear>)
ROICROP_KERNEL(rotated_cubic, cut_rotated<kCubic>)
ROICROP_KERNEL(rotated_label, cut_rotated<kLabel>)

}  // namespace roicrop
