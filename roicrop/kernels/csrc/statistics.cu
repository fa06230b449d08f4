// Clipping and normalizing by each patch's own statistics, as cutting/intensities.py does them, for
// values that mixed.cu has sampled. The launches are `count_digit` for each digit if the clip has a
// percentile, `take_moments` if normalizing needs them, and `finish_patches`.
//
// Several blocks share a channel of a patch. None reads what another writes in the same launch:
// each works out for itself what the earlier launches have found. Counts are integers and sums are
// joined in a fixed order, so the result depends neither on the blocks' order nor on the batch.
#include "gpu_intensities.h"

namespace roicrop {

ROICROP_INLINE float infinity() { return float_from_bits(0x7f800000); }
ROICROP_INLINE bool is_finite(float value) { return value - value == 0; }

// Which voxels count.

// Whether the patch's voxel `n` has a sample in the volume.
ROICROP_INLINE bool reaches_volume(const Footprint& patch, unsigned n) {
  const unsigned row = n / patch.size[2];
  const unsigned voxel[3] = {row / patch.size[1], row % patch.size[1], n % patch.size[2]};
  Position first[3];
  bool all_inside = true;
  ROICROP_UNROLL
  for (int a = 0; a < 3; ++a) {
    first[a] = patch.first_sample[a];
    ROICROP_UNROLL
    for (int p = 0; p < 3; ++p) first[a] += patch.to_next_voxel[p][a] * voxel[p];
    const Position least = first[a] + patch.least[a], greatest = first[a] + patch.greatest[a];
    if (greatest < patch.low_face[a] || least > patch.high_face[a]) return false;
    all_inside &= least >= patch.low_face[a] && greatest <= patch.high_face[a];
  }
  if (all_inside) return true;

  ROICROP_ROLLED
  for (int k = 0; k < patch.samples[2]; ++k) {
    ROICROP_ROLLED
    for (int j = 0; j < patch.samples[1]; ++j) {
      ROICROP_ROLLED
      for (int i = 0; i < patch.samples[0]; ++i) {
        bool inside = true;
        ROICROP_UNROLL
        for (int a = 0; a < 3; ++a) {
          const auto& step = patch.to_next_sample;
          const Position at = first[a] + step[0][a] * i + step[1][a] * j + step[2][a] * k;
          inside &= at >= patch.low_face[a] && at <= patch.high_face[a];
        }
        if (inside) return true;
      }
    }
  }
  return false;
}

ROICROP_INLINE bool is_label(const PatchTensor& mask, Index at) {
  if (mask.bytes == 1) return value_at<unsigned char>(mask, at) != 0;
  if (mask.bytes == 2) return value_at<unsigned short>(mask, at) != 0;
  if (mask.bytes == 4) return value_at<int>(mask, at) != 0;
  return value_at<long long>(mask, at) != 0;
}

// A block's share of one channel of a patch.
struct Part {
  const Statistics& rules;
  unsigned number;  // of the channel, counted through the batch
  unsigned index;   // among the channel's parts
  unsigned patch, channel, size;
  const float* values;
  const Footprint* footprint;
  const Intensity& intensity;
  // The channels that share its statistics, itself among them: the first's number, and how many.
  unsigned first_sharing, sharing;

  // Calls visit(n, value) for each of this thread's voxels. It loads a few before it needs any.
  template <class Visit>
  void for_each_value(Visit visit) const {
    constexpr unsigned kAtOnce = 4;
    const unsigned step = rules.parts * kBlockThreads;
    ROICROP_ROLLED
    for (unsigned first = index * kBlockThreads + threadIdx.x; first < size;
         first += kAtOnce * step) {
      float loaded[kAtOnce];
      ROICROP_UNROLL
      for (unsigned k = 0; k < kAtOnce; ++k) {
        loaded[k] = first + k * step < size ? values[first + k * step] : 0;
      }
      ROICROP_UNROLL
      for (unsigned k = 0; k < kAtOnce; ++k) {
        if (first + k * step < size) visit(first + k * step, loaded[k]);
      }
    }
  }

  // Whether `--stats-of` keeps the voxel.
  bool is_chosen(unsigned n, float value) const {
    if ((!rules.zeros && value == 0) || (!rules.negatives && value < 0)) return false;
    bool labelled = !rules.mask.values;
    ROICROP_ROLLED
    for (int c = 0; c < rules.mask_channels && !labelled; ++c) {
      labelled = is_label(rules.mask, start_of(rules.mask, patch, c, size) + n);
    }
    return labelled;
  }

  bool counts(unsigned n, float value) const {
    return is_chosen(n, value) && (!footprint || reaches_volume(*footprint, n));
  }
};

ROICROP_INLINE Part part_of_block(const char* arrays, const MixedImage& image,
                                  const Statistics& rules) {
  const unsigned number = blockIdx.x / rules.parts, index = blockIdx.x % rules.parts;
  const auto [job, patch, channel] = image_job(arrays, image, number);
  const unsigned size = job.plan.patch_values;
  const Index start = start_of(image.sampled, patch, channel, size);
  const float* values = &value_at<float>(image.sampled, start);
  const char* footprint = job.footprint.offset ? arrays + job.footprint.offset : nullptr;
  return {rules, number, index, patch, channel, size, values,
          reinterpret_cast<const Footprint*>(footprint), job.intensity,
          rules.is_joint ? number - channel : number,
          rules.is_joint ? unsigned(image.channels) : 1};
}

// Percentiles.

// Keys are in the order of their values.
ROICROP_INLINE unsigned key_of(float value) {
  const unsigned bits = unsigned(__float_as_int(value));
  return bits >> 31 ? ~bits : bits | 0x80000000;
}

ROICROP_INLINE float value_of(unsigned key) {
  return float_from_bits(key >> 31 ? key & 0x7fffffff : ~key);
}

// The place of a clip's end among `count` ascending values. An end that is fixed needs none.
ROICROP_INLINE double place_of(const Statistics& rules, int end, unsigned count) {
  const double share = end ? rules.clip[1] : rules.clip[0];
  return (end ? rules.is_percentile[1] : rules.is_percentile[0]) ? share * (count - 1) : 0;
}

// Ranks whose digits are the same so far share the counts of the first of them.
ROICROP_INLINE int first_rank_with(const Selection& selection, unsigned digits) {
  int first = kRanks;
  ROICROP_UNROLL
  for (int rank = kRanks - 1; rank >= 0; --rank) {
    if (selection.digits[rank] == digits) first = rank;
  }
  return first;
}

// Returns the bin in which `rank` falls, and leaves in `rank` its place there.
ROICROP_INLINE unsigned find_bin(const unsigned* counts, unsigned bins, unsigned& rank) {
  unsigned bin = 0;
  for (; bin + 1 < bins && rank >= counts[bin]; ++bin) rank -= counts[bin];
  return bin;
}

// Reads the counts of one digit, which an earlier launch has made. All of a block's threads must
// call it, and only once.
ROICROP_INLINE Selection select_digit(const Selecting& selecting, const Statistics& rules,
                                      int digit) {
  constexpr unsigned kGroups = 16, kInGroup = kBins / kGroups;
  __shared__ unsigned counts[kRanks][kBins], in_groups[kRanks][kGroups];
  __shared__ Selection after;

  for (unsigned n = threadIdx.x; n < kRanks * kBins; n += kBlockThreads) {
    counts[n / kBins][n % kBins] = selecting.counts[digit][n / kBins][n % kBins];
  }
  __syncthreads();
  if (threadIdx.x < kRanks * kGroups) {
    const unsigned row = threadIdx.x / kGroups, group = threadIdx.x % kGroups;
    unsigned sum = 0;
    for (unsigned n = 0; n < kInGroup; ++n) sum += counts[row][group * kInGroup + n];
    in_groups[row][group] = sum;
  }
  __syncthreads();
  if (const unsigned own = threadIdx.x; own < kRanks) {
    unsigned digits = 0, rank = 0, count = 0, row = 0;
    if (digit == 0) {
      for (unsigned group = 0; group < kGroups; ++group) count += in_groups[0][group];
      if (count) rank = unsigned(place_of(rules, own / 2, count)) + own % 2;
      if (count && rank == count) --rank;
    } else {
      const Selection& before = selecting.before[digit];
      digits = before.digits[own];
      rank = before.rank[own];
      count = before.count;
      row = first_rank_with(before, digits);
    }
    const unsigned start = find_bin(in_groups[row], kGroups, rank) * kInGroup;
    const unsigned bin = start + find_bin(counts[row] + start, kInGroup, rank);
    after.digits[own] = digits << kDigitBits | bin;
    after.rank[own] = rank;
    if (own == 0) after.count = count;
  }
  __syncthreads();
  return after;
}

// Counts one digit of the values that agree with a wanted one in the digits before it.
extern "C" __global__ void __launch_bounds__(kBlockThreads)
    count_digit(const char* __restrict__ arrays, const MixedImage image, const Statistics rules,
                Index digit) {
  __shared__ unsigned counts[kRanks][kBins];
  const Part part = part_of_block(arrays, image, rules);
  Selecting& selecting = image.selecting[part.first_sharing];
  Selection selection = {};
  if (digit > 0) {
    selection = select_digit(selecting, rules, int(digit) - 1);
    const bool is_first = part.number == part.first_sharing && part.index == 0;
    if (is_first && threadIdx.x == 0) selecting.before[digit] = selection;
  }
  for (unsigned n = threadIdx.x; n < kRanks * kBins; n += kBlockThreads) {
    counts[n / kBins][n % kBins] = 0;
  }
  __syncthreads();
  const int later_bits = (kDigits - 1 - int(digit)) * kDigitBits;
  part.for_each_value([&](unsigned n, float value) {
    const unsigned digits = key_of(value) >> later_bits;
    const int row = first_rank_with(selection, digits >> kDigitBits);
    if (row < kRanks && is_finite(value) && part.counts(n, value)) {
      atomicAdd(&counts[row][digits % kBins], 1u);
    }
  });
  __syncthreads();
  for (unsigned n = threadIdx.x; n < kRanks * kBins; n += kBlockThreads) {
    const unsigned count = counts[n / kBins][n % kBins];
    if (count) atomicAdd(&selecting.counts[digit][n / kBins][n % kBins], count);
  }
}

struct Bounds {
  double low, high;
  bool are_known;  // not where a percentile has no voxel to go by
};

// All of a block's threads must call it, and only once.
ROICROP_INLINE Bounds bounds_of(const Part& part, const MixedImage& image) {
  const Statistics& rules = part.rules;
  if (!image.selecting) return {part.intensity.low, part.intensity.high, true};
  const Selection found = select_digit(image.selecting[part.first_sharing], rules, kDigits - 1);
  if (found.count == 0) return {-infinity(), infinity(), false};
  double ends[2];
  ROICROP_UNROLL
  for (int end = 0; end < 2; ++end) {
    const double place = place_of(rules, end, found.count);
    const double below = value_of(found.digits[2 * end]);
    const double above = value_of(found.digits[2 * end + 1]);
    const float between = float(below + (above - below) * (place - unsigned(place)));
    ends[end] = rules.is_percentile[end] ? between : rules.clip[end];
  }
  // Of two ends that cross, the fixed one holds.
  if (ends[0] > ends[1]) ends[0] = ends[1] = rules.is_percentile[0] ? ends[1] : ends[0];
  return {ends[0], ends[1], true};
}

// Moments.

// Chan's rule, which loses no precision to a large mean.
ROICROP_INLINE PartialMoments joined(const PartialMoments& a, const PartialMoments& b) {
  if (b.count == 0) return a;
  if (a.count == 0) return b;
  const double count = a.count + b.count, apart = b.mean - a.mean, share = b.count / count;
  return {count, a.mean + apart * share, a.squares + b.squares + apart * apart * a.count * share,
          fminf(a.least, b.least), fmaxf(a.greatest, b.greatest)};
}

// Joins those of all of a block's threads, which must all call it, and only once.
ROICROP_INLINE PartialMoments of_block(const PartialMoments& own) {
  __shared__ PartialMoments all[kBlockThreads];
  all[threadIdx.x] = own;
  __syncthreads();
  ROICROP_ROLLED
  for (unsigned half = kBlockThreads / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) all[threadIdx.x] = joined(all[threadIdx.x], all[threadIdx.x + half]);
    __syncthreads();
  }
  return all[0];
}

// Describes each part's values that count, and are finite once they are clipped.
// Without the second bound, the compiler spills registers on sm_120 to fit more blocks at once.
extern "C" __global__ void __launch_bounds__(kBlockThreads, 2)
    take_moments(const char* __restrict__ arrays, const MixedImage image, const Statistics rules) {
  const Part part = part_of_block(arrays, image, rules);
  const Bounds bounds = bounds_of(part, image);
  const float low = float(bounds.low), high = float(bounds.high);
  unsigned count = 0;
  float least = infinity(), greatest = -infinity();
  double first = 0, sum = 0, squares = 0;  // the sums are taken about the first value
  part.for_each_value([&](unsigned n, float value) {
    const float kept = clipped(value, low, high);
    if (!is_finite(kept) || !part.counts(n, value)) return;
    const double wide = kept;
    if (count++ == 0) first = wide;
    least = fminf(least, kept);
    greatest = fmaxf(greatest, kept);
    sum += wide - first;
    squares += (wide - first) * (wide - first);
  });
  const double shift = count ? sum / count : 0;
  const PartialMoments moments =
      of_block({double(count), first + shift, squares - sum * shift, least, greatest});
  if (threadIdx.x == 0) rules.moments[blockIdx.x] = moments;
}

// Finishing.

struct Scaling {
  double offset, scale;
};

// A constant maps to the start of the range.
ROICROP_INLINE bool are_same(const Statistics& rules, double low, double high) {
  return high - low <= rules.constant * fmax(fabs(low), fabs(high));
}

// All of a block's threads must call it, and only once.
ROICROP_INLINE Scaling scaling_of(const Part& part, const Bounds& bounds) {
  const Statistics& rules = part.rules;
  const Scaling by_options = {rules.offset, rules.scale};
  if (rules.scale_by == ScaleBy::kOptions) return by_options;
  if (rules.scale_by == ScaleBy::kClip) {
    if (!bounds.are_known) return by_options;
    const bool is_constant = are_same(rules, bounds.low, bounds.high);
    return {bounds.low, is_constant ? infinity() : bounds.high - bounds.low};
  }
  PartialMoments own = {};
  ROICROP_ROLLED
  for (unsigned n = threadIdx.x; n < part.sharing * rules.parts; n += kBlockThreads) {
    own = joined(own, rules.moments[Index(part.first_sharing) * rules.parts + n]);
  }
  const PartialMoments all = of_block(own);
  if (all.count == 0) return by_options;
  if (are_same(rules, all.least, all.greatest)) return {all.least, infinity()};
  if (rules.scale_by == ScaleBy::kExtremes) return {all.least, double(all.greatest) - all.least};
  return {all.mean, sqrt(fmax(all.squares, 0.0) / all.count)};
}

// All of a block's threads must call it, and only once.
ROICROP_INLINE Intensity intensity_of(const Part& part, const MixedImage& image) {
  const Statistics& rules = part.rules;
  if (rules.scale_by == ScaleBy::kJob) return part.intensity;
  const Bounds bounds = bounds_of(part, image);
  const auto [offset, scale] = scaling_of(part, bounds);
  return {offset, rules.span / scale, rules.start, float(bounds.low), float(bounds.high)};
}

// The finished values may replace the sampled ones: a thread writes only what it has read.
extern "C" __global__ void __launch_bounds__(kBlockThreads)
    finish_patches(const char* __restrict__ arrays, const MixedImage image,
                   const Statistics rules) {
  const Part part = part_of_block(arrays, image, rules);
  const Intensity intensity = intensity_of(part, image);
  const Index start = start_of(rules.finished, part.patch, part.channel, part.size);
  part.for_each_value([&](unsigned n, float value) {
    const bool is_background = rules.has_background && !part.is_chosen(n, value);
    store(rules.finished, start + n,
          is_background ? rules.background : with_intensity(intensity, value));
  });
}

}  // namespace roicrop
