// A list that needs no allocation while it is short. Pointers start as null, and numbers as anything.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

namespace replaycore {

template <class T, size_t kInline = 16>
class SmallList {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): clearing the unused part shows in an add()
  explicit SmallList(size_t size) : size_(size) {
    if (size > kInline) spilled_.resize(size);
    data_ = size > kInline ? spilled_.data() : inline_;
    if constexpr (std::is_pointer_v<T>) std::fill_n(data_, size, nullptr);
  }
  SmallList(const SmallList&) = delete;
  SmallList& operator=(const SmallList&) = delete;
  ~SmallList() = default;

  T& operator[](size_t i) { return data_[i]; }
  T* data() { return data_; }
  std::span<T> span() { return {data_, size_}; }

 private:
  T inline_[kInline];
  std::vector<T> spilled_;
  T* data_;
  size_t size_;
};

}  // namespace replaycore
