// Runs the operators on the CPU: builds the tables, and picks a kernel for each image.
#pragma once

#include "tasks.h"

namespace roicrop {

// The backward pass reads `pooled`, and adds to `input`, which is then a contiguous gradient of
// zeros. It has float32 or float64, as `pooled` always has.
struct RoiCall {
  RoiSpec spec;
  Real real;
  bool backward;
  const double *images, *corners;
  Index* records;  // scratch
  char* input;
  void* pooled;
  Index* chosen;
};

// No two threads add to one voxel, so the result is the same, bit for bit, for any number of them.
void run_roi_align(const RoiCall& call, const Kernels& kernels, int threads);

}  // namespace roicrop
