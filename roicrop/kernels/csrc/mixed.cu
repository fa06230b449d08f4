// The kernels of crop.cu, for a batch in which each box may come from another slab. They write
// finished values, in the layout and type of the batch's tensor.
//
// A launch gives each of an image's jobs the same number of blocks. Those of another launch's job,
// and those that a job does not need, stay idle.
#include "gpu_aligned.h"
#include "gpu_intensities.h"
#include "gpu_rotated.h"

namespace roicrop {

struct TensorWriter {
  static constexpr bool kHoldsSums = false;

  const PatchTensor& patches;
  const Job& job;
  Index start;

  // A job has only one patch.
  TensorWriter from(unsigned, int offset) const { return {patches, job, start + offset}; }

  void put(int offset, float value) const {
    if (job.has_intensity) value = with_intensity(job.intensity, value);
    store(patches, start + offset, value);
  }
};

// statistics.cu adds to these counts. Clearing them here spares it a launch.
ROICROP_INLINE void clear_counts(Selecting& selecting) {
  ROICROP_ROLLED
  for (unsigned n = threadIdx.x; n < kDigits * kRanks * kBins; n += kBlockThreads) {
    selecting.counts[n / (kRanks * kBins)][n / kBins % kRanks][n % kBins] = 0;
  }
}

#define ROICROP_KERNEL(name, cut, blocks_per_item, blocks_at_once)                                \
  extern "C" __global__ void __launch_bounds__(kBlockThreads, blocks_at_once)                     \
      name(const char* __restrict__ arrays, const MixedImage image, Index kernel,                 \
           Index blocks_per_job) {                                                                \
    const unsigned number = blockIdx.x / unsigned(blocks_per_job);                                \
    const unsigned block = blockIdx.x % unsigned(blocks_per_job);                                 \
    const auto [job, patch, channel] = image_job(arrays, image, number);                          \
    if (job.kernel != kernel || block >= job.blocks) return;                                      \
    if (image.selecting && block == 0) clear_counts(image.selecting[number]);                     \
    const Plan& plan = job.plan;                                                                  \
    const Task task = {{plan, arrays, static_cast<const Stored*>(job.voxels)},                    \
                       block / plan.blocks_per_item, block % plan.blocks_per_item};               \
    const Index start = start_of(image.sampled, patch, channel, plan.patch_values);               \
    cut(task, TensorWriter{image.sampled, job, start});                                           \
  }

ROICROP_KERNEL(aligned_values, cut_aligned_values, blocks_per_run, kAlignedBlocks)
ROICROP_KERNEL(aligned_label, cut_aligned_labels, blocks_per_run, kOtherBlocks)
ROICROP_KERNEL(rotated_nearest, cut_rotated<kNearest>, blocks_per_box, kOtherBlocks)
ROICROP_KERNEL(rotated_linear, cut_rotated<kLinear>, blocks_per_box, kLinearBlocks)
ROICROP_KERNEL(rotated_cubic, cut_rotated<kCubic>, blocks_per_box, kOtherBlocks)
ROICROP_KERNEL(rotated_label, cut_rotated<kLabel>, blocks_per_box, kOtherBlocks)

}  // namespace roicrop
