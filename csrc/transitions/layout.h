// How a ReplayBuffer lays out its steps. A record holds one observation, what was done in it, and an Outcome.
// The next record holds `next_obs`, so a run of n steps takes n + 1 records.
#pragma once

#include <array>
#include <vector>

#include "base/error.h"
#include "base/narrow.h"
#include "storage/field.h"
#include "table/slots.h"

namespace replaycore {

// Checkpoints hold these eight bytes at the end of each record. Of a reward with several elements this is the
// last, and the others lie before it.
struct Outcome {
  float reward;
  Byte terminated;
  Byte truncated;
  Byte is_first;
  Byte unused;
};

// Which steps make an item.
struct Windows {
  uint32_t length = 1;
  uint32_t period = 1;
  bool sequences = false;  // per-step values, or else one n-step transition
  double gamma = 0.99;

  // How many items a run of this many steps has made while it is open, and once it is closed.
  uint64_t items_while_open(uint64_t steps) const {
    return steps < length ? 0 : (steps - length) / period + 1;
  }
  uint64_t items_once_closed(uint64_t steps) const {
    const uint64_t started = (steps + period - 1) / period;
    const uint64_t whole = items_while_open(steps);
    if (!sequences || started == whole) return started;
    return whole > 0 && (whole - 1) * period + length == steps ? whole : whole + 1;
  }
  // Whether no item has this step of a run.
  bool passes_over(uint64_t step) const { return period > length && step % period >= length; }
};

struct TransitionLayout {
  TransitionLayout(std::vector<Field> all_fields, size_t obs_fields, const Windows& item_windows,
                   Field reward_field = {.bytes = sizeof(float)}, bool is_mapped = false)
      : fields(std::move(all_fields)),
        obs_count(obs_fields),
        windows(item_windows),
        reward{.offset = pack_fields(fields), .bytes = reward_field.bytes, .options = reward_field.options},
        outcome_offset(narrow<uint32_t>(size_t{reward.offset} + reward.bytes - sizeof(float))),
        stride(narrow<uint32_t>(outcome_offset + sizeof(Outcome))),
        split(mutable_fields()),
        obs_end(obs_count < fields.size() ? fields[obs_count].offset : reward.offset),
        step_bytes(stride - reward.offset) {
    if (windows.length > kLongestWindow) {
      fail(Fault::kValue, "an item may have at most ", kLongestWindow, " steps, got ", windows.length);
    }
    needs_chunks = reward.has(Field::kMutable);
    for (const Field& field : fields) {
      step_bytes += field.bytes;
      needs_chunks |= field.frames != 0 || field.has(Field::kMutable);
      has_mutable_obs |= field.has(Field::kMutable) && field.offset < obs_end;
      has_frames |= field.frames != 0;
      is_compressed |= field.frames != 0 && field.has(Field::kCompressed);
    }
    if (is_mapped) set_mutable_values_apart();
  }

  // A sample's columns are the fields, then `next_obs`'s leaves, and then these.
  enum Column : uint8_t { kReward, kTerminated, kTruncated, kDiscount, kMask, kIsFirst };
  size_t column(Column which) const { return fields.size() + obs_count + which; }
  size_t column_count() const { return column(windows.sequences ? kIsFirst : kDiscount) + 1; }

  // See steady_steps.cpp.
  bool has_steady_steps() const { return !has_frames && !has_mutable_obs && windows.period == 1; }
  bool has_vector_reward() const { return reward.bytes > sizeof(float); }
  // Whether the Outcome's reward is all of it, and safe to read from there.
  bool has_plain_reward() const { return !has_vector_reward() && reward.is_plain(); }
  size_t largest_mutable_bytes() const {
    size_t largest = 1;
    for (const Field& field : split) largest = std::max<size_t>(largest, field.bytes);
    return largest;
  }
  // Its reward means nothing unless the reward is plain.
  Outcome outcome_of(const Byte* record) const {
    const auto [terminated, truncated, is_first, unused] =
        racy_load<std::array<Byte, 4>>(record + flags_offset());
    return {racy_load<float>(record + outcome_offset), terminated, truncated, is_first, unused};
  }
  // Where a record has one of the three flags.
  uint32_t flag_offset(Column flag) const {
    return flags_offset() + (flag == kTerminated ? 0 : flag == kTruncated ? 1 : 2);
  }

  std::vector<Field> fields;  // the observation's leaves first
  size_t obs_count;
  Windows windows;
  Field reward;
  uint32_t outcome_offset;
  uint32_t stride;
  std::vector<Field> split;  // the mutable fields, where a whole record has them
  uint32_t obs_end;          // in a record
  size_t step_bytes;
  bool needs_chunks = false;  // to read a record's fields or reward, besides its address
  bool has_mutable_obs = false;
  bool has_frames = false;
  bool is_compressed = false;

 private:
  uint32_t flags_offset() const { return stride - static_cast<uint32_t>(sizeof(Outcome) - sizeof(float)); }
  std::vector<Field> mutable_fields() const {
    std::vector<Field> found = fields;
    found.push_back(reward);
    std::erase_if(found, [](const Field& field) { return !field.has(Field::kMutable) || field.bytes == 0; });
    return found;
  }
  // As a checkpoint has them: see engine/record_split.h. A mutable field's offset is then among those values.
  void set_mutable_values_apart() {
    uint32_t apart = 0;
    const auto move = [&](Field& field) {
      field.offset =
          field.has(Field::kMutable) ? std::exchange(apart, apart + field.bytes) : field.offset - apart;
    };
    std::ranges::for_each(fields, move);
    move(reward);
    stride -= apart;
    outcome_offset = reward.has(Field::kMutable) ? flags_offset() : outcome_offset - apart;
    obs_end = std::min(obs_end, stride);
  }
};

// Steps on their way in, already checked and in stored form. Each array has `count` rows.
struct Steps {
  bool ends_run(size_t row) const {
    return terminated[row] != 0 || truncated[row] != 0 || (is_episode && row + 1 == count);
  }

  size_t count = 0;
  const Byte* const* values = nullptr;  // one array for each field, and then one for each leaf of `next_obs`
  const Byte* reward = nullptr;         // float32
  const Byte* terminated = nullptr;
  const Byte* truncated = nullptr;
  const double* priority = nullptr;  // null for the default
  bool is_episode = false;           // Then they continue no run, and the last row ends theirs.
  bool lacks_final_obs = false;      // Then the last `next_obs` is only a stand-in.
};

// Some of them.
struct Rows {
  size_t first;
  size_t end;
};

}  // namespace replaycore
