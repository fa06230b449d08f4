#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <vector>

#include "codecs.h"

namespace roicrop::dicom {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

using Samples = std::vector<std::uint16_t>;

enum Marker {
  kFrame = 0xC3, kTables = 0xC4, kFirstRestart = 0xD0, kStart = 0xD8, kEnd = 0xD9, kScan = 0xDA,
  kRestartInterval = 0xDD, kFirstApplication = 0xE0, kComment = 0xFE,
};

// Codes of up to this many bits take one look-up.
constexpr int kShortBits = 10;
// Some encoders flush a byte or two more than their last code needs.
constexpr std::size_t kSpareBytes = 2;

int byte_at(std::string_view data, std::size_t at) {
  return at < data.size() ? std::uint8_t(data[at]) : 0;
}

std::size_t word_at(std::string_view data, std::size_t at) {
  return byte_at(data, at) << 8 | byte_at(data, at + 1);
}

// A Huffman code stands for the number of bits of a difference, and those bits follow it.
struct Code {
  std::uint8_t total_bits = 0;  // with those that follow; 0 where there is no such code
  std::uint8_t following_bits = 0;
  std::uint16_t half = 0;      // following bits below this mean a negative difference
  std::uint16_t mask = 0;      // of the following bits
  std::uint16_t negative = 0;  // what is then added to them

  Code() = default;
  Code(int length, int category) {
    // Category 16 is the difference 32768 alone, and no bits follow it.
    following_bits = category % 16;
    total_bits = length + following_bits;
    mask = (1 << following_bits) - 1;
    half = category == 16 ? 1 : (mask + 1) / 2;
    negative = category == 16 ? 0x8000 : -mask;
  }
};

class Huffman {
 public:
  // Takes the counts of codes of each length, and then their categories.
  static std::optional<Huffman> from(std::string_view table) {
    Huffman huffman;
    std::size_t at = 16;
    unsigned bits = 0;
    for (int length = 1; length <= 16; ++length, bits <<= 1) {
      for (int left = byte_at(table, length - 1); left; --left, ++bits) {
        const int category = byte_at(table, at++);
        if (category > 16 || bits >> length) return std::nullopt;
        if (length > kShortBits) {
          huffman.long_.push_back({length, bits, Code(length, category)});
        } else {
          const int spare = kShortBits - length;
          std::fill_n(huffman.short_.begin() + (bits << spare), 1 << spare, Code(length, category));
        }
      }
    }
    return huffman;
  }

  // Reads differences from bit `at` on, and returns the bit after them. `data` must go on for
  // 4 bytes a difference and 8 more. Bits that are no code give nothing.
  std::optional<std::size_t> read(const std::uint8_t* data, std::size_t at, Samples& out) const {
    std::uint64_t bits = 0;
    const auto next = [&](std::uint16_t& difference) {
      const Code* code = &short_[bits >> (64 - kShortBits)];
      const bool is_long = !code->total_bits;
      if (is_long && !(code = long_code(bits))) return false;
      const std::uint16_t value = (bits >> (64 - code->total_bits)) & code->mask;
      difference = value + (code->negative & -int(value < code->half));
      at += code->total_bits;
      bits = is_long ? bits_at(data, at) : bits << code->total_bits;
      return true;
    };
    // One load has 57 bits or more, which a short code leaves enough of for any other.
    for (std::size_t n = 0; n < out.size(); n += 2) {
      bits = bits_at(data, at);
      if (!next(out[n]) || (n + 1 < out.size() && !next(out[n + 1]))) return std::nullopt;
    }
    return at;
  }

 private:
  struct LongCode {
    int length;
    unsigned bits;
    Code code;
  };

  static std::uint64_t bits_at(const std::uint8_t* data, std::size_t at) {
    std::uint64_t bits;
    std::memcpy(&bits, data + at / 8, 8);
    return __builtin_bswap64(bits) << at % 8;
  }

  const Code* long_code(std::uint64_t bits) const {
    for (const LongCode& each : long_) {
      if (bits >> (64 - each.length) == each.bits) return &each.code;
    }
    return nullptr;
  }

  std::array<Code, 1 << kShortBits> short_;
  std::vector<LongCode> long_;
};

struct Scan {
  std::optional<Huffman> huffman;
  int precision = 0, predictor = 0;
  std::size_t restart_rows = 0;  // the rows from one restart marker to the next, if there are any
  std::size_t data_start = 0;
};

// Returns nothing for any but one component of the frame's size, with no point transform.
std::optional<Scan> read_header(std::string_view stream, const Frame& frame) {
  if (word_at(stream, 0) != 0xFF00 + kStart) return std::nullopt;
  Scan scan;
  std::array<std::string_view, 4> tables;
  for (std::size_t at = 2; byte_at(stream, at) == 0xFF;) {
    while (byte_at(stream, at) == 0xFF) ++at;
    const int marker = byte_at(stream, at);
    const std::size_t length = word_at(stream, at + 1);
    if (length < 2 || at + 1 + length > stream.size()) break;
    std::string_view body = stream.substr(at + 3, length - 2);
    at += 1 + length;

    if (marker == kFrame) {
      if (word_at(body, 1) != frame.rows || word_at(body, 3) != frame.columns) break;
      if (byte_at(body, 5) != 1) break;
      scan.precision = byte_at(body, 0);
    } else if (marker == kTables) {
      while (!body.empty()) {
        std::size_t size = 17;
        for (int n = 1; n <= 16; ++n) size += byte_at(body, n);
        if (size > body.size()) return std::nullopt;
        if (byte_at(body, 0) < 4) tables[byte_at(body, 0)] = body.substr(1, size - 1);
        body.remove_prefix(size);
      }
    } else if (marker == kRestartInterval) {
      if (word_at(body, 0) % frame.columns) break;
      scan.restart_rows = word_at(body, 0) / frame.columns;
    } else if (marker == kScan) {
      const int table = byte_at(body, 2) >> 4;
      scan.predictor = byte_at(body, 3);
      scan.data_start = at;
      if (body.size() != 6 || table > 3 || byte_at(body, 5)) break;
      if (scan.predictor < 1 || scan.predictor > 7 || scan.precision < 2) break;
      if ((scan.huffman = Huffman::from(tables[table]))) return scan;
      break;
    } else if (marker < kFirstApplication || marker > kComment) {
      break;
    }
  }
  return std::nullopt;
}

// Copies the coded bytes from `at` on, less the zero after each 0xFF. Returns the marker that ends
// them, with `at` after it, or 0 if none does.
int unstuff(std::string_view stream, std::size_t& at, std::vector<std::uint8_t>& coded) {
  coded.clear();
  for (;;) {
    const std::size_t found = stream.find('\xFF', at);
    if (found == stream.npos) return 0;
    coded.insert(coded.end(), stream.begin() + at, stream.begin() + found);
    at = stream.find_first_not_of('\xFF', found);
    if (at == stream.npos) return 0;
    if (const int marker = byte_at(stream, at++)) return marker;
    coded.push_back(0xFF);
  }
}

// Turns a row of differences into samples. All sums are modulo 2^16.
template <class Predict>
void add_predictions(Samples& row, const Samples& above, Predict predict) {
  std::uint16_t left = row[0];
  for (std::size_t n = 1; n < row.size(); ++n) {
    row[n] = left = row[n] + predict(left, above[n], above[n - 1]);
  }
}

void add_predictions(Samples& row, const Samples& above, int predictor) {
  const auto add = [&](auto predict) { add_predictions(row, above, predict); };
  // The standard's names: a lies to the left, b above, and c above a.
  switch (predictor) {
    case 1: return add([](int a, int, int) { return a; });
    case 2: return add([](int, int b, int) { return b; });
    case 3: return add([](int, int, int c) { return c; });
    case 4: return add([](int a, int b, int c) { return a + b - c; });
    case 5: return add([](int a, int b, int c) { return a + ((b - c) >> 1); });
    case 6: return add([](int a, int b, int c) { return b + ((a - c) >> 1); });
    default: return add([](int a, int b, int) { return (a + b) >> 1; });
  }
}

// Returns whether every sample fits the precision.
bool store(const Samples& row, int precision, std::size_t pixel_bytes, std::uint8_t* out) {
  std::uint16_t any = 0;
  for (const std::uint16_t sample : row) any |= sample;
  if (pixel_bytes == 1) {
    std::copy(row.begin(), row.end(), out);
  } else {
    std::memcpy(out, row.data(), 2 * row.size());
  }
  return !(any >> precision);
}

}  // namespace

bool decode_lossless_jpeg(std::string_view stream, const Frame& frame) {
  const std::optional<Scan> scan = read_header(stream, frame);
  if (!scan || frame.pixel_bytes > 2 || scan->precision > 8 * int(frame.pixel_bytes)) return false;
  // Decoders differ on which bit is then the sign.
  if (frame.is_signed && scan->precision < frame.bits_stored) return false;

  Samples row(frame.columns), above(frame.columns);
  std::vector<std::uint8_t> coded;
  coded.reserve(stream.size() + 4 * frame.columns + 8);
  const std::size_t interval = scan->restart_rows ? scan->restart_rows : frame.rows;
  std::size_t at = scan->data_start;
  for (std::size_t first = 0; first < frame.rows; first += interval) {
    const std::size_t stop = std::min(first + interval, frame.rows);
    const int ending = stop == frame.rows ? kEnd : kFirstRestart + int(first / interval % 8);
    if (unstuff(stream, at, coded) != ending) return false;
    const std::size_t coded_bytes = coded.size();
    coded.resize(coded_bytes + 4 * frame.columns + 8);

    std::optional<std::size_t> bit = 0;
    for (std::size_t y = first; y < stop; ++y, row.swap(above)) {
      bit = scan->huffman->read(coded.data(), *bit, row);
      if (!bit || *bit > 8 * coded_bytes) return false;
      row[0] += y == first ? 1 << (scan->precision - 1) : above[0];
      add_predictions(row, above, y == first ? 1 : scan->predictor);
      std::uint8_t* out = frame.pixels + y * frame.columns * frame.pixel_bytes;
      if (!store(row, scan->precision, frame.pixel_bytes, out)) return false;
    }
    if (coded_bytes - (*bit + 7) / 8 > kSpareBytes) return false;
  }
  return true;
}

}  // namespace roicrop::dicom
