// The arithmetic of every rate limiter: the balance, inserts * samples_per_insert - samples, must stay
// between min_diff and max_diff, and nothing is sampled below min_size. Bounds are inclusive.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cstdint>

namespace replaycore {

struct RateLimiter {
  double samples_per_insert = 1;
  uint64_t min_size = 1;
  double min_diff = -DBL_MAX;
  double max_diff = DBL_MAX;

  bool limits_inserts() const { return max_diff < DBL_MAX; }
  bool limits_samples() const { return min_diff > -DBL_MAX; }

  double balance(uint64_t inserts, uint64_t samples) const {
    return static_cast<double>(inserts) * samples_per_insert - static_cast<double>(samples);
  }

  bool allows_inserts(uint64_t count, uint64_t size, uint64_t inserts, uint64_t samples) const {
    return size + count <= min_size || balance(inserts + count, samples) <= max_diff;
  }
  // How many samples may proceed, up to `most`.
  uint64_t allowed_samples(uint64_t most, uint64_t size, uint64_t inserts, uint64_t samples) const {
    if (size < min_size) return 0;
    const double room = balance(inserts, samples) - min_diff;
    return room >= static_cast<double>(most) ? most : static_cast<uint64_t>(std::max(room, 0.0));
  }

  // Whether sampling could ever bring the balance low enough, from `now`.
  bool could_ever_insert(uint64_t count, double now) const {
    return static_cast<double>(count) * samples_per_insert <= max_diff - std::min(min_diff, now);
  }
  bool could_ever_sample(uint64_t count) const {
    return static_cast<double>(count) <= std::max(max_diff, balance(min_size, 0)) - min_diff;
  }
};

}  // namespace replaycore
