// Turning a patch indexed [z, y, x] into one indexed [x, y, z].
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace roicrop {

// A patch's sides are often powers of two, at which its rows would evict each other from the
// cache. So each square goes through a small copy, and every row is read and written in one piece.
template <class T>
void reverse_axes(const T* from, std::int64_t depth, std::int64_t height, std::int64_t width,
                  T* to) {
  constexpr std::int64_t kSide = 16;
  T square[kSide][kSide];
  for (std::int64_t x = 0; x < width; x += kSide) {
    for (std::int64_t y = 0; y < height; ++y) {
      for (std::int64_t z = 0; z < depth; z += kSide) {
        const T* in = from + (z * height + y) * width + x;
        T* out = to + (x * height + y) * depth + z;
        const auto move = [&](std::int64_t rows, std::int64_t columns) {
          for (std::int64_t k = 0; k < rows; ++k) {
            std::memcpy(square[k], in + k * height * width, columns * sizeof(T));
          }
          for (std::int64_t i = 0; i < columns; ++i) {
            for (std::int64_t k = 0; k < rows; ++k) out[i * height * depth + k] = square[k][i];
          }
        };
        if (z + kSide <= depth && x + kSide <= width) {
          move(kSide, kSide);  // which the compiler unrolls
        } else {
          move(std::min(kSide, depth - z), std::min(kSide, width - x));
        }
      }
    }
  }
}

}  // namespace roicrop
