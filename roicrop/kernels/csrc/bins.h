// One output of the operators, from a box's three tables, and its transpose for the backward pass.
// Both the C++ and the GPU compiler read this header.
#pragma once

#include "roi.h"

namespace roicrop {

// The 16-bit floats, read with integer operations: a GPU then needs no header for them.
struct Half {
  unsigned short bits;
};

struct BFloat16 {
  unsigned short bits;
};

ROICROP_INLINE float real(float value) { return value; }
ROICROP_INLINE double real(double value) { return value; }
ROICROP_INLINE float real(BFloat16 value) { return float_from_bits(unsigned(value.bits) << 16); }

ROICROP_INLINE float real(Half value) {
  const unsigned bits = (value.bits & 0x8000u) << 16 | (value.bits & 0x7fffu) << 13;
  if ((value.bits & 0x7c00) == 0x7c00) return float_from_bits(bits | 0x7f800000);
  return float_from_bits(bits) * 0x1p112f;  // the difference of the exponents' biases
}

// The type of weights, sums and results for an input of T.
template <class T>
using SumOf = decltype(real(T{}));

template <class Weight>
struct BoxTables {
  TapTable<Weight> x, y, z;
};

template <class Weight>
ROICROP_INLINE BoxTables<Weight> box_tables(const RoiSpec& spec, const Index* record,
                                            const Index (&stride)[3]) {
  return {roi_table<Weight>(spec, record, 0, stride[0]),
          roi_table<Weight>(spec, record, 1, stride[1]),
          roi_table<Weight>(spec, record, 2, stride[2])};
}

struct Bin {
  Index i, j, k;
};

// Some consecutive taps of each table.
struct Span {
  Index begin[3], end[3];
};

template <class Weight>
ROICROP_INLINE Span span_of(const BoxTables<Weight>& t, Bin bin) {
  return {{t.x.starts[bin.i], t.y.starts[bin.j], t.z.starts[bin.k]},
          {t.x.starts[bin.i + 1], t.y.starts[bin.j + 1], t.z.starts[bin.k + 1]}};
}

// The taps of one sample of a bin of `max`, counted with x fastest. Any number stays in the bin.
ROICROP_INLINE Span span_of_sample(Span bin, Index sample) {
  unsigned long long rest = sample;
  ROICROP_UNROLL
  for (int a = 0; a < 3; ++a) {
    const Index count = (bin.end[a] - bin.begin[a]) / 2;
    if (count == 0) continue;
    bin.begin[a] += 2 * Index(rest % count);
    bin.end[a] = bin.begin[a] + 2;
    rest /= count;
  }
  return bin;
}

template <class Sum, class Weight, class Read>
ROICROP_INLINE Sum bin_mean(const BoxTables<Weight>& t, Bin bin, Read read) {
  Sum sum = {};
  ROICROP_ROLLED
  for (Index c = t.z.starts[bin.k]; c < t.z.starts[bin.k + 1]; ++c) {
    const Index plane = t.z.index[c] * t.z.voxel_stride;
    sum += t.z.weight[c] * blend_plane<Sum>(t.x, t.y, bin.i, bin.j, plane, read);
  }
  return sum;
}

// Between the pair of taps at `tap`. Equal neighbours give their very value, so that the samples of
// a flat region tie.
template <class Weight, class ValueAt>
ROICROP_INLINE Weight between(const TapTable<Weight>& table, Index tap, ValueAt value_at) {
  const Weight near = table.weight[tap], far = table.weight[tap + 1];
  const Weight low = near != 0 ? value_at(table.index[tap] * table.voxel_stride) : 0;
  const Weight high = far != 0 ? value_at(table.index[tap + 1] * table.voxel_stride) : low;
  return low == high ? low : near * low + far * high;
}

// The greatest sample of a bin, or the first on a tie. A NaN is greatest, so that it shows.
template <class Weight, class Read>
ROICROP_INLINE Weight bin_greatest(const BoxTables<Weight>& t, Bin bin, Index& chosen, Read read) {
  const Span span = span_of(t, bin);
  Weight greatest = 0;
  Index sample = 0;
  chosen = 0;
  for (Index c = span.begin[2]; c < span.end[2]; c += 2) {
    for (Index b = span.begin[1]; b < span.end[1]; b += 2) {
      ROICROP_ROLLED
      for (Index a = span.begin[0]; a < span.end[0]; a += 2, ++sample) {
        const Weight value = between(t.z, c, [&](Index plane) {
          return between(t.y, b, [&](Index row) {
            return between(t.x, a, [&](Index column) { return read(plane + row + column); });
          });
        });
        if (sample == 0 || (greatest == greatest && !(value <= greatest))) {
          greatest = value;
          chosen = sample;
        }
      }
    }
  }
  return greatest;
}

// Calls add(offset, weight * amount) for each voxel that the span's taps weigh.
template <class Weight, class Sum, class Add>
ROICROP_INLINE void spread(const BoxTables<Weight>& t, const Span& span, Sum amount, Add add) {
  ROICROP_ROLLED
  for (Index c = span.begin[2]; c < span.end[2]; ++c) {
    ROICROP_ROLLED
    for (Index b = span.begin[1]; b < span.end[1]; ++b) {
      const Weight weight = t.z.weight[c] * t.y.weight[b];
      if (weight == 0) continue;
      const Index row = t.z.index[c] * t.z.voxel_stride + t.y.index[b] * t.y.voxel_stride;
      const Sum line = weight * amount;
      ROICROP_ROLLED
      for (Index a = span.begin[0]; a < span.end[0]; ++a) {
        if (t.x.weight[a] != 0) add(row + t.x.index[a] * t.x.voxel_stride, t.x.weight[a] * line);
      }
    }
  }
}

}  // namespace roicrop
