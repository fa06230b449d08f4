// The inflater's inner loop.
//
// A noisy scan deflates to literals and short matches in no order that a processor can foresee, and
// usual inflaters lose most of their time to the branch between the two. Here one look-up takes a
// whole match, with its length and its distance, or up to two literals. Either is then a copy of 16
// bytes, from the output or from the table itself, so that there is no branch.
#pragma once

#include "codes.h"

namespace roicrop::inflate {

constexpr std::int64_t kWindow = 1 << 15;
constexpr int kCopyBytes = 16;

class Steps {
 public:
  void assign(const Code& literals_and_lengths, const Code& distances) {
    std::memset(table_, 0, sizeof table_);
    for (const Word& word : literals_and_lengths) {
      if (word.bits > kBits) break;
      if (word.symbol < kEndOfBlock) {
        add_literals(word, literals_and_lengths);
      } else if (word.symbol >= kFirstLength && word.symbol < kFirstLength + kLengthSymbols) {
        add_matches(word, distances);
      }
    }
  }

  // Inflates until a step is not in the table, or either buffer nears its end, and returns where
  // the output has got to. A whole window must lie before `out`, so that no match starts too early.
  __attribute__((always_inline)) std::uint8_t* run(Bits& from, std::uint8_t* out,
                                                   const std::uint8_t* out_end) const {
    const std::uint8_t *in = from.data + (from.at >> 3), *const in_end = from.data + from.size;
    if (in_end - in < 16) return out;
    // `word` has 64 bits of the stream. The first `count` of them come from before `in`.
    std::uint64_t word = load_word(in) >> (from.at & 7);
    unsigned count = 56 - unsigned(from.at & 7);
    in += 7;
    const Step* step = &table_[word & kMask];
    while (in_end - in >= 8 && out_end - out >= 2 * kCopyBytes) {
      word |= load_word(in) << count;
      in += 7 - count / 8, count |= 56;
      // A step takes at most 24 bits, so two leave enough for the next look-up.
#pragma GCC unroll 2
      for (int n = 0; n < 2; ++n) {
        const unsigned bits = step->bits, length = step->length, code_bits = step->code_bits;
        if (__builtin_expect(length == 0, 0)) goto stopped;
        std::uint16_t base;
        std::memcpy(&base, step->value, sizeof base);
        const std::uint64_t distance = base + ((word & ~(~0ull << bits)) >> code_bits);
        const std::uint8_t* source = step->value;
        const auto* match = reinterpret_cast<const std::uint8_t*>(std::uintptr_t(out) - distance);
        asm("" : "+r"(match), "+r"(source));  // or the compiler makes a branch of the choice
        source = code_bits ? match : source;
        word >>= bits, count -= bits;
        step = &table_[word & kMask];
        std::uint8_t bytes[kCopyBytes];
        std::memcpy(bytes, source, kCopyBytes);
        std::memcpy(out, bytes, kCopyBytes);
        out += length;
      }
    }
  stopped:
    from.at = 8 * (in - from.data) - count;
    return out;
  }

 private:
  static constexpr int kBits = 11, kMask = (1 << kBits) - 1;

  struct Step {
    std::uint8_t bits;           // all that it takes
    std::uint8_t length : 4;     // of its output; 0 if the table has no such step
    std::uint8_t code_bits : 4;  // those before the distance's extra bits; 0 for literals
    std::uint8_t value[2];       // the literals, or the distance's base
  };

  static Step make(int bits, int length, int code_bits, const void* value) {
    Step step{};
    step.bits = std::uint8_t(bits), step.length = length & 15, step.code_bits = code_bits & 15;
    std::memcpy(step.value, value, sizeof step.value);
    return step;
  }

  void put(int code, int bits, Step step) {
    for (int at = code; at <= kMask; at += 1 << bits) table_[at] = step;
  }

  void add_literals(const Word& first, const Code& code) {
    std::uint8_t pair[2] = {std::uint8_t(first.symbol), 0};
    put(first.code, first.bits, make(first.bits, 1, 0, pair));
    for (const Word& second : code) {
      const int bits = first.bits + second.bits;
      if (bits > kBits) break;
      if (second.symbol >= kEndOfBlock) continue;
      pair[1] = std::uint8_t(second.symbol);
      put(first.code | second.code << first.bits, bits, make(bits, 2, 0, pair));
    }
  }

  void add_matches(const Word& first, const Code& distances) {
    const Range lengths = length_of(first.symbol);
    const int length_bits = first.bits + lengths.extra_bits;
    for (int extra = 0; extra < 1 << lengths.extra_bits; ++extra) {
      const int length = lengths.base + extra;
      if (length >= kCopyBytes) return;
      for (const Word& second : distances) {
        const int bits = length_bits + second.bits;
        if (bits > kBits) break;
        const Range range = distance_of(second.symbol);
        // One copy cannot repeat what it writes.
        if (second.symbol >= kDistanceSymbols || range.base < length) continue;
        const auto base = std::uint16_t(range.base);
        put(first.code | extra << first.bits | second.code << length_bits, bits,
            make(bits + range.extra_bits, length, bits, &base));
      }
    }
  }

  // A copy of the last step's literals reads past it.
  Step table_[kMask + 1 + kCopyBytes / sizeof(Step)];
};

}  // namespace roicrop::inflate
