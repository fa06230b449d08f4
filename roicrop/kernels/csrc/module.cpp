// roicrop._native: checks the arrays, and runs the driver without the GIL.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "box_overlap.h"
#include "dicom/bindings.h"
#include "driver.h"
#include "histogram.h"
#include "huffman.h"
#include "inflate/bindings.h"
#include "iou_driver.h"
#include "isa.h"
#include "mask_box.h"
#include "planner.h"
#include "slab_bounds.h"
#include "roi_driver.h"
#include "transpose.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace roicrop {
namespace {

// Goes up with INTERFACE_VERSION in runtime/native.py whenever the two sides must change together.
constexpr int kInterfaceVersion = 13;

template <class T, class Shape>
using Dense = nb::ndarray<T, Shape, nb::c_contig, nb::device::cpu>;
using Voxels = nb::ndarray<nb::ro, nb::ndim<4>, nb::device::cpu>;

void require(bool condition, const char* message) {
  if (!condition) throw nb::value_error(message);
}

Stored stored_type(nb::dlpack::dtype dtype) {
  if (dtype == nb::dtype<std::uint8_t>()) return Stored::kUInt8;
  if (dtype == nb::dtype<std::int8_t>()) return Stored::kInt8;
  if (dtype == nb::dtype<std::uint16_t>()) return Stored::kUInt16;
  if (dtype == nb::dtype<std::int16_t>()) return Stored::kInt16;
  if (dtype == nb::dtype<std::uint32_t>()) return Stored::kUInt32;
  if (dtype == nb::dtype<std::int32_t>()) return Stored::kInt32;
  if (dtype == nb::dtype<float>()) return Stored::kFloat32;
  if (dtype == nb::dtype<double>()) return Stored::kFloat64;
  throw nb::type_error("no kernel reads this type of voxel");
}

const Kernels& kernels_named(const std::string& name) {
  for (const Kernels* kernels : supported_kernels()) {
    if (name == kernels->name) return *kernels;
  }
  throw nb::value_error("this processor cannot run that instruction set");
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Kernels* kernels : supported_kernels()) names.emplace_back(kernels->name);
  return names;
}

using Positions = std::optional<Dense<const double, nb::ndim<1>>>;
using Areas = std::optional<Dense<const std::int64_t, nb::shape<-1, 4>>>;
using Matrices = Dense<const double, nb::shape<-1, 4, 4>>;
using Counts = Dense<const std::int64_t, nb::shape<-1, 3>>;

std::vector<Box> boxes_of(const Matrices& patch_to_voxel, const Counts& samples) {
  require(samples.shape(0) == patch_to_voxel.shape(0), "each box needs its counts of samples");
  std::vector<Box> boxes(samples.shape(0));
  for (size_t n = 0; n < boxes.size(); ++n) {
    for (int a = 0; a < 3; ++a) {
      boxes[n].samples[a] = samples(n, a);
      require(samples(n, a) > 0, "a box needs at least one sample along each axis");
      for (int p = 0; p < 4; ++p) boxes[n].patch_to_voxel[a][p] = patch_to_voxel(n, a, p);
    }
  }
  return boxes;
}

void set_boxes(Batch& batch, std::vector<Box> boxes) {
  batch.boxes = std::move(boxes);
  for (Box& box : batch.boxes) {
    if (batch.is_mask) snap_to_mask(box, batch.size, batch.channels[0].axes);
    require_in_slab(batch, box);
  }
}

const double* positions_of(const Positions& slice_positions, Index depth) {
  if (!slice_positions) return nullptr;
  require(depth > 1 && Index(slice_positions->size()) == depth, "each slice needs one position");
  return slice_positions->data();
}

// Does to the boxes of patches of any sizes what the kernels will do to them.
void snap_boxes(Dense<double, nb::shape<-1, 4, 4>> patch_to_voxel,
                Dense<std::int64_t, nb::shape<-1, 3>> samples, Counts sizes,
                std::array<Index, 3> shape, Positions slice_positions) {
  std::vector<Box> boxes = boxes_of(Matrices(patch_to_voxel), Counts(samples));
  require(sizes.shape(0) == boxes.size(), "each box needs its size");
  Axis axes[3] = {};
  for (int a = 0; a < 3; ++a) axes[a].size = shape[a];
  axes[2].positions = positions_of(slice_positions, shape[2]);
  for (size_t n = 0; n < boxes.size(); ++n) {
    snap_to_mask(boxes[n], {sizes(n, 0), sizes(n, 1), sizes(n, 2)}, axes);
    for (int a = 0; a < 3; ++a) {
      samples(n, a) = boxes[n].samples[a];
      for (int p = 0; p < 4; ++p) patch_to_voxel(n, a, p) = boxes[n].patch_to_voxel[a][p];
    }
  }
}

// A batch's geometry, and the arrays that it points into.
struct Request {
  Batch batch;
  Voxels voxels;
  Positions slice_positions;
  Areas areas;
};

// `first` is the slab's first voxel and `shape` is its volume's, both as (x, y, z).
Request request(Voxels voxels, std::array<Index, 3> first, std::array<Index, 3> shape, Areas areas,
                Positions slice_positions, double slope, double intercept, Matrices patch_to_voxel,
                Counts samples, std::array<Index, 3> size, int taps, bool is_mask,
                std::optional<double> fill) {
  require(voxels.size() > 0, "the slab is empty");
  require(!areas || areas->shape(0) == voxels.shape(1), "each slice needs one area");
  require(size[0] > 0 && size[1] > 0 && size[2] > 0, "the patch is empty");
  require(taps == kNearest || taps == kLinear || taps == kCubic || taps == kLabel,
          "unknown interpolation");

  Source source{};
  source.stored = stored_type(voxels.dtype());
  source.values = {slope, intercept, fill.value_or(0), !fill};
  for (int a = 0; a < 3; ++a) {
    const Index held = Index(voxels.shape(3 - a));
    require(first[a] >= 0 && first[a] <= shape[a] - held, "the slab lies outside its volume");
    source.axes[a] = {shape[a], first[a], first[a] + held - 1, voxels.stride(3 - a), nullptr};
  }
  source.axes[2].positions = positions_of(slice_positions, shape[2]);

  Batch batch{};
  batch.areas = areas ? areas->data() : nullptr;
  batch.interp = Interp(taps);
  batch.is_mask = is_mask;
  for (int p = 0; p < 3; ++p) batch.size[p] = size[p];
  for (Index channel = 0; channel < Index(voxels.shape(0)); ++channel) {
    source.voxels = static_cast<const char*>(voxels.data()) +
                    channel * voxels.stride(0) * Index(voxels.itemsize());
    batch.channels.push_back(source);
  }
  set_boxes(batch, boxes_of(patch_to_voxel, samples));
  return {std::move(batch), voxels, slice_positions, areas};
}

void sample(const Request& request, Dense<float, nb::ndim<5>> out, const std::string& isa,
            int threads) {
  const Batch& batch = request.batch;
  bool fits = out.shape(0) == batch.boxes.size() && out.shape(1) == batch.channels.size();
  for (int p = 0; p < 3; ++p) fits = fits && Index(out.shape(4 - p)) == batch.size[p];
  require(fits, "the output has another shape than the patches");
  require(threads > 0, "sampling needs a thread");
  const Kernels& kernels = kernels_named(isa);
  const nb::gil_scoped_release released;
  sample_batch(batch, out.data(), kernels, threads);
}

// The patches are indexed [z, y, x].
nb::tuple plan(const Request& request) {
  const Index(&size)[3] = request.batch.size;
  Launches launches;
  std::string arrays;
  {
    const nb::gil_scoped_release released;
    launches = Planner().plan(request.batch, {1, size[0], size[0] * size[1]}, arrays, 0);
  }
  return nb::make_tuple(nb::bytes(&launches.plan, sizeof launches.plan),
                        nb::bytes(arrays.data(), arrays.size()), launches.aligned_blocks,
                        launches.rotated_blocks);
}

// `rescale` is the clip's two ends, and then offset, scale, start and span, as `Rescale` has them.
Resident resident(const Request& request, std::uintptr_t address,
                  std::optional<std::array<double, 6>> rescale, bool takes_statistics) {
  require(request.batch.channels.size() == 1, "a resident slab has one channel");
  Resident slab = {request.batch, reinterpret_cast<const void*>(address), {}, takes_statistics};
  if (rescale) {
    const auto [low, high, offset, scale, start, span] = *rescale;
    slab.intensity = {offset, span / scale, start, float(low), float(high)};
  }
  return slab;
}

// Job n cuts box n from slabs[n], and `ends` divides the jobs into batches. Writes each job's
// kernel and blocks to `launches`. Returns where each batch's arrays start, and the last ones end.
std::vector<size_t> plan_mixed(MixedPlanner& planner, const std::vector<const Resident*>& slabs,
                               Matrices patch_to_voxel, Counts samples,
                               const std::vector<size_t>& ends,
                               Dense<std::int64_t, nb::shape<-1, 2>> launches) {
  const std::vector<Box> boxes = boxes_of(patch_to_voxel, samples);
  require(slabs.size() == boxes.size() && launches.shape(0) == boxes.size(),
          "each box needs its slab and its launch");
  require(!ends.empty() && std::is_sorted(ends.begin(), ends.end()) && ends.back() == boxes.size(),
          "the batches must end in order, and with the last box");
  planner.arrays.clear();
  std::vector<size_t> starts;
  {
    const nb::gil_scoped_release released;
    size_t n = 0;
    for (const size_t end : ends) {
      planner.start_batch(Index(end - n));
      starts.push_back(planner.batch_start());
      for (; n < end; ++n) {
        const Job job = planner.add(*slabs[n], boxes[n]);
        launches(n, 0) = job.kernel;
        launches(n, 1) = job.blocks;
      }
    }
  }
  starts.push_back(planner.arrays.size());
  return starts;
}

void copy_plans(const MixedPlanner& planner, Dense<std::uint8_t, nb::ndim<1>> out) {
  require(out.size() == planner.arrays.size(), "the output must have the plans' length");
  std::memcpy(out.data(), planner.arrays.data(), out.size());
}

// The operators hand both devices the same structs of bare addresses, which they have checked.
template <class Struct>
Struct struct_from(const nb::bytes& fields) {
  Struct result;
  require(fields.size() == sizeof result, "the operator's description has the wrong size");
  std::memcpy(&result, fields.data(), sizeof result);
  return result;
}

bool roi_align(nb::bytes spec, nb::bytes arrays, int real, bool backward, const std::string& isa,
               int threads) {
  const RoiCall call = {struct_from<RoiSpec>(spec), struct_from<RoiArrays>(arrays), Real(real),
                        backward};
  const Kernels& kernels = kernels_named(isa);
  const nb::gil_scoped_release released;
  return run_roi_align(call, kernels, threads);
}

bool box_iou(nb::bytes fields, bool wide, int threads) {
  const auto call = struct_from<IouCall>(fields);
  const nb::gil_scoped_release released;
  return run_iou(call, wide, threads);
}

void nms(nb::bytes fields, bool wide) {
  const auto call = struct_from<NmsCall>(fields);
  const nb::gil_scoped_release released;
  run_nms(call, wide);
}

void count(nb::ndarray<const std::uint16_t, nb::ndim<1>, nb::device::cpu> values,
           Dense<std::int64_t, nb::shape<kHistogramBins, kCountersInBin>> counts) {
  const nb::gil_scoped_release released;
  count_values(values.data(), std::int64_t(values.size()), values.stride(0), counts.data());
}

void volumes_in_cube(Dense<const double, nb::shape<-1, 3>> centers,
                     Dense<const double, nb::shape<-1, 3, 3>> edges,
                     Dense<double, nb::ndim<1>> out) {
  require(centers.shape(0) == out.size() && edges.shape(0) == out.size(),
          "each box needs its centre and its edges");
  const nb::gil_scoped_release released;
  for (size_t n = 0; n < out.size(); ++n) {
    out.data()[n] = box_overlap::volume_in_cube(centers.data() + 3 * n, edges.data() + 9 * n);
  }
}

using AnyShape = nb::ndarray<nb::c_contig, nb::device::cpu>;
using Floats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
using Marks = nb::ndarray<const bool, nb::c_contig, nb::device::cpu>;

void rescale(Dense<float, nb::ndim<3>> values, float low, float high, double offset, double scale,
             double start, double span, const std::string& isa) {
  const Kernels& kernels = kernels_named(isa);
  const nb::gil_scoped_release released;
  kernels.rescale(values.data(), Index(values.size()), {low, high, offset, scale, start, span});
}

nb::tuple moments(Floats values, std::optional<Marks> among, bool zeros, bool negatives, float low,
                  float high, const std::string& isa) {
  require(!among || among->size() == values.size(), "each value needs one mark");
  const auto* marks = among ? reinterpret_cast<const unsigned char*>(among->data()) : nullptr;
  const Kernels& kernels = kernels_named(isa);
  Moments found;
  {
    const nb::gil_scoped_release released;
    found =
        kernels.moments({values.data(), marks, Index(values.size()), zeros, negatives, low, high});
  }
  return nb::make_tuple(found.count, found.least, found.greatest, found.mean, found.deviation);
}

nb::tuple round_to_integers(Floats values, AnyShape out, const std::string& isa) {
  const Stored type = stored_type(out.dtype());
  require(type == Stored::kInt16 || type == Stored::kUInt16 || type == Stored::kUInt8,
          "patches are not rounded to this type");
  require(out.size() == values.size(), "the output has another size than the patch");
  const Kernels& kernels = kernels_named(isa);
  Losses losses;
  {
    const nb::gil_scoped_release released;
    losses = kernels.round_to_integers(values.data(), Index(values.size()), type, out.data());
  }
  return nb::make_tuple(losses.missing, losses.beyond);
}

void reverse(nb::ndarray<nb::ro, nb::ndim<3>, nb::c_contig, nb::device::cpu> patch, AnyShape out) {
  require(out.size() == patch.size() && out.dtype() == patch.dtype(),
          "the output has another size or type than the patch");
  const auto as = [&](auto item) {
    using T = decltype(item);
    const nb::gil_scoped_release released;
    reverse_axes(static_cast<const T*>(patch.data()), patch.shape(0), patch.shape(1),
                 patch.shape(2), static_cast<T*>(out.data()));
  };
  switch (patch.itemsize()) {
    case 1: return as(std::uint8_t());
    case 2: return as(std::uint16_t());
    case 4: return as(std::uint32_t());
    default: throw nb::type_error("no patch has this type");
  }
}

std::int64_t deflate(Dense<const std::uint8_t, nb::ndim<1>> data,
                     Dense<std::uint8_t, nb::ndim<1>> out) {
  const auto size = std::int64_t(data.size());
  require(std::int64_t(out.size()) >= most_deflated_bytes(size), "the output is too short");
  const nb::gil_scoped_release released;
  return deflate_noise(data.data(), size, out.data());
}

}  // namespace
}  // namespace roicrop

NB_MODULE(_native, module) {
  using namespace roicrop;
  module.attr("INTERFACE_VERSION") = kInterfaceVersion;
  dicom::add_functions(module);
  inflate::add_inflater(module);
  module.attr("BLOCK_THREADS") = kBlockThreads;
  module.def("instruction_sets", instruction_sets);
  module.attr("COUNTERS_IN_BIN") = kCountersInBin;
  module.def("count_values", count, nb::kw_only(), "values"_a.noconvert(), "counts"_a.noconvert());
  module.def("volumes_in_cube", volumes_in_cube, nb::kw_only(), "centers"_a, "edges"_a,
             "out"_a.noconvert());
  module.def("rescale", rescale, nb::kw_only(), "values"_a.noconvert(), "low"_a, "high"_a,
             "offset"_a, "scale"_a, "start"_a, "span"_a, "isa"_a);
  module.def("moments", moments, nb::kw_only(), "values"_a.noconvert(),
             "among"_a.noconvert().none(), "zeros"_a, "negatives"_a, "low"_a, "high"_a, "isa"_a);
  module.def("round_to_integers", round_to_integers, nb::kw_only(), "values"_a.noconvert(),
             "out"_a.noconvert(), "isa"_a);
  module.def("reverse_axes", reverse, nb::kw_only(), "patch"_a.noconvert(), "out"_a.noconvert());
  module.def("most_deflated_bytes", most_deflated_bytes);
  module.def("deflate_noise", deflate, nb::kw_only(), "data"_a.noconvert(), "out"_a.noconvert());
  nb::class_<Request>(module, "Request")
      .def("sample", sample, nb::kw_only(), "out"_a.noconvert(), "isa"_a, "threads"_a)
      .def("plan", plan)
      .def("resident", resident, nb::keep_alive<0, 1>(), nb::kw_only(), "address"_a,
           "rescale"_a.none(), "takes_statistics"_a);
  nb::class_<Resident>(module, "Resident");
  module.attr("SELECTING_BYTES") = sizeof(Selecting);
  module.attr("MOMENTS_BYTES") = sizeof(PartialMoments);
  module.attr("DIGITS") = kDigits;
  nb::class_<MixedPlanner>(module, "MixedPlanner")
      .def(nb::init<>())
      .def("plan", plan_mixed, nb::kw_only(), "slabs"_a, "patch_to_voxel"_a, "samples"_a, "ends"_a,
           "launches"_a.noconvert())
      .def("copy_to", copy_plans, "out"_a.noconvert());
  module.def("roi_align", roi_align, nb::kw_only(), "spec"_a, "arrays"_a, "real"_a, "backward"_a,
             "isa"_a, "threads"_a);
  module.def("box_iou", box_iou, nb::kw_only(), "call"_a, "wide"_a, "threads"_a);
  module.def("nms", nms, nb::kw_only(), "call"_a, "wide"_a);
  module.def("request", request, nb::kw_only(), "voxels"_a.noconvert(), "first"_a, "shape"_a,
             "areas"_a.none(), "slice_positions"_a.none(), "slope"_a, "intercept"_a,
             "patch_to_voxel"_a, "samples"_a, "size"_a, "taps"_a, "is_mask"_a,
             "fill"_a.none());
  module.def("snap_to_mask", snap_boxes, nb::kw_only(), "patch_to_voxel"_a.noconvert(),
             "samples"_a.noconvert(), "sizes"_a, "shape"_a, "slice_positions"_a.none());
}
