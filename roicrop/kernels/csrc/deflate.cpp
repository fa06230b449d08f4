#include "deflate.h"

#include <algorithm>
#include <cstring>

namespace roicrop {
namespace {

// No header is this long, so none is read past the data's end.
constexpr std::int64_t kHeaderBytes = 640;
constexpr int kLengthSymbols = 19, kEndOfBlock = 256, kMaxBits = 15, kMaxLengthBits = 7;
constexpr int kLengthOrder[kLengthSymbols] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                              11, 4,  12, 3, 13, 2, 14, 1, 15};

struct Bits {
  const std::uint8_t* data;
  std::int64_t at;

  // The next 57 bits or more.
  std::uint64_t peek() const {
    std::uint64_t word;
    std::memcpy(&word, data + (at >> 3), sizeof word);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word >> (at & 7);
  }

  int take(int count) {
    const int value = int(peek() & ((1u << count) - 1));
    at += count;
    return value;
  }
};

// A code of this many bits takes this share of all 2^15 codes. A usable set takes them all.
constexpr int kAllCodes = 1 << kMaxBits;
constexpr int share(int bits) { return bits ? kAllCodes >> bits : 0; }

// The shares of each four lengths of three bits, since most bits of a stream fail that test.
struct Shares {
  int of[1 << 12];
  constexpr Shares() : of() {
    for (int n = 0; n < 1 << 12; ++n) {
      of[n] = share(n & 7) + share(n >> 3 & 7) + share(n >> 6 & 7) + share(n >> 9);
    }
  }
};
constexpr Shares kShares;

// Codes are given out in order of length, and within a length in order of symbol.
int next_symbol(Bits& bits, const int (&lengths)[kLengthSymbols]) {
  int rank = 0;
  for (int length = 1; length <= kMaxLengthBits; ++length) {
    rank = 2 * rank + bits.take(1);
    for (int symbol = 0; symbol < kLengthSymbols; ++symbol) {
      if (lengths[symbol] == length && rank-- == 0) return symbol;
    }
  }
  return 0;  // not reached, since the set is whole
}

bool codes_are_usable(Bits bits, std::uint64_t packed_lengths, int literals, int distances) {
  int lengths[kLengthSymbols];
  for (int n = 0; n < kLengthSymbols; ++n) lengths[kLengthOrder[n]] = packed_lengths >> 3 * n & 7;

  int literal_share = 0, distance_share = 0, length = -1;
  for (int n = 0; n < literals + distances;) {
    const int symbol = next_symbol(bits, lengths);
    int repeats = 1;
    if (symbol == 16) {
      repeats = 3 + bits.take(2);
    } else if (symbol > 16) {
      repeats = symbol == 17 ? 3 + bits.take(3) : 11 + bits.take(7);
      length = 0;
    } else {
      length = symbol;
    }
    if (length < 0 || n + repeats > literals + distances) return false;
    for (; repeats > 0; --repeats, ++n) {
      if (n == kEndOfBlock && length == 0) return false;
      (n < literals ? literal_share : distance_share) += share(length);
    }
    if (literal_share > kAllCodes) return false;
  }
  return literal_share == kAllCodes &&
         (distance_share == kAllCodes || distance_share == share(1) || distance_share == 0);
}

bool is_header(Bits bits) {
  const int start = bits.take(17);
  const int literals = 257 + (start >> 3 & 31), distances = 1 + (start >> 8 & 31);
  if (literals > 286 || distances > 30) return false;
  const int length_bits = 3 * (4 + (start >> 13));
  const std::uint64_t packed = bits.peek() & ((std::uint64_t(1) << length_bits) - 1);
  int taken = 0;
  for (int shift = 0; shift < 60; shift += 12) taken += kShares.of[packed >> shift & 4095];
  bits.at += length_bits;
  return taken == kAllCodes && codes_are_usable(bits, packed, literals, distances);
}

}  // namespace

std::int64_t find_deflate_block(const std::uint8_t* data, std::int64_t size, std::int64_t from) {
  constexpr int kStep = 48;
  const std::int64_t end = 8 * (size - kHeaderBytes);
  for (std::int64_t at = std::max<std::int64_t>(from, 0); at < end; at += kStep) {
    // Such a header starts with the bits 0, 0 and 1.
    const std::uint64_t word = Bits{data, at}.peek();
    std::uint64_t starts = ~word & ~word >> 1 & word >> 2 & ((std::uint64_t(1) << kStep) - 1);
    for (; starts; starts &= starts - 1) {
      const std::int64_t bit = at + __builtin_ctzll(starts);
      if (is_header({data, bit})) return bit;
    }
  }
  return -1;
}

}  // namespace roicrop
