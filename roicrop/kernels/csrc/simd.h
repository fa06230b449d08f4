// Vectors of ROICROP_LANES floats, in the compiler's vector types, so that one source serves every
// instruction set.
#pragma once

#include <utility>

#include "sampling.h"

namespace roicrop {
namespace {

constexpr int kLanes = ROICROP_LANES;
using Lanes = std::make_integer_sequence<int, kLanes>;
using Floats = float __attribute__((vector_size(kLanes * 4)));
using Ints = int __attribute__((vector_size(kLanes * 4)));

// Written lane by lane, which GCC turns into one widening load; __builtin_convertvector on a
// narrow vector gives it half a dozen instructions.
template <class T, int... kLane>
ROICROP_INLINE Floats widen(const T* from, std::integer_sequence<int, kLane...>) {
  if constexpr (sizeof(T) < 4) {
    return __builtin_convertvector(Ints{from[kLane]...}, Floats);
  } else {
    typedef T Stored __attribute__((vector_size(kLanes * sizeof(T))));
    Stored stored;
    __builtin_memcpy(&stored, from, sizeof stored);
    return __builtin_convertvector(stored, Floats);
  }
}

template <class T>
ROICROP_INLINE Floats load(const T* from) {
  return widen(from, Lanes{});
}

ROICROP_INLINE void store(float* to, Floats value) { __builtin_memcpy(to, &value, sizeof value); }

// Lane i of the result is lane Pattern::pick(i) of `a` followed by `b`.
template <class Pattern, int... kLane>
ROICROP_INLINE Floats shuffle(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::pick(kLane)...);
#else
  return __builtin_shuffle(a, b, Ints{Pattern::pick(kLane)...});
#endif
}

// Interleaves the lower or upper halves of each group of four lanes.
template <int kUpper>
struct Zip {
  static constexpr int pick(int i) { return i / 4 * 4 + kUpper * 2 + i % 4 / 2 + i % 2 * kLanes; }
};

// Alternates the even or odd blocks of kBlock lanes.
template <int kBlock, int kOdd>
struct Blocks {
  static constexpr int pick(int i) {
    return (i & kBlock ? kLanes + i - kBlock : i) + kOdd * kBlock;
  }
};

template <int kBlock>
ROICROP_INLINE void swap_blocks(Floats (&rows)[kLanes]) {
  if constexpr (kBlock < kLanes) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      if (i & kBlock) continue;
      const Floats a = rows[i], b = rows[i | kBlock];
      rows[i] = shuffle<Blocks<kBlock, 0>>(a, b, Lanes{});
      rows[i | kBlock] = shuffle<Blocks<kBlock, 1>>(a, b, Lanes{});
    }
    swap_blocks<kBlock * 2>(rows);
  }
}

// Transposes each 4x4 block, then the blocks. Every shuffle is one instruction on x86.
ROICROP_INLINE void transpose(Floats (&rows)[kLanes]) {
#pragma GCC unroll 4
  for (int i = 0; i < kLanes; i += 4) {
    const Floats a = shuffle<Zip<0>>(rows[i], rows[i + 2], Lanes{});
    const Floats b = shuffle<Zip<1>>(rows[i], rows[i + 2], Lanes{});
    const Floats c = shuffle<Zip<0>>(rows[i + 1], rows[i + 3], Lanes{});
    const Floats d = shuffle<Zip<1>>(rows[i + 1], rows[i + 3], Lanes{});
    rows[i] = shuffle<Zip<0>>(a, c, Lanes{});
    rows[i + 1] = shuffle<Zip<1>>(a, c, Lanes{});
    rows[i + 2] = shuffle<Zip<0>>(b, d, Lanes{});
    rows[i + 3] = shuffle<Zip<1>>(b, d, Lanes{});
  }
  swap_blocks<4>(rows);
}

}  // namespace
}  // namespace roicrop
