// What a GPU is told of a batch: one block of bytes, which planner.cpp writes and crop.cu reads.
// The two are compiled at different times: any change here needs a new interface version.
#pragma once

#include "sampling.h"

namespace roicrop {

constexpr int kBlockThreads = 128;

// A thread makes one column of a patch through this many planes, which share what it has read.
constexpr unsigned kPlanesPerThread = 16;

// A box along the volume's axes. Its tables run along the patch's x, y and z.
struct AlignedBox {
  Index patch;            // its place in the batch
  Index first_output[3];  // where each table begins in `starts` and `inside`
  Index voxel_stride[3];
  Index most_taps;  // of any output along x or y
  bool plain;       // no slope, intercept or fill changes its sums
};

struct RotatedBox {
  Index patch;
  Box box;
};

// An array that follows the Plan in memory.
template <class T>
struct Section {
  Index offset;  // in bytes, from the Plan's start
};

struct Plan {
  Axis axes[3];  // of a contiguous slab, without their positions
  Values values;
  Index channel_stride;
  unsigned channels, size[3];
  unsigned tiles, runs;  // the blocks across a patch's plane, and along its z
  bool uneven;
  Section<double> positions, inside;
  Section<AlignedBox> aligned;
  Section<RotatedBox> rotated;
  Section<Index> starts, index;
  Section<float> weight;
};

template <class T>
ROICROP_INLINE const T* array_of(const Plan& plan, Section<T> section) {
  return reinterpret_cast<const T*>(reinterpret_cast<const char*>(&plan) + section.offset);
}

}  // namespace roicrop
