// The last steps of a value in a mixed batch: it is clipped, scaled, and stored in its tensor's
// type. They are those of values.h.
#pragma once

#include "gpu_compiler_hints.h"
#include "mixed_plan.h"

namespace roicrop {

// NaN stays NaN.
ROICROP_INLINE float clipped(float value, float low, float high) {
  value = low > value ? low : value;
  return high < value ? high : value;
}

// In float64, a large offset costs no precision, and minmax reaches exactly its ends.
ROICROP_INLINE float with_intensity(const Intensity& intensity, float value) {
  const double kept = clipped(value, intensity.low, intensity.high);
  return float((kept - intensity.offset) * intensity.factor + intensity.start);
}

ROICROP_INLINE unsigned short as_float16(float value) {
  unsigned short bits;
#ifdef __CUDA_ARCH__
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
  const _Float16 half = _Float16(value);
  __builtin_memcpy(&bits, &half, sizeof bits);
#endif
  return bits;
}

// Where a channel of a patch starts, in values from `PatchTensor::values`.
ROICROP_INLINE Index start_of(const PatchTensor& patches, unsigned patch, unsigned channel,
                              unsigned patch_values) {
  return (Index(patch) * patches.channels + channel) * patch_values;
}

template <class T>
ROICROP_INLINE T& value_at(const PatchTensor& patches, Index at) {
  return opaque(reinterpret_cast<T*>(patches.values))[at];
}

// Halves round to the even integer, and NaN to 0. No label or integer type passes 2^24.
ROICROP_INLINE void store(const PatchTensor& patches, Index at, float value) {
  if (patches.are_floats && patches.bytes == 4) {
    value_at<float>(patches, at) = value;
    return;
  }
  value = clipped(value, patches.lowest, patches.highest);
  const int bits = patches.are_floats ? as_float16(value) : value == value ? int(rintf(value)) : 0;
  if (patches.bytes == 1) value_at<unsigned char>(patches, at) = static_cast<unsigned char>(bits);
  if (patches.bytes == 2) value_at<unsigned short>(patches, at) = static_cast<unsigned short>(bits);
  if (patches.bytes == 4) value_at<int>(patches, at) = bits;
  if (patches.bytes == 8) value_at<long long>(patches, at) = bits;
}

// The channel of a patch that has a number, counted through the image's own channels in the batch.
struct ImageJob {
  const Job& job;
  unsigned patch, channel;
};

ROICROP_INLINE ImageJob image_job(const char* arrays, const MixedImage& image, unsigned number) {
  const unsigned patch = number / image.channels, channel = number % image.channels;
  const Job* jobs = reinterpret_cast<const Job*>(arrays);
  return {jobs[Index(patch) * image.jobs_in_patch + image.first_job + channel], patch, channel};
}

}  // namespace roicrop
