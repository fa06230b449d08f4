// What a GPU is told of a mixed batch, in which each box may come from another slab.
// plan_mixed.cpp writes the jobs, and gpu/mixed.py the kernels' arguments, whose structs it
// repeats. Any change here needs a new interface version.
#pragma once

#include "plan.h"

namespace roicrop {

// A value is clipped, and then becomes (value - offset) * factor + start.
struct Intensity {
  double offset, factor, start;
  float low, high;
};

// Tells which voxels of a patch have a sample in the volume, for a patch that crosses a face.
struct Footprint {
  Position first_sample[3];
  Position to_next_voxel[3][3], to_next_sample[3][3];  // by the patch's axis, then the volume's
  Position least[3], greatest[3];  // how far a patch voxel's samples lie from its first
  Position low_face[3], high_face[3];
  int samples[3];
  unsigned size[3];
};

// One channel of one patch. A batch's block of arrays starts with its jobs, patch by patch.
struct alignas(16) Job {
  Plan plan;  // its sections count from the start of the batch's block
  const void* voxels;
  Intensity intensity;
  Section<Footprint> footprint;  // at 0 if there is none
  bool has_intensity;  // whether the kernel that cuts it applies `intensity`
  int kernel;  // the number of the launch that cuts it
  unsigned blocks;
};

// One image's part of a contiguous tensor that is indexed [patch, channel, x, y, z].
struct PatchTensor {
  char* values;  // of the image's first channel, in the first patch
  int channels;  // of the whole tensor
  int bytes;     // of a value
  int are_floats;
  float lowest, highest;  // any type but float32 saturates at these
};

// Percentiles are selected by the digits of their bits, with a pass over the values for each digit.
constexpr int kDigitBits = 8, kDigits = 32 / kDigitBits, kBins = 1 << kDigitBits;
// A clip's two ends each lie between two values.
constexpr int kRanks = 4;

// What is known, after some digits, of the values at the wanted ranks.
struct Selection {
  unsigned digits[kRanks];
  unsigned rank[kRanks];  // among the values that start with those digits
  unsigned count;         // of all values
};

// One channel of one patch has this for its percentiles.
struct alignas(16) Selecting {
  unsigned counts[kDigits][kRanks][kBins];
  Selection before[kDigits];  // each digit but the first
};

// Of some values, or of none.
struct alignas(16) PartialMoments {
  double count, mean, squares;  // the last is their squared distances from the mean, summed
  float least, greatest;
};

// One image of a batch: which jobs are its own, and where they put their values.
struct MixedImage {
  PatchTensor sampled;
  Selecting* selecting;  // by patch and channel; null without percentiles
  int channels;
  int first_job, jobs_in_patch;
};

// Where normalizing takes its offset and scale from. kJob is the job's own `intensity`.
enum class ScaleBy : int { kOptions, kClip, kExtremes, kMoments, kJob };

// How an image's sampled values become its patches, where that takes statistics of each patch, or
// gives some voxels a background.
struct Statistics {
  PatchTensor finished;
  PatchTensor mask;  // its values are null unless only labelled voxels count
  PartialMoments* moments;  // by patch, channel and part
  double clip[2];           // a value, or for a percentile its share from 0 to 1
  double offset, scale;     // by the options, which also hold where no voxel counts
  double start, span;       // of the range that normalizing maps to
  double constant;          // values whose range is at most this share of them are all the same
  int is_percentile[2];
  int zeros, negatives;  // whether those count
  ScaleBy scale_by;
  int mask_channels;
  int parts;  // the blocks that share a channel of a patch
  int is_joint;  // whether all the image's channels share their statistics
  int has_background;
  float background;  // of the voxels that `zeros`, `negatives` or `mask` leave out
};

}  // namespace roicrop
