// What is done to a patch's values after sampling, each in one pass.
#pragma once

#include "simd.h"
#include "tasks.h"

namespace roicrop {
namespace {

using Doubles = double __attribute__((vector_size(kLanes * 8)));

// NaN stays NaN. It takes a float or a vector of them.
template <class Value>
ROICROP_INLINE Value clipped(Value value, float low, float high) {
  value = low > value ? Value{} + low : value;
  return high < value ? Value{} + high : value;
}

void rescale(float* values, Index size, Rescale by) {
  for (Index n = 0; n < size; ++n) {
    const float value = clipped(values[n], by.low, by.high);
    values[n] = float((value - by.offset) / by.scale * by.span + by.start);
  }
}

// The values from `n` on, clipped, with NaN for those that do not count or lie past the end.
ROICROP_INLINE Floats counted_values(const Counted& counted, Index n) {
  Floats values, marks = Floats{} + 1;
  if (n + kLanes <= counted.size) {
    values = load(counted.values + n);
    if (counted.among) marks = load(counted.among + n);
  } else {
    for (int lane = 0; lane < kLanes; ++lane) {
      const bool is_there = n + lane < counted.size;
      values[lane] = is_there ? counted.values[n + lane] : 0;
      marks[lane] = is_there && (!counted.among || counted.among[n + lane]);
    }
  }
  const Floats kept = clipped(values, counted.low, counted.high);
  Ints counts = (marks != 0) & (kept - kept == 0);  // the difference is NaN unless it is finite
  if (!counted.zeros) counts &= values != 0;
  if (!counted.negatives) counts &= values >= 0;
  return counts ? kept : Floats{} + not_a_number();
}

Moments moments(const Counted& counted) {
  // The sums are taken about the first value, so that a large offset costs no precision.
  float first = not_a_number();
  Index n = 0;
  for (; n < counted.size; n += kLanes) {
    const Floats values = counted_values(counted, n);
    for (int lane = 0; lane < kLanes && first != first; ++lane) first = values[lane];
    if (first == first) break;
  }
  Floats least = Floats{} + first, greatest = least;
  Doubles sums = {}, squares = {};
  Ints counts = {};
  for (; n < counted.size; n += kLanes) {
    Floats values = counted_values(counted, n);
    counts -= values == values;
    values = values == values ? values : Floats{} + first;
    least = values < least ? values : least;
    greatest = values > greatest ? values : greatest;
    const Doubles offsets = __builtin_convertvector(values, Doubles) - double(first);
    sums += offsets;
    squares += offsets * offsets;
  }
  Moments found = {0, first, first, 0, 0};
  double sum = 0, square = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    found.count += counts[lane];
    found.least = least[lane] < found.least ? least[lane] : found.least;
    found.greatest = greatest[lane] > found.greatest ? greatest[lane] : found.greatest;
    sum += sums[lane];
    square += squares[lane];
  }
  if (found.count == 0) return found;
  const double offset = sum / double(found.count);
  const double variance = square / double(found.count) - offset * offset;
  found.mean = first + offset;
  found.deviation = variance > 0 ? __builtin_sqrt(variance) : 0;
  return found;
}

template <class T, int kLowest, int kHighest>
Losses round_into(const float* __restrict values, Index size, T* __restrict out) {
  // A float this large has no fraction, so adding it rounds, and a half to the even number.
  constexpr float kWhole = 3 << 22;
  int missing = 0, beyond = 0;
  for (Index n = 0; n < size; ++n) {
    const float value = values[n], whole = value + kWhole - kWhole;
    missing |= value != value;
    beyond |= (whole < kLowest) | (whole > kHighest);
    out[n] = T(int(clipped(value != value ? 0 : whole, kLowest, kHighest)));
  }
  return {missing != 0, beyond != 0};
}

Losses round_to_integers(const float* values, Index size, Stored type, void* out) {
  if (type == Stored::kInt16) {
    return round_into<short, -32768, 32767>(values, size, static_cast<short*>(out));
  }
  if (type == Stored::kUInt16) {
    return round_into<unsigned short, 0, 65535>(values, size, static_cast<unsigned short*>(out));
  }
  return round_into<unsigned char, 0, 255>(values, size, static_cast<unsigned char*>(out));
}

}  // namespace
}  // namespace roicrop
