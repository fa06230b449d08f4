// What the driver hands to a kernel. Plain data only: the two sides are built for different
// instruction sets, so they must share no function that the linker could merge.
#pragma once

#include "sampling.h"

namespace roicrop {

enum class Stored { kUInt8, kInt8, kUInt16, kInt16, kUInt32, kInt32, kFloat32, kFloat64 };

// One channel of a volume.
struct Source {
  const void* voxels;
  Stored stored;
  Axis axes[3];
  Values values;
};

// One axis of an axis-aligned patch.
struct Table : TapTable<float> {
  Index outputs;
  const double* inside;  // each output's share of samples inside the volume
  Index low, high;       // the voxels read, `high` excluded
  Index out_stride;
  bool all_inside;
};

// Some planes of an axis-aligned patch. The tables run from the volume's fastest axis in memory to
// its slowest, whatever the order of the patch's axes.
struct SeparableTask {
  const Source* source;
  Table column, row, plane;
  bool labels;
  float* out;
  // Scratch. `pitch` is a multiple of every vector width; `ring_rows` is a power of two, and no
  // output row's taps span more.
  Index pitch, ring_rows;
  float* ring;       // ring_rows * pitch
  Index* ring_tags;  // ring_rows
  float* lines;      // lanes * pitch
  float* columns;    // lanes * pitch
};

// The rows `begin` to `end` of a patch at any angle, counted through its planes.
struct GeneralTask {
  const Source* source;
  const Box* box;
  Interp interp;
  Index width, height, begin, end;
  float* out;
};

struct Kernels {
  const char* name;
  int lanes;
  void (*separable)(const SeparableTask&);
  void (*general)(const GeneralTask&);
};

}  // namespace roicrop
