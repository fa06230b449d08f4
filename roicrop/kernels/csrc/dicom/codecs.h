// Decoders of one grey frame. Each returns false, and may have written anything to `pixels`, unless
// the stream is whole and has the frame's size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace roicrop::dicom {

struct Frame {
  std::size_t rows, columns;
  std::size_t pixel_bytes;  // each pixel is little-endian
  bool is_signed;
  int bits_stored;
  std::uint8_t* pixels;
};

// ITU-T T.81, annex H. libjpeg only warns of a damaged stream, and its bindings drop the warning.
bool decode_lossless_jpeg(std::string_view stream, const Frame& frame);

// PS3.5, annex G.
bool decode_rle(std::string_view stream, const Frame& frame);

}  // namespace roicrop::dicom
