// The kernel for boxes at any angle.
//
// Most samples lie well inside the volume, where the border rule has nothing to do. For linear
// sampling of even slices, such runs of samples go a vector at a time; all else goes through
// patch_voxel().
#pragma once

#include "simd.h"
#include "tasks.h"

namespace roicrop {
namespace {

using Doubles = double __attribute__((vector_size(kLanes * 8)));

// Whether every sample of the patch voxels `first` to `last` of a row has all eight of its
// neighbours in memory.
bool is_interior(const Axis (&axes)[3], const Box& box, Index first, Index last, Index y, Index z) {
  const double centre[3] = {0.5 * double(first + last), double(y), double(z)};
  const double half[3] = {0.5 * double(last - first + 1), 0.5, 0.5};
  for (int a = 0; a < 3; ++a) {
    const double(&row)[4] = box.patch_to_voxel[a];
    double middle = row[3], reach = 2 * kSnap;
    for (int p = 0; p < 3; ++p) {
      middle += row[p] * centre[p];
      reach += __builtin_fabs(row[p]) * (half[p] - 0.5 / double(box.samples[p]));
    }
    if (!(middle - reach >= 0 && middle + reach <= double(axes[a].size - 1))) return false;
  }
  return true;
}

template <class T>
ROICROP_INLINE Floats mix(Floats low, Floats high, Floats weight) {
  const Floats mixed = (1 - weight) * low + weight * high;
  if constexpr (T(0.5) == T(0)) return mixed;
  return (Floats)(((Ints)low & (weight == 0)) | ((Ints)mixed & (weight != 0)));
}

template <class T, int... kLane>
ROICROP_INLINE Floats gather(const T* const (&at)[kLanes], Index offset,
                             std::integer_sequence<int, kLane...>) {
  if constexpr (sizeof(T) < 4) {
    return __builtin_convertvector(Ints{at[kLane][offset]...}, Floats);
  } else {
    return Floats{float(at[kLane][offset])...};
  }
}

// patch_voxel<kLinear>() for kLanes voxels from x on, all of them interior.
template <class T>
void interior_voxels(const Source& source, const Box& box, Index x, Index y, Index z, float* out) {
  const Axis(&axes)[3] = source.axes;
  Doubles lane, sum = {};
  for (int i = 0; i < kLanes; ++i) lane[i] = i;

  for (Index sz = 0; sz < box.samples[2]; ++sz) {
    const double pz = sample_position(z, sz, box.samples[2]);
    for (Index sy = 0; sy < box.samples[1]; ++sy) {
      const double py = sample_position(y, sy, box.samples[1]);
      for (Index sx = 0; sx < box.samples[0]; ++sx) {
        const Doubles px = lane + sample_position(x, sx, box.samples[0]);
        Floats weight[3];
        Ints below[3];
        for (int a = 0; a < 3; ++a) {
          const double(&row)[4] = box.patch_to_voxel[a];
          const Doubles index = row[0] * px + (row[1] * py + row[2] * pz + row[3]);
          below[a] = __builtin_convertvector(index + kSnap, Ints);
          const Floats t =
              __builtin_convertvector(index - __builtin_convertvector(below[a], Doubles), Floats);
          weight[a] = 1 - (1 - (Floats)((Ints)t & (t > float(kSnap))));
        }
        // The slab may end at a slice that is sampled at its very centre.
        const Ints past_slab = below[2] >= int(axes[2].last);
        const T *near[kLanes], *far[kLanes];
        for (int i = 0; i < kLanes; ++i) {
          Index slice = below[2][i] > axes[2].first ? below[2][i] : axes[2].first;
          slice = slice < axes[2].last ? slice : axes[2].last;
          near[i] = static_cast<const T*>(source.voxels) + below[0][i] * axes[0].stride +
                    below[1][i] * axes[1].stride + (slice - axes[2].first) * axes[2].stride;
          far[i] = near[i] + (past_slab[i] ? 0 : axes[2].stride);
        }
        const auto line = [&](const T* const(&at)[kLanes], Index offset) {
          return mix<T>(gather(at, offset, Lanes{}), gather(at, offset + axes[0].stride, Lanes{}),
                        weight[0]);
        };
        const auto plane = [&](const T* const(&at)[kLanes]) {
          return mix<T>(line(at, 0), line(at, axes[1].stride), weight[1]);
        };
        sum += __builtin_convertvector(mix<T>(plane(near), plane(far), weight[2]), Doubles);
      }
    }
  }
  sum /= double(box.samples[0]) * double(box.samples[1]) * double(box.samples[2]);
  const Values values = source.values;
  for (int i = 0; i < kLanes; ++i) out[i] = finish(values, sum[i], 1);
}

template <int kInterp, class T>
void general_rows(const GeneralTask& task) {
  const Source source = *task.source;
  const Box box = *task.box;
  const T* voxels = static_cast<const T*>(source.voxels);
  bool vectors = kInterp == kLinear && !source.axes[2].positions;
  for (const Axis& axis : source.axes) vectors = vectors && axis.size <= __INT_MAX__;

  for (Index row = task.begin; row < task.end; ++row) {
    const Index y = row % task.height, z = row / task.height;
    float* out = task.out + row * task.width;
    const bool whole_row = vectors && is_interior(source.axes, box, 0, task.width - 1, y, z);
    for (Index x = 0; x < task.width; x += kLanes) {
      const Index end = x + kLanes < task.width ? x + kLanes : task.width;
      if (vectors && end - x == kLanes &&
          (whole_row || is_interior(source.axes, box, x, end - 1, y, z))) {
        interior_voxels<T>(source, box, x, y, z, out + x);
        continue;
      }
      for (Index at = x; at < end; ++at) {
        out[at] = patch_voxel<kInterp>(voxels, source.axes, source.values, box, at, y, z);
      }
    }
  }
}

}  // namespace
}  // namespace roicrop
