// Inflating a deflate stream (RFC 1951), a piece at a time.
#pragma once

#include "steps.h"

namespace roicrop::inflate {

// A buffer whose first `filled` bytes are the stream's latest: all so far, or at least a window.
struct Output {
  std::uint8_t* data;
  std::int64_t size, filled;
};

class Inflater {
 public:
  // Goes on until the stream ends, a fault is found, or either buffer nears its end; with
  // `one_block`, at most to the next block's start. 1 KiB of each buffer is enough to go on with.
  // The bytes past `filled` then hold anything.
  void inflate(Bits& from, Output& to, bool one_block);

  bool ended() const { return state_ == State::kEnded; }
  // If so, a new inflater could go on from here, given the window.
  bool before_block() const { return state_ == State::kHeader; }
  // Why the data is no deflate stream, or "". The output up to the fault is good.
  const char* fault() const { return fault_ ? fault_ : ""; }

 private:
  enum class State { kHeader, kStored, kCoded, kEnded };

  // These return false at a fault or a buffer's end, and then leave `from` where to go on.
  bool read_header(Bits& from);
  bool copy_stored(Bits& from, Output& to);
  bool decode_block(Bits& from, Output& to);
  bool decode_with_bmi2(Bits& from, Output& to);

  bool holds(Bits& from, std::int64_t start, const char* fault);
  // Returns what is wrong, or null.
  const char* read_codes(Bits& from);
  void use_fixed_codes();
  void end_block() { state_ = is_last_ ? State::kEnded : State::kHeader; }

  State state_ = State::kHeader;
  const char* fault_ = nullptr;
  bool is_last_ = false, has_fixed_codes_ = false;
  std::int64_t stored_left_ = 0;
  Code literals_and_lengths_, distances_;
  Steps steps_;
};

}  // namespace roicrop::inflate
