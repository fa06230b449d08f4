#include "driver.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#include "tables.h"

namespace roicrop {

namespace {

constexpr Index kPitchUnit = 16;       // floats in a cache line, and in the widest vector
constexpr Index kPartsPerThread = 4;   // evens out parts that cost more than others
constexpr double kSamplesPerThread = 1 << 16;  // fewer take less time than a thread's start

// The volume's axes from the fastest in memory to the slowest. The stride of an axis of one voxel
// means nothing.
Order memory_order(const Source& source) {
  Order order = {0, 1, 2};
  const auto key = [&](int a) {
    const Axis& axis = source.axes[a];
    return std::pair(axis.first == axis.last, std::abs(axis.stride));
  };
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return key(a) < key(b); });
  return order;
}

// One thread's tables and scratch memory.
class Worker {
 public:
  Worker(const Batch& batch, const Kernels& kernels) : batch_(batch), kernels_(kernels) {}

  // Samples one of the `parts` parts of one channel of one box.
  void run(Index patch, Index part, Index parts, float* patches) {
    const Index channels = Index(batch_.channels.size());
    const Source& source = batch_.channels[patch % channels];
    const Box& box = batch_.boxes[patch / channels];
    const Index(&size)[3] = batch_.size;
    float* out = patches + patch * size[0] * size[1] * size[2];
    if (const auto along = aligned_axes(box, size)) {
      run_separable(source, box, *along, out, part, parts);
    } else {
      const Index rows = size[1] * size[2];
      kernels_.general({&source, &box, batch_.interp, size[0], size[1], rows * part / parts,
                        rows * (part + 1) / parts, out});
    }
  }

 private:
  void run_separable(const Source& source, const Box& box, const Order& along, float* out,
                     Index part, Index parts) {
    const Index(&size)[3] = batch_.size;
    const Index out_strides[3] = {1, size[0], size[0] * size[1]};
    const Order order = memory_order(source);
    const int split = size[along[order[2]]] >= parts ? 2 : 1;

    Table tables[3];
    for (int level = 0; level < 3; ++level) {
      const int a = order[level], p = along[a];
      const Index begin = level == split ? size[p] * part / parts : 0;
      const Index end = level == split ? size[p] * (part + 1) / parts : size[p];
      if (begin == end) return;
      const AxisMap map = {box.patch_to_voxel[a][p], box.patch_to_voxel[a][3], box.samples[p]};
      tables[level] = builders_[level].build(source.axes[a], map, begin, end, batch_.interp,
                                             source.values.extend_edge);
      tables[level].out_stride = out_strides[p];
      out += begin * out_strides[p];
    }

    SeparableTask task{};
    task.source = &source;
    task.column = tables[0];
    task.row = tables[1];
    task.plane = tables[2];
    task.labels = batch_.interp == kLabel;
    task.out = out;
    // An odd number of cache lines keeps the rows out of each other's cache sets.
    task.pitch = ((task.column.high - task.column.low + kPitchUnit - 1) / kPitchUnit | 1) * kPitchUnit;
    task.ring_rows = 1;
    while (task.ring_rows < builders_[1].widest_span()) task.ring_rows *= 2;
    task.ring = aligned(ring_, task.ring_rows * task.pitch);
    task.lines = aligned(lines_, kernels_.lanes * task.pitch);
    task.columns = aligned(columns_, kernels_.lanes * task.pitch);
    ring_tags_.resize(task.ring_rows);
    task.ring_tags = ring_tags_.data();
    kernels_.separable(task);
  }

  static float* aligned(std::vector<float>& buffer, Index count) {
    buffer.resize(count + kPitchUnit);
    const auto address = reinterpret_cast<std::uintptr_t>(buffer.data()) / sizeof(float);
    return buffer.data() + (kPitchUnit - address % kPitchUnit);
  }

  const Batch& batch_;
  const Kernels& kernels_;
  TableBuilder builders_[3];
  std::vector<float> ring_, lines_, columns_;
  std::vector<Index> ring_tags_;
};

int useful_threads(const Batch& batch, int threads) {
  double samples = 0;
  for (const Box& box : batch.boxes) {
    double count = double(batch.channels.size());
    for (int p = 0; p < 3; ++p) count *= double(batch.size[p]) * double(box.samples[p]);
    samples += count;
  }
  return int(std::clamp(samples / kSamplesPerThread, 1.0, double(threads)));
}

}  // namespace

void sample_batch(const Batch& batch, float* out, const Kernels& kernels, int threads) {
  const Index patches = Index(batch.boxes.size() * batch.channels.size());
  if (patches == 0) return;
  threads = useful_threads(batch, threads);
  const Index parts = threads == 1 ? 1 : (threads * kPartsPerThread + patches - 1) / patches;

  std::atomic<Index> next{0};
  std::exception_ptr failure;
  std::mutex failure_lock;
  const auto work = [&] {
    try {
      Worker worker(batch, kernels);
      for (Index item; (item = next++) < patches * parts;) {
        worker.run(item / parts, item % parts, parts, out);
      }
    } catch (...) {
      const std::lock_guard<std::mutex> guard(failure_lock);
      failure = std::current_exception();
    }
  };

  // Threads last for one call, so a process that forks inherits no pool.
  std::vector<std::thread> helpers;
  helpers.reserve(threads);
  try {
    while (int(helpers.size()) + 1 < threads) helpers.emplace_back(work);
  } catch (const std::system_error&) {
    // At the limit on threads, those that did start share the work.
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace roicrop
