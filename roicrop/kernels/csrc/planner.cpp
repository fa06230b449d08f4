#include "planner.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <stdexcept>

#include "tables.h"

namespace roicrop {

namespace {

// The tables of every aligned box, end to end.
struct Tables {
  std::vector<Index> starts, index;
  std::vector<float> weight;
  std::vector<double> inside;

  Index add(const Table& table) {
    const Index first = Index(starts.size()), taps = table.starts[table.outputs];
    for (Index i = 0; i <= table.outputs; ++i) {
      starts.push_back(Index(index.size()) + table.starts[i]);
      inside.push_back(i < table.outputs ? table.inside[i] : 0);
    }
    index.insert(index.end(), table.index, table.index + taps);
    weight.insert(weight.end(), table.weight, table.weight + taps);
    return first;
  }
};

AlignedBox aligned_box(const Batch& batch, const Plan& plan, Index patch, const Order& along,
                       TableBuilder& builder, Tables& tables) {
  const Box& box = batch.boxes[patch];
  AlignedBox aligned{};
  aligned.patch = patch;
  aligned.plain = plan.values.slope == 1 && plan.values.intercept == 0;
  for (int a = 0; a < 3; ++a) {
    const int p = along[a];
    const AxisMap map = {box.patch_to_voxel[a][p], box.patch_to_voxel[a][3], box.samples[p]};
    const Table table = builder.build(batch.channels[0].axes[a], map, 0, batch.size[p],
                                      batch.interp, plan.values.extend_edge);
    aligned.first_output[p] = tables.add(table);
    aligned.voxel_stride[p] = plan.axes[a].stride;
    aligned.plain = aligned.plain && table.all_inside;
    for (Index i = 0; p < 2 && i < table.outputs; ++i) {
      aligned.most_taps = std::max(aligned.most_taps, table.starts[i + 1] - table.starts[i]);
    }
  }
  return aligned;
}

template <class T>
Section<T> append(std::string& bytes, const std::vector<T>& items) {
  bytes.resize((bytes.size() + alignof(T) - 1) / alignof(T) * alignof(T));
  const Section<T> section = {Index(bytes.size())};
  if (!items.empty()) {
    bytes.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T));
  }
  return section;
}

// The kernels count blocks, and the voxels along an axis or in a patch's plane, in 32 bits.
void require_32_bits(double count) {
  if (count > INT_MAX) throw std::invalid_argument("the batch is too large for one launch");
}

}  // namespace

Launches plan_launches(const Batch& batch) {
  const Source& source = batch.channels[0];
  const Index(&size)[3] = batch.size;
  require_32_bits(double(size[0]) * double(size[1]) * double(size[2]));
  Plan plan{};
  plan.values = source.values;
  plan.channels = unsigned(batch.channels.size());
  plan.channel_stride = 1;
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = source.axes[a];
    require_32_bits(double(axis.size));
    plan.axes[a] = {axis.size, axis.first, axis.last, plan.channel_stride, nullptr};
    plan.channel_stride *= axis.last - axis.first + 1;
    plan.size[a] = unsigned(size[a]);
  }
  plan.tiles = unsigned((size[0] * size[1] + kBlockThreads - 1) / kBlockThreads);
  plan.runs = unsigned((size[2] + kPlanesPerThread - 1) / kPlanesPerThread);
  const Index blocks_per_box = Index(plan.tiles) * plan.runs * plan.channels;
  require_32_bits(double(blocks_per_box) * double(batch.boxes.size()));

  std::vector<AlignedBox> aligned;
  std::vector<RotatedBox> rotated;
  TableBuilder builder;
  Tables tables;
  for (Index patch = 0; patch < Index(batch.boxes.size()); ++patch) {
    if (const auto along = aligned_axes(batch.boxes[patch], size)) {
      aligned.push_back(aligned_box(batch, plan, patch, *along, builder, tables));
    } else {
      rotated.push_back({patch, batch.boxes[patch]});
    }
  }

  std::string bytes(sizeof plan, '\0');
  if (const double* positions = source.axes[2].positions) {
    plan.uneven = true;
    plan.positions = append(bytes, std::vector<double>(positions, positions + source.axes[2].size));
  }
  plan.aligned = append(bytes, aligned);
  plan.rotated = append(bytes, rotated);
  plan.inside = append(bytes, tables.inside);
  plan.starts = append(bytes, tables.starts);
  plan.index = append(bytes, tables.index);
  plan.weight = append(bytes, tables.weight);
  std::memcpy(bytes.data(), &plan, sizeof plan);
  return {std::move(bytes), Index(aligned.size()) * blocks_per_box,
          Index(rotated.size()) * blocks_per_box};
}

}  // namespace roicrop
