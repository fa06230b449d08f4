// The usual GPU RoIAlign, as a baseline: a thread for each output, float32 geometry, and eight
// reads for each sample. It serves only boxes inside the volume, so it pays for no border rule.
namespace roicrop {

using Index = long long;

// `matrices` is (boxes, 3, 4), and `samples` is (boxes, 3).
extern "C" __global__ void eight_reads(const ROICROP_STORED* __restrict__ voxels,
                                       const float* __restrict__ matrices,
                                       const int* __restrict__ samples, float* __restrict__ out,
                                       Index width, Index height, Index patch_side, Index outputs) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x, side = unsigned(patch_side);
  if (at >= outputs) return;
  const unsigned box = at / (side * side * side);
  const float x = at % side, y = at / side % side, z = at / (side * side) % side;
  const float* m = matrices + 12 * box;
  const int gx = samples[3 * box], gy = samples[3 * box + 1], gz = samples[3 * box + 2];
  const float step_x = 1.0f / gx, step_y = 1.0f / gy, step_z = 1.0f / gz;
  const auto mix = [](float low, float high, float t) { return low + t * (high - low); };

  float sum = 0;
  for (int k = 0; k < gz; ++k) {
    for (int j = 0; j < gy; ++j) {
      for (int i = 0; i < gx; ++i) {
        const float px = x - 0.5f + (i + 0.5f) * step_x, py = y - 0.5f + (j + 0.5f) * step_y;
        const float pz = z - 0.5f + (k + 0.5f) * step_z;
        const float u = m[0] * px + m[1] * py + m[2] * pz + m[3];
        const float v = m[4] * px + m[5] * py + m[6] * pz + m[7];
        const float w = m[8] * px + m[9] * py + m[10] * pz + m[11];
        const int iu = int(u), iv = int(v), iw = int(w);
        const auto line = [&](Index row, Index slice) {
          const ROICROP_STORED* from = voxels + (slice * height + row) * width + iu;
          return mix(from[0], from[1], u - iu);
        };
        sum += mix(mix(line(iv, iw), line(iv + 1, iw), v - iv),
                   mix(line(iv, iw + 1), line(iv + 1, iw + 1), v - iv), w - iw);
      }
    }
  }
  out[at] = sum * (step_x * step_y * step_z);
}

}  // namespace roicrop
