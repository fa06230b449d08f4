// Walking the elements of little-endian DICOM (PS3.5, section 7).
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string_view>

namespace roicrop::dicom {

// Python gets these as IndexError and ValueError.
struct EndsTooSoon : std::out_of_range {
  EndsTooSoon() : std::out_of_range("it ends within its header") {}
};
struct Malformed : std::invalid_argument {
  Malformed() : std::invalid_argument("its elements are malformed") {}
};

struct Element {
  std::uint32_t tag;
  std::string_view vr;  // empty where the syntax leaves it implicit
  std::uint32_t length;
  std::size_t start, value;  // where its tag and its value begin
};

// Each `visit(element, bytes of its value)` is for an element at the level that is walked.
class Walker {
 public:
  Walker(std::string_view data, bool explicit_vr, int depth = 0)
      : data_(data), explicit_vr_(explicit_vr), depth_(depth) {
    if (depth > kMaxDepth) throw Malformed();
  }

  // Returns the first element whose tag is `stop` or later. None may be earlier than `first`.
  template <class Visit>
  Element until(std::size_t at, std::uint32_t first, std::uint32_t stop, Visit visit) const {
    for (;;) {
      const Element element = element_at(at, stop);
      if (element.tag >= stop) return element;
      at = step_over(element, first, visit);
    }
  }

  // Returns where the item that starts at `at` ends.
  template <class Visit>
  std::size_t item(std::size_t at, Visit visit) const {
    if (tag_at(at) != kItem) throw Malformed();
    const std::uint32_t length = number(at + 4, 4);
    at += 8;
    if (length == kUndefined) {
      const Element end = until(at, kFirstInItem, kItem, visit);
      if (end.tag != kItemEnd || end.length) throw Malformed();
      return end.value;
    }
    const std::size_t end = at + length;
    while (at < end) {
      const Element element = element_at(at, kItem);
      if (element.tag >= kItem) throw Malformed();
      at = step_over(element, kFirstInItem, visit);
    }
    if (at != end) throw Malformed();
    return end;
  }

 private:
  static constexpr std::uint32_t kItem = 0xFFFEE000, kItemEnd = 0xFFFEE00D;
  static constexpr std::uint32_t kSequenceEnd = 0xFFFEE0DD, kFirstInItem = 0x00020000;
  static constexpr std::uint32_t kUndefined = 0xFFFFFFFF;
  static constexpr int kMaxDepth = 16;

  static void ignore(const Element&, std::string_view) {}

  static bool is_among(std::string_view vr, std::string_view pairs) {
    for (std::size_t at = 0; at < pairs.size(); at += 2) {
      if (pairs[at] == vr[0] && pairs[at + 1] == vr[1]) return true;
    }
    return false;
  }

  std::string_view bytes(std::size_t at, std::size_t count) const {
    if (at > data_.size() || count > data_.size() - at) throw EndsTooSoon();
    return data_.substr(at, count);
  }

  std::uint32_t number(std::size_t at, int count) const {
    const std::string_view own = bytes(at, count);
    std::uint32_t value = 0;
    for (int n = 0; n < count; ++n) value |= std::uint32_t(std::uint8_t(own[n])) << 8 * n;
    return value;
  }

  std::uint32_t tag_at(std::size_t at) const { return number(at, 2) << 16 | number(at + 2, 2); }

  // From `stop` on, an element may be implicit: delimiters are, and so may be what follows group 2.
  Element element_at(std::size_t at, std::uint32_t stop) const {
    const std::uint32_t tag = tag_at(at);
    if (explicit_vr_ && tag < kItem) {
      const std::string_view vr = bytes(at + 4, 2);
      if (is_among(vr, "DSLOCSUSISUISHSSSLDATMFDFLULPNLTSTDTASATAE")) {
        return {tag, vr, number(at + 6, 2), at, at + 8};
      }
      if (is_among(vr, "SQOBOWUNUTODOFOLOVSVUCURUV")) {
        return {tag, vr, number(at + 8, 4), at, at + 12};
      }
      if (tag < stop) throw Malformed();
    }
    return {tag, {}, number(at + 4, 4), at, at + 8};
  }

  template <class Visit>
  std::size_t step_over(const Element& element, std::uint32_t first, Visit visit) const {
    if (element.tag < first) throw Malformed();
    if (element.length != kUndefined) {
      visit(element, bytes(element.value, element.length));
      return element.value + element.length;
    }
    if (explicit_vr_ && element.vr != "SQ" && element.vr != "UN") throw Malformed();
    // A sequence whose type its writer did not know has implicit items.
    const std::size_t end = Walker(data_, element.vr == "SQ", depth_ + 1).items_end(element.value);
    visit(element, bytes(element.value, end - element.value));
    return end + 8;
  }

  // Returns where the delimiter of a sequence of undefined length starts.
  std::size_t items_end(std::size_t at) const {
    for (;;) {
      const std::uint32_t tag = tag_at(at), length = number(at + 4, 4);
      if (tag == kSequenceEnd && !length) return at;
      at = tag == kItem && length != kUndefined ? at + 8 + length : item(at, ignore);
    }
  }

  std::string_view data_;
  bool explicit_vr_;
  int depth_;
};

}  // namespace roicrop::dicom
