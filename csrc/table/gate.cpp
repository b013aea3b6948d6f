#include "table/gate.h"

namespace replaycore {

Gate::Turn::Turn(const Gate& gate, size_t count) {
  if (gate.options_.is_bounded_by_size()) {  // Such a table never evicts, so its writers need not take turns.
    if (!gate.admits(count)) throw gate.insert_obstacle(count);
    return;
  }
  Mutex& turn = gate.state_.turn;
  if (!turn.try_lock_briefly()) {
    throw Blocked{"its turn at the rate limiter, which a stopped or very busy writer holds", [&turn] {
                    const bool is_free = turn.try_lock_briefly();
                    if (is_free) turn.unlock();
                    return is_free;
                  }};
  }
  if (!gate.admits(count)) {
    turn.unlock();
    throw gate.insert_obstacle(count);
  }
  held_ = &turn;
}

Gate::Turn::~Turn() {
  if (held_ != nullptr) held_->unlock();
}

bool Gate::can_insert(size_t count) const {
  if (options_.is_bounded_by_size()) {
    return static_cast<double>(size() + count) <= options_.limiter.max_diff &&
           (items_.queue() == nullptr || items_.queue()->has_room(count));
  }
  return !options_.limiter.limits_inserts() ||
         options_.limiter.allows_inserts(count, size(), state_.inserts.load(), state_.samples.load());
}

// Below min_size nothing can be sampled, so a write that straddles it must not wait for samples.
bool Gate::limiter_admits(size_t count) const {
  const RateLimiter& limiter = options_.limiter;
  return can_insert(count) || (!options_.is_bounded_by_size() && size() < limiter.min_size &&
                               limiter.could_ever_insert(count, limiter.min_diff));
}

void Gate::check_could_insert(size_t count) const {
  const RateLimiter& limiter = options_.limiter;
  const size_t lowest_size = options_.max_times_sampled > 0 ? 0 : size();
  const double balance =
      options_.is_bounded_by_size() ? 0 : limiter.balance(state_.inserts.load(), state_.samples.load());
  if (lowest_size + count <= limiter.min_size || limiter.could_ever_insert(count, balance)) return;
  fail(Fault::kValue, "the rate limiter could never admit ", count, " items at once: it keeps inserts * ",
       limiter.samples_per_insert, " - samples between ", limiter.min_diff, " and ", limiter.max_diff);
}

Blocked Gate::insert_obstacle(size_t count) const {
  check_could_insert(count);
  return {concat("the rate limiter to admit ", count, " item(s), which takes more sampling (size ", size(),
                 ", ", state_.inserts.load(), " inserted, ", state_.samples.load(), " sampled)"),
          [this, count] { return admits(count); }, &state_.items_went};
}

Blocked Gate::memory_obstacle() const {
  return {"samples to free memory under max_bytes",
          [this, held = size()] { return size() < held || held == 0; }, &state_.items_went};
}

size_t Gate::available_after(uint64_t samples, size_t most) const {
  if (options_.is_bounded_by_size()) return std::min(most, size());
  if (options_.max_times_sampled > 0) {
    const uint64_t supply = size() * static_cast<uint64_t>(options_.max_times_sampled);
    most = std::min<size_t>(most, supply - std::min(supply, state_.spent.load()));
  }
  return options_.limiter.allowed_samples(most, size(), state_.inserts.load(), samples);
}

Blocked Gate::sample_obstacle(size_t count) const {
  const RateLimiter& limiter = options_.limiter;
  if (!limiter.could_ever_sample(count)) {
    fail(Fault::kValue, "the rate limiter could never allow ", count, " samples at once: it keeps inserts * ",
         limiter.samples_per_insert, " - samples between ", limiter.min_diff, " and ", limiter.max_diff);
  }
  if (options_.max_times_sampled > 0 &&
      count > options_.max_size * static_cast<uint64_t>(options_.max_times_sampled)) {
    fail(Fault::kValue, "a table of max_size=", options_.max_size,
         " and max_times_sampled=", options_.max_times_sampled, " could never supply ", count,
         " samples at once");
  }
  const std::string reason =
      size() < limiter.min_size
          ? concat("items: the table has ", size(), " and the rate limiter needs at least ", limiter.min_size)
          : concat("the rate limiter to allow ", count, " sample(s), which takes more inserts (size ", size(),
                   ", ", state_.inserts.load(), " inserted, ", state_.samples.load(), " sampled)");
  return {reason, [this, count] { return available(count) == count; }, &state_.items_came};
}

}  // namespace replaycore
