// The core's one exception for failures. The bindings map each Fault to a Python exception.
#pragma once

#include <algorithm>
#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

namespace replaycore {

enum class Fault : uint8_t {
  kValue,        // a bad argument
  kIndex,        // an index outside a history
  kState,        // a call that is not allowed now, or in this process
  kMemory,       // no room to grow
  kTooLarge,     // a write that max_bytes could never hold
  kDeadline,     // a timeout expired
  kClosed,       // the buffer was closed or the server has stopped
  kCorrupt,      // stored bytes contradict each other
  kUnsupported,  // not on this operating system
  kSystem,       // a file could not be grown or mapped
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.precision(12);
  (text << ... << parts);
  return text.str();
}

class Error : public std::runtime_error {
 public:
  // A deadline's message ends with what the call was waiting for, which takes `obstacle_length` characters.
  Error(Fault fault, const std::string& message, size_t obstacle_length = 0)
      : std::runtime_error(message), fault_(fault), obstacle_length_(obstacle_length) {}

  static Error deadline(const std::string& lead, const std::string& waiting_for) {
    return {Fault::kDeadline, lead + " waiting for " + waiting_for, waiting_for.size()};
  }

  static Error system(int number, const std::string& lead) {
    return numbered(number, lead + ": " + std::generic_category().message(number));
  }
  static Error numbered(int number, const std::string& message) {
    Error error(Fault::kSystem, message);
    error.number_ = number;
    return error;
  }

  Fault fault() const { return fault_; }
  // The system's, if the fault is kSystem.
  int number() const { return number_; }
  // Whether a smaller write might have found room.
  bool is_shortage() const {
    return fault_ == Fault::kMemory || fault_ == Fault::kTooLarge || fault_ == Fault::kSystem;
  }
  // Empty unless the fault is kDeadline.
  std::string_view waiting_for() const {
    const std::string_view message = what();
    return message.substr(message.size() - std::min(obstacle_length_, message.size()));
  }

  // The same error, with these parts in front of its message.
  template <class... Parts>
  Error prefixed(const Parts&... parts) const {
    Error error(fault_, concat(parts..., what()), obstacle_length_);
    error.number_ = number_;
    return error;
  }

 private:
  Fault fault_;
  size_t obstacle_length_;
  int number_ = 0;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Fault fault, const Parts&... parts) {
  throw Error(fault, concat(parts...));
}

// For checking a checkpoint, which the caller names: "X is a damaged checkpoint: it has a repeated key".
inline void require_sound(bool holds, const char* flaw) {
  if (!holds) fail(Fault::kCorrupt, "it has ", flaw);
}

}  // namespace replaycore
