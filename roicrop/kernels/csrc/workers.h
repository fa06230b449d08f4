// What the drivers share: threads, and each thread's scratch memory.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "tasks.h"

namespace roicrop {

inline int useful_threads(double samples, int threads) {
  constexpr double kSamplesPerThread = 1 << 16;  // fewer take less time than a thread's start
  return int(std::clamp(samples / kSamplesPerThread, 1.0, double(threads)));
}

// Each thread makes a worker, and calls it with items until none is left.
template <class MakeWorker>
void share_out(Index items, int threads, MakeWorker make_worker) {
  std::atomic<Index> next{0};
  std::exception_ptr failure;
  std::mutex failure_lock;
  const auto work = [&] {
    try {
      auto worker = make_worker();
      for (Index item; (item = next++) < items;) worker(item);
    } catch (...) {
      const std::lock_guard<std::mutex> guard(failure_lock);
      failure = std::current_exception();
    }
  };

  // Threads last for one call, so a process that forks inherits no pool.
  std::vector<std::thread> helpers;
  helpers.reserve(threads);
  try {
    while (Index(helpers.size()) + 1 < std::min<Index>(threads, items)) helpers.emplace_back(work);
  } catch (const std::system_error&) {
    // At the limit on threads, those that did start share the work.
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

class Scratch {
 public:
  // Runs the separable kernel. No output row's taps span more than `widest_span` rows.
  void run(SeparableTask task, Index widest_span, const Kernels& kernels) {
    // An odd number of cache lines keeps the rows out of each other's cache sets.
    task.pitch = ((task.column.high - task.column.low + kLine - 1) / kLine | 1) * kLine;
    task.ring_rows = 1;
    while (task.ring_rows < widest_span) task.ring_rows *= 2;
    task.ring = aligned(ring_, task.ring_rows * task.pitch);
    task.lines = aligned(lines_, kernels.lanes * task.pitch);
    task.columns = aligned(columns_, kernels.lanes * task.pitch);
    ring_tags_.resize(task.ring_rows);
    task.ring_tags = ring_tags_.data();
    kernels.separable(task);
  }

  // Room for `count` floats that starts a cache line. It lasts until the next call.
  float* floats(Index count) { return aligned(ring_, count); }

 private:
  static constexpr Index kLine = 16;  // floats in a cache line, and in the widest vector

  static float* aligned(std::vector<float>& buffer, Index count) {
    buffer.resize(count + kLine);
    const auto address = reinterpret_cast<std::uintptr_t>(buffer.data()) / sizeof(float);
    return buffer.data() + (kLine - address % kLine);
  }

  std::vector<float> ring_, lines_, columns_;
  std::vector<Index> ring_tags_;
};

}  // namespace roicrop
