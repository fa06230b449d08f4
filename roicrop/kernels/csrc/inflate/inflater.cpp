#include "inflater.h"

#include <iterator>

namespace roicrop::inflate {
namespace {

constexpr int kLongestMatch = 258;
// The order in which a header gives the lengths of the code for its lengths.
constexpr int kLengthOrder[] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};

// May write up to `kCopyBytes` past the match's end.
inline void copy_match(std::uint8_t* out, int length, int distance) {
  std::uint8_t bytes[kCopyBytes];
  if (distance >= kCopyBytes) {
    for (int at = 0; at < length; at += kCopyBytes) {
      std::memcpy(out + at, out + at - distance, kCopyBytes);
    }
  } else if (8 % distance == 0) {  // runs of one value, of any type
    std::uint64_t pattern = load_word(out - distance) & (~0ull >> (64 - 8 * distance));
    for (int filled = distance; filled < 8; filled *= 2) pattern |= pattern << (8 * filled);
    for (int at = 0; at < kCopyBytes; ++at) bytes[at] = std::uint8_t(pattern >> (at % 8 * 8));
    for (int at = 0; at < length; at += kCopyBytes) std::memcpy(out + at, bytes, kCopyBytes);
  } else {
    for (int at = 0; at < kCopyBytes; ++at) out[at] = out[at - distance];
    std::memcpy(bytes, out, kCopyBytes);
    const int step = kCopyBytes / distance * distance;
    for (int at = step; at < length; at += step) std::memcpy(out + at, bytes, kCopyBytes);
  }
}

}  // namespace

// Says whether what was read from `start` on counts, and otherwise goes back. The bits past the
// input's end are made up, so nothing that they say counts, not even a fault.
inline bool Inflater::holds(Bits& from, std::int64_t start, const char* fault) {
  if (!from.overran() && !fault) return true;
  if (!from.overran()) fault_ = fault;
  from.at = start;
  return false;
}

void Inflater::use_fixed_codes() {
  if (has_fixed_codes_) return;
  std::uint8_t lengths[288];
  for (int n = 0; n < 288; ++n) lengths[n] = n < 144 ? 8 : n < 256 ? 9 : n < 280 ? 7 : 8;
  literals_and_lengths_.assign(lengths, 288);
  std::fill_n(lengths, 32, 5);
  distances_.assign(lengths, 32);
  steps_.assign(literals_and_lengths_, distances_);
  has_fixed_codes_ = true;
}

const char* Inflater::read_codes(Bits& from) {
  constexpr const char* kFault = "a block's codes are invalid";
  has_fixed_codes_ = false;
  const int literals = kFirstLength + from.take(5), all = literals + 1 + from.take(5);
  const int given = 4 + from.take(4);
  if (literals > kFirstLength + kLengthSymbols || all - literals > kDistanceSymbols) return kFault;
  std::uint8_t lengths[kFirstLength + kLengthSymbols + kDistanceSymbols] = {};
  for (int n = 0; n < given; ++n) lengths[kLengthOrder[n]] = std::uint8_t(from.take(3));
  Code of_lengths;
  if (!of_lengths.assign(lengths, int(std::size(kLengthOrder)))) return kFault;

  for (int n = 0; n < all;) {
    const int symbol = of_lengths.decode(from);
    if (symbol < 0 || (symbol == 16 && n == 0)) return kFault;
    int length = symbol, times = 1;
    if (symbol == 16) length = lengths[n - 1], times = 3 + from.take(2);
    if (symbol == 17) length = 0, times = 3 + from.take(3);
    if (symbol == 18) length = 0, times = 11 + from.take(7);
    if (n + times > all) return kFault;
    std::fill_n(lengths + n, times, length);
    n += times;
  }
  if (lengths[kEndOfBlock] == 0 || !literals_and_lengths_.assign(lengths, literals) ||
      !distances_.assign(lengths + literals, all - literals)) {
    return kFault;
  }
  steps_.assign(literals_and_lengths_, distances_);
  return nullptr;
}

bool Inflater::read_header(Bits& from) {
  const std::int64_t start = from.at;
  is_last_ = from.take(1);
  const int kind = from.take(2);
  const char* fault = nullptr;
  if (kind == 0) {
    from.at += -from.at & 7;
    stored_left_ = from.take(16);
    if ((from.take(16) ^ 0xffff) != stored_left_) fault = "a block's two lengths differ";
  } else if (kind == 1) {
    use_fixed_codes();
  } else {
    fault = kind == 2 ? read_codes(from) : "a block is of no known kind";
  }
  if (!holds(from, start, fault)) return false;
  state_ = kind == 0 ? State::kStored : State::kCoded;
  return true;
}

bool Inflater::copy_stored(Bits& from, Output& to) {
  const std::int64_t count = std::min({stored_left_, from.size - from.at / 8, to.size - to.filled});
  std::memcpy(to.data + to.filled, from.data + from.at / 8, std::size_t(count));
  from.at += 8 * count, to.filled += count, stored_left_ -= count;
  if (stored_left_ > 0) return false;
  end_block();
  return true;
}

inline __attribute__((always_inline)) bool Inflater::decode_block(Bits& input, Output& to) {
  // Copies, which the compiler need not read again after each byte that is written.
  Bits from = input;
  std::uint8_t *const first = to.data, *const end = first + to.size, *out = first + to.filled;
  bool is_whole = false;
  while (!is_whole) {
    if (out - first >= kWindow) out = steps_.run(from, out, end);
    if (end - out < kLongestMatch + kCopyBytes) break;

    // One step of any kind.
    const std::int64_t start = from.at;
    const int symbol = literals_and_lengths_.decode(from);
    const char* fault = nullptr;
    int length = 0, distance = 0;
    if (symbol < 0 || symbol >= kFirstLength + kLengthSymbols) {
      fault = "a code stands for nothing";
    } else if (symbol >= kFirstLength) {
      length = length_of(symbol).base + from.take(length_of(symbol).extra_bits);
      const int how_far = distances_.decode(from);
      if (how_far >= 0 && how_far < kDistanceSymbols) {
        distance = distance_of(how_far).base + from.take(distance_of(how_far).extra_bits);
      }
      if (distance == 0 || distance > out - first) fault = "a match has no valid distance";
    }
    if (!holds(from, start, fault)) break;
    if (length > 0) {
      copy_match(out, length, distance);
      out += length;
    } else if (symbol == kEndOfBlock) {
      end_block();
      is_whole = true;
    } else {
      *out++ = std::uint8_t(symbol);
    }
  }
  input.at = from.at, to.filled = out - first;
  return is_whole;
}

#ifdef __x86_64__
// The same code. Without BMI2, each shift by a variable count takes several instructions.
__attribute__((target("bmi,bmi2"))) bool Inflater::decode_with_bmi2(Bits& from, Output& to) {
  return decode_block(from, to);
}
#endif

void Inflater::inflate(Bits& from, Output& to, bool one_block) {
  for (bool goes_on = !fault_; goes_on && !ended();) {
    if (state_ == State::kHeader) {
      goes_on = read_header(from);
    } else if (state_ == State::kStored) {
      goes_on = copy_stored(from, to);
#ifdef __x86_64__
    } else if (__builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")) {
      goes_on = decode_with_bmi2(from, to);
#endif
    } else {
      goes_on = decode_block(from, to);
    }
    if (one_block && before_block()) break;
  }
}

}  // namespace roicrop::inflate
