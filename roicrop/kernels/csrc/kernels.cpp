// One instruction set's build of the kernels, named by ROICROP_BUILD.
#include "general.h"
#include "label_tiles.h"
#include "masks.h"
#include "pooling.h"
#include "separable.h"
#include "values.h"

namespace roicrop {
namespace {

// Calls `run` with a value of the stored type.
template <class Run>
void with_type(Stored stored, Run run) {
  switch (stored) {
    case Stored::kUInt8: return run(static_cast<unsigned char>(0));
    case Stored::kInt8: return run(static_cast<signed char>(0));
    case Stored::kUInt16: return run(static_cast<unsigned short>(0));
    case Stored::kInt16: return run(static_cast<short>(0));
    case Stored::kUInt32: return run(0u);
    case Stored::kInt32: return run(0);
    case Stored::kFloat32: return run(0.0f);
    case Stored::kFloat64: return run(0.0);
  }
}

void separable(const SeparableTask& task) {
  with_type(task.source->stored, [&](auto zero) {
    using T = decltype(zero);
    if (task.labels) return label_planes(task, {find_votes<T>, aligned_label<T>});
    separable_planes(task, blend_slices<T>);
  });
}

void general(const GeneralTask& task) {
  with_type(task.source->stored, [&](auto zero) {
    using T = decltype(zero);
    switch (task.interp) {
      case kLabel: return label_tiles(task, read_slice<T>, label_by_rule<T>);
      case kNearest: return general_rows<kNearest, T>(task);
      case kLinear: return general_rows<kLinear, T>(task);
      case kCubic: return general_rows<kCubic, T>(task);
    }
  });
}

}  // namespace

#define ROICROP_QUOTE(name) #name
#define ROICROP_NAME(name) ROICROP_QUOTE(name)

namespace builds {
extern const Kernels ROICROP_BUILD = {
    ROICROP_NAME(ROICROP_BUILD), kLanes, separable, general, pool_boxes, rescale, moments,
    round_to_integers};
}

}  // namespace roicrop
