// Deflating noise (RFC 1951). A scan's voxels hardly ever repeat, so the search for repeats, which
// is most of a deflater's time, finds nothing. This one gives each byte a Huffman code, and looks
// only for runs of one value, as in the air around a patient.
#pragma once

#include <cstdint>

namespace roicrop {

// The room that `deflate_noise` needs for so many bytes.
std::int64_t most_deflated_bytes(std::int64_t size);

// Writes the last blocks of a stream, and returns their length.
std::int64_t deflate_noise(const std::uint8_t* data, std::int64_t size, std::uint8_t* out);

}  // namespace roicrop
