#include "storage/step_log.h"

#include "storage/codecs/patch.h"

namespace replaycore {
namespace {

constexpr int kSizesTried = 8;
constexpr size_t kSmallBlobs = 128;  // room for a recipe, or a few patches

}  // namespace

void StepLog::set_fields(std::span<const Field> fields, uint32_t stride) {
  for (const Field& field : fields.subspan(fields_.size())) {
    fields_.push_back(field);
    encoders_.emplace_back(field);
  }
  stride_ = std::max<uint32_t>(stride, 1);
  measure_steps();
}

void StepLog::measure_steps() {
  sure_step_bytes_ = usual_step_bytes_ = worst_step_bytes_ = stride_;
  for (size_t i = 0; i < fields_.size(); ++i) {
    const Field& field = fields_[i];
    if (field.frames == 0) continue;
    const size_t raw_picture = kRawHeader + encoders_[i].picture_bytes();
    usual_step_bytes_ += raw_picture;
    worst_step_bytes_ += field.frames * (kRawHeader + field.frame_bytes());
    if (!field.has(Field::kCompressed)) sure_step_bytes_ += raw_picture;
    has_stacks_ |= field.frames > 1;
  }
}

void StepLog::write_frames(size_t field, const Byte* value) {
  FrameEncoder& encoder = encoders_[field];
  const size_t joined = encoder.joined_frames();
  // Later records may share the frames that this one has written so far.
  encoder.write(chain_, newest_, value,
                [this] { advance(0, has_stacks_ ? newest_.chunk_number : UINT64_MAX); });
  if (encoder.joined_frames() != joined) measure_steps();
}

Blob StepLog::add_blob(std::span<const Byte> bytes) {
  if (!chain_.fits_blob(bytes.size())) advance(bytes.size(), UINT64_MAX);
  chain_.add_blob(bytes, {});
  return chain_.last_blob();
}

size_t StepLog::planned_bytes() const {
  const size_t steps =
      std::max(plan_.steps, std::min(plan_.least_bytes / usual_step_bytes_, plan_.most_steps));
  size_t size = std::max(worst_step_bytes_, std::min(steps * usual_step_bytes_, plan_.most_bytes));
  size = ChunkStore::round_size(size);
  // Of the next few sizes, take the one whose last step leaves the least unused.
  const auto unused = [&](size_t bytes) { return bytes % usual_step_bytes_; };
  size_t best = size;
  for (int i = 1; i < kSizesTried && unused(best) > best / 2048; ++i) {
    size = ChunkStore::round_size(size + 1);
    if (size > plan_.most_bytes || size > 2 * steps * usual_step_bytes_) break;
    if (unused(size) < unused(best)) best = size;
  }
  return best;
}

size_t StepLog::wanted_bytes(size_t coming_bytes) const {
  // A writer that holds much anyway gains nothing by chunks too small for their headers, or for patches.
  const size_t efficient = std::max(kPage, 8 * (usual_step_bytes_ - sure_step_bytes_));
  size_t most =
      std::max(store_.fair_size(), std::min<size_t>((chain_.held_bytes() + coming_bytes) / 8, efficient));
  if (plan_.starts_small) most = std::min<size_t>(most, (chain_.filled_bytes() + coming_bytes) / 4);
  const size_t steps = std::max(worst_step_bytes_, most / usual_step_bytes_ * usual_step_bytes_);
  const size_t planned = planned_bytes();
  return steps >= planned ? planned : std::clamp(steps + kSmallBlobs, kSmallestChunk, planned);
}

Shortage StepLog::shortage(size_t records) const {
  const size_t steps = records - std::min(records, chain_.room_for(stride_, sure_step_bytes_));
  if (steps == 0) return {};
  const size_t chunk_bytes = wanted_bytes(steps * sure_step_bytes_);
  return {steps, sure_step_bytes_, worst_step_bytes_, chunk_bytes / sure_step_bytes_};
}

void StepLog::advance(size_t blob_bytes, uint64_t oldest_needed) {
  oldest_needed = std::min(oldest_needed, chain_.number() + 1);
  for (FrameEncoder& encoder : encoders_) {
    const uint64_t shared = encoder.oldest_shared();
    if (blob_bytes != 0 && shared < chain_.number() &&
        chain_.number() - shared > FrameEncoder::kFarthestSharedChunk) {
      encoder.forget_stack();
    }
    oldest_needed = std::min(oldest_needed, encoder.oldest_shared());
  }
  const size_t least = worst_step_bytes_ + blob_bytes;
  chain_.advance(stride_, least, std::max(least, wanted_bytes(0)), oldest_needed);
}

void StepLog::rewind(const Mark& mark, size_t resumed_fields) {
  chain_.rewind(mark.chain);
  newest_ = mark.newest;
  ValueReader reader(store_);
  std::vector<Byte> value;
  for (size_t i = 0; i < fields_.size(); ++i) {
    encoders_[i].rewind(chain_);
    if (i >= resumed_fields || fields_[i].frames == 0) continue;
    value.resize(fields_[i].bytes);
    reader.start();
    if (reader.read_stored(fields_[i], {newest_.bytes, newest_.chunk}, value.data())) {
      encoders_[i].resume(newest_, value.data());
    }
  }
  measure_steps();
}

}  // namespace replaycore
