// The inflater, as a class of roicrop._native.
#include "bindings.h"

#include <nanobind/ndarray.h>

#include <stdexcept>

#include "inflater.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace roicrop::inflate {
namespace {

template <class Byte>
using Bytes = nb::ndarray<Byte, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

nb::tuple inflate(Inflater& inflater, Bytes<const std::uint8_t> packed, std::int64_t bit,
                  Bytes<std::uint8_t> out, std::int64_t filled, bool one_block) {
  Bits from{packed.data(), std::int64_t(packed.size()), bit};
  Output to{out.data(), std::int64_t(out.size()), filled};
  if (bit < 0 || from.overran() || filled < 0 || filled > to.size) {
    throw std::invalid_argument("a place lies outside its buffer");
  }
  {
    const nb::gil_scoped_release released;
    inflater.inflate(from, to, one_block);
  }
  return nb::make_tuple(from.at, to.filled);
}

}  // namespace

void add_inflater(nb::module_& module) {
  nb::class_<Inflater>(module, "Inflater")
      .def(nb::init<>())
      .def("inflate", inflate, "packed"_a.noconvert(), "bit"_a, "out"_a.noconvert(), "filled"_a,
           nb::kw_only(), "one_block"_a)
      .def_prop_ro("ended", &Inflater::ended)
      .def_prop_ro("before_block", &Inflater::before_block)
      .def_prop_ro("fault", &Inflater::fault);
}

}  // namespace roicrop::inflate
