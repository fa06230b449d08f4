// Prepares a batch for a GPU. The tables are the CPU's own, so the GPU's common path needs no
// float64, which most GPUs do slowly.
#pragma once

#include <string>

#include "driver.h"
#include "plan.h"

namespace roicrop {

struct Launches {
  std::string plan;  // a Plan and its sections
  Index aligned_blocks, rotated_blocks;
};

// The plan holds for a contiguous copy of the batch's voxels, whatever their strides here.
Launches plan_launches(const Batch& batch);

}  // namespace roicrop
