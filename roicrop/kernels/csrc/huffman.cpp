#include "huffman.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace roicrop {
namespace {

using Byte = std::uint8_t;
using Size = std::int64_t;

constexpr Size kBlockBytes = 1 << 18;  // each block has codes of its own
constexpr Size kHeaderBytes = 200;
constexpr int kEndOfBlock = 256, kSymbols = 285;
constexpr int kMaxBits = 13;  // so that four codes and the bits left over fit in a word

// Data goes a chunk at a time. A run is made of chunks that repeat the four bytes before them,
// which suits voxels of one, two or four bytes.
constexpr int kChunk = 16, kRunDistance = 4, kMostChunksInRun = 16;
// The codes are fitted to one chunk in so many. A prime does not keep hitting the same columns.
constexpr int kChunksPerSample = 7;

using Counts = std::array<std::uint32_t, kSymbols>;

// Some bits at the top of a word, the first lowest, with their number in the word's lowest bits.
// One look-up then gives both, and the number needs no mask to serve as a shift.
using Code = std::uint64_t;
using Codes = std::array<Code, kSymbols>;

Code code_of(std::uint64_t bits, int length) { return bits << (64 - length) | length; }

unsigned length_of(Code code) { return code & 63; }

class BitWriter {
 public:
  explicit BitWriter(Byte* out) : out_(out) {}

  // The 52 bits of four codes and 7 left over stay clear of the lengths, which take 4 bits.
  void write(std::uint64_t top_bits, unsigned length) {
    word_ = word_ >> length | top_bits;
    used_ += length;
    std::uint64_t word = word_ >> (64 - used_);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    std::memcpy(out_, &word, sizeof word);
    out_ += used_ / 8;
    used_ %= 8;
  }

  void write(Code code) { write(code, length_of(code)); }

  Byte* end() const { return out_ + (used_ > 0); }

 private:
  Byte* out_;
  std::uint64_t word_ = 0;
  unsigned used_ = 0;
};

std::uint32_t reversed(std::uint32_t bits, int length) {
  std::uint32_t result = 0;
  for (int n = 0; n < length; ++n) result = result << 1 | (bits >> n & 1);
  return result;
}

// Huffman's method, on counts that ascend. Returns each one's depth in the tree.
std::array<int, 2 * kSymbols> depths_of(const Counts& ascending) {
  std::array<std::uint32_t, 2 * kSymbols> weight;
  std::array<int, 2 * kSymbols> parent, depth;
  std::copy(ascending.begin(), ascending.end(), weight.begin());
  constexpr int kRoot = 2 * kSymbols - 2;
  for (int made = kSymbols, leaf = 0, node = kSymbols; made <= kRoot; ++made) {
    weight[made] = 0;
    for (int child = 0; child < 2; ++child) {
      const bool is_leaf = leaf < kSymbols && (node == made || weight[leaf] <= weight[node]);
      const int lightest = is_leaf ? leaf++ : node++;
      weight[made] += weight[lightest];
      parent[lightest] = made;
    }
  }
  depth[kRoot] = 0;
  for (int n = kRoot - 1; n >= 0; --n) depth[n] = depth[parent[n]] + 1;
  return depth;
}

// Every symbol gets a code, since the counts are of a sample.
Codes codes_for(const Counts& counts) {
  std::array<std::uint64_t, kSymbols> order;  // a count above its symbol
  for (int symbol = 0; symbol < kSymbols; ++symbol) {
    order[symbol] = std::uint64_t(counts[symbol]) << 16 | symbol;
  }
  std::sort(order.begin(), order.end());

  // Counting the rarest symbols as more common shortens the longest codes.
  std::array<int, kSymbols> lengths;
  for (std::uint32_t least = 1, longest = kMaxBits + 1; longest > kMaxBits; least *= 2) {
    Counts ascending;
    for (int n = 0; n < kSymbols; ++n) {
      ascending[n] = std::max<std::uint32_t>(order[n] >> 16, least);
    }
    const auto depth = depths_of(ascending);
    longest = *std::max_element(depth.begin(), depth.begin() + kSymbols);
    for (int n = 0; n < kSymbols; ++n) lengths[order[n] & 0xffff] = depth[n];
  }

  // Codes are given out in order of length, and within a length in order of symbol.
  std::uint32_t of_length[kMaxBits + 1] = {}, next[kMaxBits + 1] = {};
  for (const int length : lengths) ++of_length[length];
  for (int n = 1; n <= kMaxBits; ++n) next[n] = (next[n - 1] + of_length[n - 1]) << 1;
  Codes codes;
  for (int symbol = 0; symbol < kSymbols; ++symbol) {
    const int length = lengths[symbol];
    codes[symbol] = code_of(reversed(next[length]++, length), length);
  }
  return codes;
}

// A run's length, as its symbol and the extra bits after that.
struct RunLength {
  int symbol, extra, extra_bits;
};

RunLength run_length(int chunks) {
  const int past_three = chunks * kChunk - 3, extra_bits = 29 - __builtin_clz(past_three);
  const int symbol = kEndOfBlock + 1 + 4 * extra_bits + (past_three >> extra_bits);
  return {symbol, past_three & ((1 << extra_bits) - 1), extra_bits};
}

bool repeats(const Byte* chunk) { return std::memcmp(chunk, chunk - kRunDistance, kChunk) == 0; }

Counts sampled_counts(const Byte* begin, const Byte* end) {
  std::uint32_t of_byte[4][256] = {};  // several, so that equal bytes do not wait for each other
  std::uint32_t in_runs = 0;
  for (Size at = kChunk; at + kChunk <= end - begin; at += kChunk * kChunksPerSample) {
    if (repeats(begin + at)) {
      ++in_runs;
      continue;
    }
    for (int n = 0; n < kChunk; ++n) ++of_byte[n % 4][begin[at + n]];
  }
  Counts counts = {};
  for (const auto& some : of_byte) {
    for (int byte = 0; byte < 256; ++byte) counts[byte] += some[byte];
  }
  for (int chunks = 1; chunks <= kMostChunksInRun; ++chunks) {
    counts[run_length(chunks).symbol] += in_runs / (kMostChunksInRun * kMostChunksInRun);
  }
  counts[run_length(kMostChunksInRun).symbol] += in_runs / kMostChunksInRun;
  return counts;
}

void write_header(BitWriter& out, const Codes& codes, bool is_last) {
  constexpr int kOwnCodes = 2, kLengthSymbols = 19, kLengthBits = 4;
  const auto write_length = [&](int length) {
    out.write(code_of(reversed(length, kLengthBits), kLengthBits));
  };
  out.write(code_of(is_last, 1));
  out.write(code_of(kOwnCodes, 2));
  out.write(code_of(kSymbols - 257, 5));
  out.write(code_of(kRunDistance - 1, 5));  // the distances 1 to 4 are listed
  out.write(code_of(kLengthSymbols - 4, 4));
  // The first three would repeat a length, and are unused. The lengths 0 to 15 take four bits each.
  for (int n = 0; n < kLengthSymbols; ++n) out.write(code_of(n < 3 ? 0 : kLengthBits, 3));
  for (const Code code : codes) write_length(length_of(code));
  // A usable set needs two codes, so the distance 3 is the bit 0, and the distance 4 the bit 1.
  for (const int length : {0, 0, 1, 1}) write_length(length);
}

// `data` is the start of all that a run may refer to.
BitWriter write_block(BitWriter out, const Byte* data, const Byte* at, const Byte* end,
                      const Codes& codes) {
  const auto write_four = [&](const Byte* bytes) {
    std::uint64_t bits = 0, lengths = 0;
    for (int n = 0; n < 4; ++n) {
      const Code code = codes[bytes[n]];
      bits = bits >> length_of(code) | code;
      lengths += code;
    }
    out.write(bits, length_of(lengths));
  };
  while (end - at >= kChunk) {
    if (at == data || !repeats(at)) {
      for (int n = 0; n < kChunk; n += 4) write_four(at + n);
      at += kChunk;
      continue;
    }
    int chunks = 0;
    for (; chunks < kMostChunksInRun && end - at >= kChunk && repeats(at); ++chunks) at += kChunk;
    const RunLength run = run_length(chunks);
    out.write(codes[run.symbol]);
    out.write(code_of(run.extra, run.extra_bits));
    out.write(code_of(1, 1));
  }
  for (; at < end; ++at) out.write(codes[*at]);
  out.write(codes[kEndOfBlock]);
  return out;
}

}  // namespace

Size most_deflated_bytes(Size size) {
  return size / 8 * kMaxBits + (size / kBlockBytes + 1) * kHeaderBytes;
}

Size deflate_noise(const Byte* data, Size size, Byte* out) {
  BitWriter writer(out);
  Size done = 0;
  do {
    const Size next = std::min(done + kBlockBytes, size);
    const Codes codes = codes_for(sampled_counts(data + done, data + next));
    write_header(writer, codes, next == size);
    writer = write_block(writer, data, data + done, data + next, codes);
    done = next;
  } while (done < size);
  return writer.end() - out;
}

}  // namespace roicrop
