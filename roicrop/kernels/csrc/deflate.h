// Finding where a block may start in the middle of a deflate stream (RFC 1951, section 3.2.7).
#pragma once

#include <cstdint>

namespace roicrop {

// Returns the first bit from `from` on at which the data reads as the header of a block that has
// its own codes and is not the last, or -1. Other data reads that way now and then.
std::int64_t find_deflate_block(const std::uint8_t* data, std::int64_t size, std::int64_t from);

}  // namespace roicrop
