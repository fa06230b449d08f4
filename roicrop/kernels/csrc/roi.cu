// The GPU kernels of the operators, compiled at run time for an input of the type ROICROP_STORED.
// Boxes never leave the device, so `roi_tables` runs first, and the others read what it wrote.
#include "bins.h"

namespace roicrop {

using Stored = ROICROP_STORED;
using Sum = SumOf<Stored>;

// A thread serves this many channels, which share the work of walking the tables.
constexpr int kGroup = 4;

struct Channels {
  Sum at[kGroup];

  void operator+=(const Channels& other) {
    ROICROP_UNROLL
    for (int c = 0; c < kGroup; ++c) at[c] += other.at[c];
  }
};

ROICROP_INLINE Channels operator*(Sum weight, Channels values) {
  ROICROP_UNROLL
  for (int c = 0; c < kGroup; ++c) values.at[c] *= weight;
  return values;
}

// One thread's work: a place in a grid, for some channels of one box or image.
struct Work {
  Index item, channel, place, places;
  int channels;
  Bin at;

  // Where the work's first value lies in an array indexed [item, channel, z, y, x].
  Index offset(const RoiSpec& spec) const {
    return (item * spec.channels + channel) * places + place;
  }
};

ROICROP_INLINE Index thread_number() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

ROICROP_INLINE Work find_work(const RoiSpec& spec, const Index (&grid)[3]) {
  const Index places = grid[0] * grid[1] * grid[2], groups = (spec.channels + kGroup - 1) / kGroup;
  const Index place = thread_number() % places, rest = thread_number() / places;
  const Index channel = rest % groups * kGroup, row = place / grid[0];
  const int channels = spec.channels - channel < kGroup ? int(spec.channels - channel) : kGroup;
  return {rest / groups, channel, place, places, channels,
          {place % grid[0], row % grid[1], row / grid[1]}};
}

template <class T>
ROICROP_INLINE Channels read_channels(const T* from, Index stride, int count) {
  Channels values;
  ROICROP_UNROLL
  for (int c = 0; c < kGroup; ++c) values.at[c] = c < count ? real(from[c * stride]) : 0;
  return values;
}

ROICROP_INLINE void write_channels(const Channels& values, const Work& work, Sum* to) {
  ROICROP_UNROLL
  for (int c = 0; c < kGroup; ++c) {
    if (c < work.channels) to[c * work.places] = values.at[c];
  }
}

extern "C" __global__ void roi_tables(RoiSpec spec, const double* __restrict__ images,
                                      const double* __restrict__ corners, Index* records) {
  const Index box = thread_number() / 3;
  if (box >= spec.boxes) return;
  write_table<Sum>(spec, images[box], corners + box * 2 * spec.dims, int(thread_number() % 3),
                   records + box * spec.record);
}

// The remaining kernels take the same parameters: the input or its gradient, then the output or
// its gradient.
template <bool kGreatest>
ROICROP_INLINE void forward(const RoiSpec& spec, const Index* records, const Stored* input,
                            Sum* pooled, Index* chosen) {
  const Work work = find_work(spec, spec.outputs);
  if (work.item >= spec.boxes) return;
  const Index* record = records + work.item * spec.record;
  const bool valid = record[0] >= 0;  // if not, its tables are empty
  const auto t = box_tables<Sum>(spec, record, spec.stride);
  input += (valid ? record[0] : 0) * spec.image_stride + work.channel * spec.channel_stride;
  if constexpr (kGreatest) {
    ROICROP_ROLLED
    for (int c = 0; c < work.channels; ++c) {
      const Index to = work.offset(spec) + c * work.places;
      const auto read = [&](Index offset) { return real(input[c * spec.channel_stride + offset]); };
      Index sample;
      const Sum greatest = bin_greatest(t, work.at, sample, read);
      pooled[to] = valid ? greatest : not_a_number();
      chosen[to] = sample;
    }
  } else {
    const Channels mean = bin_mean<Channels>(t, work.at, [&](Index offset) {
      return read_channels(input + offset, spec.channel_stride, work.channels);
    });
    write_channels(valid ? mean : not_a_number() * mean, work, pooled + work.offset(spec));
  }
}

extern "C" __global__ void roi_mean(RoiSpec spec, const Index* __restrict__ records,
                                    const Stored* __restrict__ input, Sum* __restrict__ pooled,
                                    Index* __restrict__ chosen) {
  forward<false>(spec, records, input, pooled, chosen);
}

extern "C" __global__ void roi_greatest(RoiSpec spec, const Index* __restrict__ records,
                                        const Stored* __restrict__ input, Sum* __restrict__ pooled,
                                        Index* __restrict__ chosen) {
  forward<true>(spec, records, input, pooled, chosen);
}

// The quick backward pass: a thread for each output, which adds to zeros in whatever order.
extern "C" __global__ void roi_scatter(RoiSpec spec, const Index* __restrict__ records,
                                       Sum* __restrict__ gradient, const Sum* __restrict__ pooled,
                                       const Index* __restrict__ chosen) {
  const Work work = find_work(spec, spec.outputs);
  if (work.item >= spec.boxes) return;
  const Index* record = records + work.item * spec.record;
  if (record[0] < 0) return;
  const auto t = box_tables<Sum>(spec, record, spec.stride);
  const Span bin = span_of(t, work.at);
  gradient += record[0] * spec.image_stride + work.channel * spec.channel_stride;
  if (spec.greatest) {
    ROICROP_ROLLED
    for (int c = 0; c < work.channels; ++c, gradient += spec.channel_stride) {
      const Index from = work.offset(spec) + c * work.places;
      spread(t, span_of_sample(bin, chosen[from]), pooled[from],
             [&](Index offset, Sum part) { atomicAdd(gradient + offset, part); });
    }
    return;
  }
  const Channels amount = read_channels(pooled + work.offset(spec), work.places, work.channels);
  spread(t, bin, amount, [&](Index offset, const Channels& part) {
    ROICROP_UNROLL
    for (int c = 0; c < kGroup; ++c) {
      if (c < work.channels) atomicAdd(gradient + c * spec.channel_stride + offset, part.at[c]);
    }
  });
}

// The weight that the taps `begin` to `end` give to a voxel.
ROICROP_INLINE Sum weight_of(const TapTable<Sum>& table, Index begin, Index end, Index voxel) {
  Sum weight = 0;
  ROICROP_ROLLED
  for (Index tap = begin; tap < end; ++tap) {
    if (table.index[tap] == voxel) weight += table.weight[tap];
  }
  return weight;
}

// Calls visit(output, weight) for each output of a table that reads the voxel.
template <class Visit>
ROICROP_INLINE void for_each_reader(const TapTable<Sum>& table, Index outputs, Index voxel,
                                    Visit visit) {
  ROICROP_ROLLED
  for (Index output = 0; output < outputs; ++output) {
    const Sum weight = weight_of(table, table.starts[output], table.starts[output + 1], voxel);
    if (weight != 0) visit(output, weight);
  }
}

// The repeatable backward pass: a thread for each voxel, which sums the boxes in their order.
extern "C" __global__ void roi_gather(RoiSpec spec, const Index* __restrict__ records,
                                      Sum* __restrict__ gradient, const Sum* __restrict__ pooled,
                                      const Index* __restrict__ chosen) {
  const Work work = find_work(spec, spec.size);
  if (work.item >= spec.images) return;
  const Bin voxel = work.at;
  const Index bins = spec.outputs[0] * spec.outputs[1] * spec.outputs[2];
  Channels sum = {};
  for (Index box = 0; box < spec.boxes; ++box) {
    const Index* record = records + box * spec.record;
    const auto reaches = [&](int a, Index at) {
      return at >= roi_low(spec, record, a) && at < roi_high(spec, record, a);
    };
    if (record[0] != work.item) continue;
    if (!reaches(2, voxel.k) || !reaches(1, voxel.j) || !reaches(0, voxel.i)) continue;
    const auto t = box_tables<Sum>(spec, record, spec.stride);
    const auto add_bin = [&](Bin bin, Sum weight) {
      const Index from = (box * spec.channels + work.channel) * bins +
                         (bin.k * spec.outputs[1] + bin.j) * spec.outputs[0] + bin.i;
      ROICROP_UNROLL
      for (int c = 0; c < kGroup; ++c) {
        if (c >= work.channels) continue;
        if (spec.greatest) {
          const Span taken = span_of_sample(span_of(t, bin), chosen[from + c * bins]);
          weight = weight_of(t.z, taken.begin[2], taken.end[2], voxel.k) *
                   weight_of(t.y, taken.begin[1], taken.end[1], voxel.j) *
                   weight_of(t.x, taken.begin[0], taken.end[0], voxel.i);
        }
        if (weight != 0) sum.at[c] += weight * pooled[from + c * bins];
      }
    };
    for_each_reader(t.z, spec.outputs[2], voxel.k, [&](Index k, Sum wz) {
      for_each_reader(t.y, spec.outputs[1], voxel.j, [&](Index j, Sum wy) {
        for_each_reader(t.x, spec.outputs[0], voxel.i,
                        [&](Index i, Sum wx) { add_bin({i, j, k}, wz * wy * wx); });
      });
    });
  }
  write_channels(sum, work, gradient + work.offset(spec));
}

}  // namespace roicrop
