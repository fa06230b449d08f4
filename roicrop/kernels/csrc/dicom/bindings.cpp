// What reading DICOM does for each element, file or pixel, as functions of roicrop._native.
#include "bindings.h"

#include <fcntl.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <string>

#include "codecs.h"
#include "elements.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

namespace nb = nanobind;
using namespace nb::literals;

namespace roicrop::dicom {
namespace {

std::string_view view_of(const nb::bytes& data) { return {data.c_str(), data.size()}; }

bool holds(nb::handle tags, nb::handle tag) {
  const int found = PySequence_Contains(tags.ptr(), tag.ptr());
  if (found < 0) throw nb::python_error();
  return found;
}

// Puts (value representation, value) under the tag, if it is in `wanted` or that is None.
auto collector(nb::handle wanted, nb::dict found) {
  return [=](const Element& element, std::string_view value) {
    const nb::int_ tag(element.tag);
    if (wanted.is_none() || holds(wanted, tag)) {
      found[tag] = nb::make_tuple(nb::bytes(element.vr.data(), element.vr.size()),
                                  nb::bytes(value.data(), value.size()));
    }
  };
}

// The elements of the ascending tags `to_join` are not put in `found`. They are returned as they
// are written, one after another.
nb::tuple walk_elements(const nb::bytes& data, std::size_t start, bool explicit_vr,
                        std::uint32_t first, std::uint32_t stop, nb::handle wanted, nb::dict found,
                        const nb::bytes& to_join) {
  const auto* tags = static_cast<const std::uint32_t*>(to_join.data());
  const auto* tags_end = tags + to_join.size() / sizeof *tags;
  const auto collect = collector(wanted, found);
  std::string joined;
  const auto visit = [&](const Element& element, std::string_view value) {
    if (!std::binary_search(tags, tags_end, element.tag)) return collect(element, value);
    const std::size_t delimiter = element.length == value.size() ? 0 : 8;
    const std::size_t end = element.value + value.size() + delimiter;
    joined += view_of(data).substr(element.start, end - element.start);
  };
  const Element last = Walker(view_of(data), explicit_vr).until(start, first, stop, visit);
  return nb::make_tuple(last.tag, last.start, last.value, last.length,
                        nb::bytes(joined.data(), joined.size()));
}

nb::list walk_items(const nb::bytes& data, bool explicit_vr, nb::handle wanted) {
  const Walker walker(view_of(data), explicit_vr);
  nb::list items;
  for (std::size_t at = 0; at < data.size();) {
    const nb::dict found;
    at = walker.item(at, collector(wanted, found));
    items.append(found);
  }
  return items;
}

template <bool (*decode)(std::string_view, const Frame&)>
nb::object decoded(const nb::bytes& stream, std::uint16_t rows, std::uint16_t columns,
                   std::uint8_t pixel_bytes, bool is_signed, int bits_stored) {
  if (!rows || !columns || pixel_bytes < 1 || pixel_bytes > 4) return nb::none();
  const nb::bytes pixels(nullptr, std::size_t(rows) * columns * pixel_bytes);
  auto* out = static_cast<std::uint8_t*>(const_cast<void*>(pixels.data()));
  const Frame frame{rows, columns, pixel_bytes, is_signed, bits_stored, out};
  return decode(view_of(stream), frame) ? nb::object(pixels) : nb::none();
}

std::vector<std::string> encoded(const nb::list& paths) {
  std::vector<std::string> names;
  for (const nb::handle path : paths) {
    PyObject* name = nullptr;
    if (!PyUnicode_FSConverter(path.ptr(), &name)) throw nb::python_error();
    names.emplace_back(view_of(nb::steal<nb::bytes>(name)));
  }
  return names;
}

bool read_fully(int file, std::int64_t offset, char* into, std::size_t count) {
  while (count) {
    const ssize_t got = pread(file, into, count, offset);
    if (got <= 0) return false;
    offset += got, into += got, count -= got;
  }
  return true;
}

// Python would take the GIL back after each of a file's system calls, and wait for it each time.
std::vector<bool> read_into(const nb::list& paths, const std::vector<std::int64_t>& offsets,
                            const std::vector<nb::ndarray<nb::c_contig, nb::device::cpu>>& arrays) {
  const std::vector<std::string> names = encoded(paths);
  if (offsets.size() != names.size() || arrays.size() != names.size()) {
    throw nb::value_error("each path needs an offset and an array");
  }
  std::vector<bool> filled(names.size());
  const nb::gil_scoped_release released;
  for (std::size_t n = 0; n < names.size();) {
    const std::string& name = names[n];
    const int file = open(name.c_str(), O_RDONLY | O_CLOEXEC);
    for (; n < names.size() && names[n] == name; ++n) {
      char* into = static_cast<char*>(arrays[n].data());
      filled[n] = file >= 0 && read_fully(file, offsets[n], into, arrays[n].nbytes());
    }
    if (file >= 0) close(file);
  }
  return filled;
}

// A time from before 1678 or after 2262 takes more than 64 bits, and copied files do state such.
nb::object nanoseconds(timespec time) {
  return nb::int_(time.tv_sec) * nb::int_(1'000'000'000) + nb::int_(time.tv_nsec);
}

nb::list file_statuses(const nb::list& paths) {
  const std::vector<std::string> names = encoded(paths);
  std::vector<std::optional<struct stat>> found(names.size());
  {
    const nb::gil_scoped_release released;
    for (std::size_t n = 0; n < names.size(); ++n) {
      if (stat(names[n].c_str(), &found[n].emplace())) found[n].reset();
    }
  }
  nb::list statuses;
  for (const auto& one : found) {
    if (!one) {
      statuses.append(nb::none());
      continue;
    }
    statuses.append(nb::make_tuple(one->st_size, nanoseconds(one->st_mtim),
                                   nanoseconds(one->st_ctim), one->st_ino));
  }
  return statuses;
}

}  // namespace

void add_functions(nb::module_& module) {
  module.def("walk_elements", walk_elements, "data"_a, "start"_a, "explicit"_a, "first"_a,
             "stop"_a, "wanted"_a, "found"_a, "to_join"_a);
  module.def("walk_items", walk_items, "data"_a, "explicit"_a, "wanted"_a.none());
  module.def("decode_lossless_jpeg", decoded<decode_lossless_jpeg>);
  module.def("decode_rle", decoded<decode_rle>);
  module.def("read_into", read_into, "paths"_a, "offsets"_a, "arrays"_a.noconvert());
  module.def("file_statuses", file_statuses);
}

}  // namespace roicrop::dicom
