// The volume that two boxes at any angle share.
//
// One box is mapped to the unit cube. Above each point of the cube's floor, the other box fills the
// height between its lower and its upper face, both clamped to the cube. So the volume is the sum,
// over that box's faces, of the clamped height times the signed area below them. That changes
// smoothly with the boxes, so faces that coincide need no special care.
#pragma once

#include <array>
#include <cmath>

namespace roicrop {
namespace box_overlap {

using Point = std::array<double, 3>;

struct Polygon {
  // A cut adds one corner to a convex polygon, and at most half as many again to any other, which
  // rounding may make of it. Four corners and five cuts stay below this.
  Point corners[32];
  int count;
};

// Keeps the part where `sign` times the coordinate is at most `limit`.
inline void cut(const Polygon& whole, int axis, double sign, double limit, Polygon& part) {
  part.count = 0;
  for (int n = 0, before = whole.count - 1; n < whole.count; before = n++) {
    const Point &from = whole.corners[before], &to = whole.corners[n];
    const double start = sign * from[axis] - limit, end = sign * to[axis] - limit;
    if ((start > 0) != (end > 0)) {
      const double share = start / (start - end);
      Point& crossing = part.corners[part.count++];
      for (int a = 0; a < 3; ++a) crossing[a] = from[a] + share * (to[a] - from[a]);
    }
    if (!(end > 0)) part.corners[part.count++] = to;
  }
}

// The signed volume between the plane z = `level` and the part of the polygon above it.
inline double volume_above(const Polygon& polygon, double level) {
  Polygon part;
  cut(polygon, 2, -1, -level, part);
  double sum = 0;
  for (int n = 2; n < part.count; ++n) {
    const Point &a = part.corners[0], &b = part.corners[n - 1], &c = part.corners[n];
    const double twice_area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]);
    sum += twice_area * (a[2] + b[2] + c[2] - 3 * level);
  }
  return sum / 6;
}

// `edges` is a 3 x 3 matrix by rows, with an edge in each column. The cube lies about the origin.
inline double volume_in_cube(const double* center, const double* edges) {
  constexpr double kAround[4][2] = {{-0.5, -0.5}, {0.5, -0.5}, {0.5, 0.5}, {-0.5, 0.5}};
  double sum = 0;
  Polygon face, halfway;
  for (int across = 0; across < 3; ++across) {
    const int u = (across + 1) % 3, v = (across + 2) % 3;
    for (const double side : {-1.0, 1.0}) {
      face.count = 4;
      for (int n = 0; n < 4; ++n) {
        for (int a = 0; a < 3; ++a) {
          const double* row = edges + 3 * a;
          face.corners[n][a] =
              center[a] + side / 2 * row[across] + kAround[n][0] * row[u] + kAround[n][1] * row[v];
        }
      }
      for (int axis = 0; axis < 2; ++axis) {
        cut(face, axis, 1, 0.5, halfway);
        cut(halfway, axis, -1, 0.5, face);
      }
      sum += side * (volume_above(face, -0.5) - volume_above(face, 0.5));
    }
  }
  return std::abs(sum);
}

}  // namespace box_overlap
}  // namespace roicrop
