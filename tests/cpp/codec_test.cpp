// Seeded fuzzing of the frame codecs, and of everything that reads stored bytes which may be garbage.
// For a longer run, set REPLAYCORE_FUZZ_SCALE to a multiple of the usual number of seeds.
#include <algorithm>
#include <map>

#include "audit.h"
#include "storage/codecs/palette.h"
#include "storage/codecs/rows.h"
#include "storage/codecs/stack.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#endif

namespace replaycore::test {
namespace {

using enum SelectorOptions::Kind;
using Bytes = std::vector<Byte>;

void for_each_seed(uint64_t usual_count, const std::function<void(Random&)>& run) {
  const char* scale = std::getenv("REPLAYCORE_FUZZ_SCALE");
  const uint64_t count = usual_count * (scale != nullptr ? std::stoull(scale) : 1);
  for (uint64_t seed = 0; seed < count; ++seed) {
    set_case(concat("seed ", seed));
    Random random(seed, 0);
    run(random);
  }
}

Bytes noise(Random& random, size_t size) {
  Bytes bytes(size);
  for (Byte& byte : bytes) byte = static_cast<Byte>(random.next());
  return bytes;
}

// Changes nothing, a few bytes or most of them, and often the very last.
Bytes varied(Random& random, Bytes frame) {
  const size_t changes = random.below(8) == 0 ? frame.size() : random.below(5);
  for (size_t i = 0; i < changes; ++i) frame[random.below(frame.size())] ^= 1 + random.below(255);
  if (random.below(4) == 0) ++frame.back();
  return frame;
}

// Small changes to a number find more than random ones, which the first bound check turns away.
void damage(Random& random, Byte* bytes, size_t size) {
  if (size < sizeof(uint32_t)) return;
  Byte* at = bytes + random.below(size - sizeof(uint32_t) + 1);
  const auto old = racy_load<uint32_t>(at);
  const auto small = static_cast<uint32_t>(random.below(random.below(2) == 0 ? 12 : 2000));
  const uint32_t choices[] = {small, old + small, old - small, old ^ 1, UINT32_MAX - small};
  std::memcpy(at, &choices[random.below(std::size(choices))], sizeof old);
}

// AddressSanitizer knows nothing of the arena, so tell it that only chunks may be read, or only one of them.
class HeapGuard {
 public:
  explicit HeapGuard(Engine& engine, ChunkId only = 0) {
    const ChunkStore& store = engine.store();
    for (size_t extent = 1; extent <= store.heap().extent_count(); ++extent) {
      extents_.push_back(engine.arena().regions().range(extent));
      ASAN_POISON_MEMORY_REGION(extents_.back().start, extents_.back().bytes);
    }
    store.for_each([&](ChunkId id, const Chunk& chunk) {
      if (only == 0 || id == only) ASAN_UNPOISON_MEMORY_REGION(store.body(chunk).start, chunk.bytes());
    });
  }
  ~HeapGuard() {
    for (const PageRange& extent : extents_) ASAN_UNPOISON_MEMORY_REGION(extent.start, extent.bytes);
  }

 private:
  std::vector<PageRange> extents_;
};

TEST(codec, a_patch_restores_its_frame_within_its_budget) {
  size_t made = 0;
  size_t refused = 0;
  for_each_seed(1500, [&](Random& random) {
    const size_t size = kLeastPatchedFrame + random.below(random.below(4) == 0 ? 8000 : 200);
    Bytes base = noise(random, size);
    const Bytes frame = varied(random, base);
    const size_t budget = random.below(size);
    Bytes entries(patch_room(budget, size));
    const size_t count = make_patch(base.data(), frame.data(), size, budget, entries.data());
    ++(count == kNoPatch ? refused : made);
    if (count == kNoPatch) return;
    CHECK(count * kPatchEntry <= budget);
    apply_patch(entries.data(), count, base.data(), size);
    CHECK(base == frame);
  });
  CHECK(made > 500 && refused > 100);
}

// Flat stretches, copies from nearby and from `base`, and noise of any strength.
Bytes scene(Random& random, const Bytes& base) {
  Bytes frame(base.size());
  const size_t longest = 1 + random.below(200);
  const size_t strength = size_t{1} << random.below(9);
  for (size_t at = 0; at < frame.size();) {
    const uint64_t kind = random.below(6);
    const size_t from = kind == 0 ? at : random.below(kind == 1 ? frame.size() : at + 1);
    for (size_t i = 0, length = 1 + random.below(longest); i < length && at < frame.size(); ++i, ++at) {
      frame[at] = kind < 2 ? base[(from + i) % base.size()] : frame[kind < 5 ? from + i : from];
      if (kind % 2 == 0 && random.below(3) == 0) frame[at] += random.below(strength);
    }
  }
  return frame;
}

// From here on are the formats of docs/checkpoint-format.md, written for clarity. Each throws where that
// fails.
class PlainInput {
 public:
  explicit PlainInput(Bytes bytes) : bytes_(std::move(bytes)) {}

  Byte byte() { return bytes_.at(at_++); }
  Bytes bytes(size_t count) {
    Bytes some;
    while (some.size() < count) some.push_back(byte());
    return some;
  }
  uint32_t word() { return racy_load<uint32_t>(bytes(4).data()); }
  uint32_t varint() {
    uint32_t number = 0;
    for (int shift = 0;; shift += 7) {
      require(shift < 32);
      const uint32_t next = byte();
      number |= next % 128 << shift;
      if (next < 128) return number;
    }
  }
  Bytes run(size_t count, int palettes = 0) {
    if (count == 0) return {};
    const size_t width = byte();
    if (width == 0) return Bytes(count, byte());
    if (width == 8) return bytes(count);
    require((width == 1 || width == 2 || width == 4) && palettes < 4);
    const Bytes palette = bytes((1 << width) - 1);
    const Bytes packed = run((count * width + 7) / 8, palettes + 1);
    Bytes values;
    for (size_t bit = 0; bit < count * width; bit += width)
      values.push_back(packed[bit / 8] >> bit % 8 & palette.size());
    PlainInput escapes(run(std::ranges::count(values, palette.size()), palettes + 1));
    for (Byte& value : values) value = value == palette.size() ? escapes.byte() : palette[value];
    return values;
  }
  bool is_over() const { return at_ == bytes_.size(); }
  static void require(bool holds) {
    if (!holds) throw std::out_of_range("not as the format says");
  }

 private:
  Bytes bytes_;
  size_t at_ = 0;
};

Bytes predict_plainly(PlainInput input, const Bytes& base) {
  const Bytes choices = input.run(base.size() / 16);
  const Bytes differences = input.run(base.size());
  std::map<size_t, uint32_t> sources = {{2, 0}};
  Bytes frame;
  for (size_t block = 0, source = 0, taken = 0; block < choices.size(); ++block) {
    if (choices[block] == 1) source = sources[3 + taken++ % 253] = input.varint();
    if (choices[block] > 1) source = sources.at(choices[block]);
    const Bytes before = frame;
    for (size_t at = 16 * block; at < 16 * block + 16; ++at) {
      const Byte guess = source % 2 == 1 ? before.at(at - source / 2)
                                         : base.at(source % 4 == 0 ? at + source / 4 : at - source / 4 - 1);
      frame.push_back(guess + differences[at]);
    }
  }
  PlainInput::require(input.is_over());
  return frame;
}

// `body` is a chunk without its header. The frame of a small field keeps its padding.
Bytes decode_plainly(const Bytes& body, size_t distance, size_t size, bool is_small, int bases = 0) {
  PlainInput::require(distance <= body.size());
  PlainInput blob(Bytes(body.end() - static_cast<ptrdiff_t>(distance), body.end()));
  const size_t padded = is_small ? padded_to_blocks(size) : size;
  const uint32_t base = blob.word();
  Bytes frame = blob.bytes(base == 0 ? size : 0);
  frame.resize(padded);
  if (base == 0) return frame;
  const size_t count = blob.word();
  if (!is_small || base != 1) {
    PlainInput::require(bases < 2);
    frame = decode_plainly(body, base, size, is_small, bases + 1);
  }
  if (is_small) {
    PlainInput::require(count <= size);
    return predict_plainly(PlainInput(blob.bytes(count)), frame);
  }
  for (size_t entry = 0, word = 0; entry < count; ++entry) {
    word += blob.byte();
    for (size_t i = 0; i < 4; ++i) frame.at(std::min(4 * word, size - 4) + i) = blob.byte();
  }
  return frame;
}

std::optional<Bytes> unless_refused(const std::function<Bytes()>& decode) {
  try {
    return decode();
  } catch (const std::out_of_range&) {
    return std::nullopt;
  }
}

// Changes a few bytes, or the length. The result has exactly its size, so that AddressSanitizer sees an
// overrun.
Bytes mangled(Random& random, Bytes bytes) {
  for (size_t changes = 1 + random.below(3); changes > 0 && !bytes.empty(); --changes) {
    Byte& byte =
        bytes[random.below(random.below(2) == 0 ? std::min<size_t>(bytes.size(), 24) : bytes.size())];
    const uint64_t choices[] = {random.below(9), random.next(), byte + 1U, byte ^ 1U << random.below(8)};
    byte = static_cast<Byte>(choices[random.below(std::size(choices))]);
  }
  if (random.below(8) == 0) bytes.resize(random.below(bytes.size() + 4));
  return {bytes.begin(), bytes.end()};
}

TEST(codec, a_run_comes_back_and_a_damaged_one_is_read_as_the_format_says) {
  std::map<Byte, size_t> widths;
  for_each_seed(600, [&](Random& random) {
    const Bytes values = noise(random, 256);
    const size_t spread = size_t{1} << random.below(9);
    const size_t rarity = 1 + random.below(random.below(2) == 0 ? 2 : 30);
    Bytes bytes(1 + random.below(700), random.below(2) == 0 ? 0 : values[0]);
    for (Byte& byte : bytes)
      byte = random.below(rarity) == 0 ? values[random.below(1 + random.below(spread))] : byte;
    Bytes packed;
    Bytes spent = bytes;
    pack_run(spent, packed);
    CHECK(packed.size() <= bytes.size() + 8);
    ++widths[packed[0]];
    for (int round = 0; round < 6; ++round) {
      const Bytes given = round == 0 ? packed : mangled(random, packed);
      Bytes out(bytes.size() + kRunSlack, 0xee);
      Bytes scratch(run_scratch(bytes.size()), 0xee);
      std::span<const Byte> rest = given;
      const bool is_read = unpack_run(rest, out.data(), bytes.size(), scratch.data());
      out.resize(bytes.size());
      const std::optional<Bytes> expected =
          unless_refused([&] { return PlainInput(given).run(bytes.size()); });
      CHECK(is_read == expected.has_value() && (!is_read || out == *expected));
      CHECK(round > 0 || (is_read && out == bytes && rest.empty()));
    }
  });
  for (const Byte width : {0, 1, 2, 4, 8}) CHECK(widths[width] > 5);
}

TEST(codec, a_predicted_frame_comes_back_and_a_damaged_one_is_read_as_the_format_says) {
  size_t read = 0;
  size_t refused = 0;
  for_each_seed(250, [&](Random& random) {
    const size_t size = kLeastPatchedFrame + random.below(random.below(50) == 0 ? 30'000 : 900);
    const bool has_base = random.below(3) != 0;
    Bytes earlier = has_base ? scene(random, noise(random, size)) : Bytes(size);
    const Bytes frame = scene(random, earlier);
    PredictionBase base;
    base.assign(earlier.data(), size);
    const Raster raster{static_cast<uint32_t>(random.below(5)), static_cast<uint32_t>(random.below(300))};
    const std::span<const Byte> encoded =
        encode_predicted(has_base ? &base : nullptr, frame.data(), size, raster);
    earlier.resize(padded_to_blocks(size));
    earlier.shrink_to_fit();
    for (int round = 0; round < (size < 1000 ? 8 : 2); ++round) {
      Bytes given(encoded.begin(), encoded.end());
      if (round > 0) given = mangled(random, given);
      Bytes out(earlier.size(), 0xee);
      Bytes scratch(prediction_scratch(size), 0xee);
      const bool is_read =
          decode_predicted(given, has_base ? earlier.data() : nullptr, out.data(), size, scratch.data());
      const std::optional<Bytes> expected =
          unless_refused([&] { return predict_plainly(PlainInput(given), earlier); });
      CHECK(is_read == expected.has_value() && (!is_read || out == *expected));
      out.resize(size);
      CHECK(round > 0 || (is_read && out == frame));
      ++(is_read ? read : refused);
    }
  });
  CHECK(read > 400 && refused > 400);
}

TEST(codec, a_frame_may_have_more_sources_than_are_remembered) {
  Random random(0, 0);
  const Bytes earlier = noise(random, 16'000);
  Bytes frame;
  while (frame.size() < earlier.size()) {
    const auto from =
        earlier.begin() + static_cast<ptrdiff_t>((frame.size() + random.below(400)) % (earlier.size() - 16));
    frame.insert(frame.end(), from, from + 16);
  }
  PredictionBase base;
  base.assign(earlier.data(), earlier.size());
  const std::span<const Byte> encoded = encode_predicted(&base, frame.data(), frame.size(), {});
  const Bytes bytes(encoded.begin(), encoded.end());
  CHECK(std::ranges::count(PlainInput(bytes).run(frame.size() / 16), 1) > 300);
  Bytes out(frame.size());
  Bytes scratch(prediction_scratch(frame.size()));
  CHECK(decode_predicted(bytes, earlier.data(), out.data(), out.size(), scratch.data()) && out == frame);
  CHECK(predict_plainly(PlainInput(bytes), earlier) == frame);
}

TEST(codec, pictures_are_split_from_a_stack_and_joined_again) {
  for_each_seed(300, [&](Random& random) {
    const size_t channels = 1 + random.below(random.below(4) == 0 ? 10 : 4);
    const size_t depth = channels * (1 + random.below(random.below(4) == 0 ? 18 : 5));
    const size_t pixels = 1 + random.below(random.below(20) == 0 ? 2500 : 200);
    const Field field{.bytes = static_cast<uint32_t>(depth * pixels), .frames = static_cast<uint32_t>(depth)};
    const Bytes value = noise(random, field.bytes);
    Bytes expected;
    for (size_t first = 0; first < depth; first += channels) {
      for (size_t i = 0; i < pixels * channels; ++i)
        expected.push_back(value[i / channels * depth + first + i % channels]);
    }
    Bytes pictures(field.bytes);
    Bytes joined(field.bytes);
    split_pictures(field, channels, value.data(), pictures.data());
    join_pictures(field, channels, pictures.data(), joined.data());
    CHECK(pictures == expected && joined == value);
  });
}

TEST(codec, packed_rows_come_back_at_their_places_and_damaged_ones_stay_inside_them) {
  size_t refused = 0;
  for_each_seed(200, [&](Random& random) {
    const size_t size = kLeastPatchedFrame + random.below(300);
    const size_t rows = 1 + random.below(4);
    const size_t pictures = 1 + random.below(random.below(8) == 0 ? 50 : 5);
    Bytes sent;
    for (Bytes picture = noise(random, size); sent.size() < rows * pictures * size;) {
      sent.insert(sent.end(), picture.begin(), picture.end());
      const Byte* earlier = &sent[random.below(sent.size() / size) * size];
      picture = random.below(2) == 0 ? varied(random, picture) : Bytes(earlier, earlier + size);
    }
    const PictureColumn from{sent.data(), pictures};
    Bytes cramped(random.below(sent.size()));
    CHECK(pack_rows({{&from, 1}, size}, rows, cramped) <= cramped.size());
    Bytes packed(2 * sent.size() + 300);
    packed.resize(pack_rows({{&from, 1}, size}, rows, packed));
    std::vector<int64_t> places;
    for (size_t row = 0; row < rows; ++row) places.push_back(static_cast<int64_t>((row + 1) % rows));
    Bytes received(sent.size());
    const PictureColumn to{received.data(), pictures};
    CHECK(unpack_rows(packed, {{&to, 1}, size}, places));
    std::ranges::rotate(sent, sent.end() - static_cast<ptrdiff_t>(pictures * size));
    CHECK(received == sent);
    for (int round = 0; round < 5; ++round)
      refused += unpack_rows(mangled(random, packed), {{&to, 1}, size}, places) ? 0 : 1;
  });
  CHECK(refused > 100);
}

TEST(codec, a_damaged_frame_is_read_or_refused_as_the_format_says) {
  size_t read = 0;
  size_t refused = 0;
  for_each_seed(100, [&](Random& random) {
    const bool is_small = random.below(2) == 0;
    Replay replay({"frames", table_of(kUniform, kFifo, 1)});
    const ChunkStore& store = replay.engine().store();
    const auto size = static_cast<uint32_t>(kLeastPatchedFrame + random.below(60));
    const Field field{
        .bytes = size, .frames = 1, .options = Field::kCompressed | (is_small ? Field::kSmall : 0U)};
    replay.engine().acquire_chunk(kPage, kPage);  // so that something lies before the chunk
    StepLog log(replay.engine());
    log.set_fields({&field, 1}, sizeof(FrameRef));
    log.set_plan({8, 0, 8, 1 << 20});
    std::vector<Record> records;
    for (Bytes frame = scene(random, noise(random, size)); records.size() < 8;
         frame = varied(random, frame)) {
      records.push_back(log.add_record());
      log.write(0, frame.data());
      log.count_record();
    }
    Chunk& chunk = store[log.current()];
    CHECK(records.front().chunk == log.current());
    const Body body = store.body(chunk);
    const HeapGuard guard(replay.engine(), log.current());
    for (int round = 0; round < 40; ++round) {
      const Byte* record = records[random.below(records.size())].bytes;
      const size_t start = std::min<size_t>(racy_load<FrameRef>(record).distance, chunk.blob_bytes.load());
      damage(random, body.end() - start, std::min<size_t>(start, 16));
      if (round % 8 == 7) damage(random, body.start, records.size() * sizeof(FrameRef));
      const auto ref = racy_load<FrameRef>(record);
      std::optional<Bytes> expected = unless_refused([&] {
        PlainInput::require(ref.hops == 0);
        return decode_plainly({body.start, body.end()}, ref.distance, size, is_small);
      });
      if (expected) expected->resize(size);
      Bytes frame(size);
      CHECK(ValueReader(store).read(field, {record, log.current()}, frame.data()) == expected.has_value());
      CHECK(!expected || frame == *expected);
      ++(expected ? read : refused);
    }
  });
  CHECK(read > 100 && refused > 100);
}

TEST(codec, a_raw_frame_is_read_only_if_it_lies_wholly_inside_its_chunk) {
  Replay replay({"bounds", table_of(kUniform, kFifo, 1)});
  const ChunkStore& store = replay.engine().store();
  const ChunkId id =
      replay.engine().acquire_chunk(kSmallestChunk, kSmallestChunk);  // Zeros read as raw frames.
  const Field field{.bytes = 40, .frames = 1};
  Bytes frame(field.bytes);
  for (uint32_t distance = 0; distance < 2 * kSmallestChunk; ++distance) {
    const FrameRef ref{distance, 0};
    const bool inside = distance >= kRawHeader + field.bytes && distance <= store[id].bytes();
    CHECK(ValueReader(store).read(field, {reinterpret_cast<const Byte*>(&ref), id}, frame.data()) == inside);
  }
}

// The frames of a stack that slides by any amount, though mostly by the same, with padding now and then.
class Stack {
 public:
  explicit Stack(Random& random)
      : channels_(1 + random.below(3)),
        frames_(channels_ * (1 + random.below(4)), scene(random, noise(random, 1 + random.below(150)))) {
    field.frames = static_cast<uint32_t>(frames_.size());
    field.bytes = static_cast<uint32_t>(frames_.size() * frames_[0].size());
    field.options = static_cast<uint32_t>(random.below(4) | random.below(2) * Field::kSmall);
  }

  Bytes next(Random& random) {
    if (random.below(30) == 0) channels_ = 1 + random.below(3);
    for (size_t slide = random.below(4) == 0 ? random.below(6) : channels_; slide > 0; --slide) {
      frames_.push_back(varied(random, frames_.back()));
      frames_.erase(frames_.begin());
    }
    Bytes value(field.bytes);
    const size_t depth = frames_.size();
    const size_t size = frames_[0].size();
    for (size_t i = 0; i < value.size(); ++i) {
      value[i] = field.has(Field::kStackedLast) ? frames_[i % depth][i / depth] : frames_[i / size][i % size];
    }
    return value;
  }

  Field field;

 private:
  size_t channels_;
  std::vector<Bytes> frames_;
};

TEST(codec, any_stacks_come_back_through_rewinds_and_recycled_chunks) {
  for_each_seed(100, [&](Random& random) {
    Replay replay({"stacks", table_of(kUniform, kFifo, 1)});
    Stack stacks[] = {Stack(random), Stack(random)};
    Field fields[] = {stacks[0].field, stacks[1].field};
    StepLog log(replay.engine());
    log.set_fields(fields, pack_fields(fields));
    log.set_plan({1 + random.below(12), 0, 1, 1 << 20});
    std::deque<std::pair<Record, std::array<Bytes, 2>>> kept;
    for (int round = 0; round < 40; ++round) {
      const StepLog::Mark mark = log.mark();
      const size_t count = kept.size();
      for (size_t steps = 1 + random.below(4); steps > 0; --steps) {
        kept.push_back({log.add_record(), {stacks[0].next(random), stacks[1].next(random)}});
        for (size_t i = 0; i < 2; ++i) log.write(i, kept.back().second[i].data());
        log.count_record();
      }
      if (random.below(3) == 0) {
        log.rewind(mark, count == 0 ? 0 : random.below(3));
        kept.resize(count);
      }
      while (kept.size() > 3) kept.pop_front();
      if (!kept.empty()) log.release_before(Lock(replay.engine().arena()), kept.front().first.chunk);
      for (size_t i = 0; i < 2; ++i) {
        ValueReader reader(replay.engine().store());
        std::vector<Bytes> values;  // The reader copies shared frames from the value before.
        for (const auto& [record, expected] : kept) {
          Bytes& value = values.emplace_back(fields[i].bytes);
          CHECK(reader.read(fields[i], {record.bytes, record.chunk}, value.data()) && value == expected[i]);
        }
      }
    }
  });
}

TEST(codec, a_stack_with_damaged_references_is_read_inside_its_chunk_and_its_value) {
  for_each_seed(100, [&](Random& random) {
    Replay replay({"references", table_of(kUniform, kFifo, 1)});
    Stack stack(random);
    const Field& field = stack.field;
    StepLog log(replay.engine());
    log.set_fields({&field, 1}, static_cast<uint32_t>(field.record_bytes()));
    log.set_plan({20, 0, 20, 1 << 20});
    std::vector<Record> records;
    const auto write = [&] {
      records.push_back(log.add_record());
      log.write(0, stack.next(random).data());
      log.count_record();
    };
    while (records.size() < 8) write();
    for (int round = 0; round < 10; ++round) {
      const auto any_reference = [&] {
        return records[random.below(records.size())].bytes + random.below(field.frames) * sizeof(FrameRef);
      };
      const uint32_t distance = random.below(2) == 0 ? 0 : racy_load<uint32_t>(any_reference());
      std::memcpy(any_reference(), &distance, sizeof distance);
      const HeapGuard guard(replay.engine());
      ValueReader reader(replay.engine().store());
      std::vector<Bytes> values(records.size(), Bytes(field.bytes));
      for (size_t i = 0; i < records.size(); ++i) {
        if (!reader.read(field, {records[i].bytes, records[i].chunk}, values[i].data())) reader.start();
      }
    }
    log.rewind(log.mark(), 1);  // A loaded stream goes on from its last record.
    write();
  });
}

template <class T>
void damage_rows(Random& random, std::vector<T>& rows) {
  damage(random, reinterpret_cast<Byte*>(rows.data()), rows.size() * sizeof(T));
}

TEST(codec, a_damaged_checkpoint_gives_rows_or_an_error) {
  const Setup setups[] = {
      {"n-step", table_of(kPrioritized, kFifo, 8), Setup::kThreeStep, Setup::kCompressed},
      {"sequences", table_of(kUniform, kMinHeap, 6), Setup::kSequences, Setup::kCompressedStackedLast},
      {"trajectories", queue_of(24), Setup::kTrajectories, Setup::kCompressed},
      {"small", table_of(kUniform, kFifo, 12), Setup::kThreeStep, Setup::kSmall},
  };
  for (const Setup& setup : setups) {
    Replay original(setup);
    Actor(original, 1).play(20);
    Snapshot snapshot(original.engine());
    const Saved whole(snapshot);
    size_t usable = 0;
    size_t refused = 0;
    for_each_seed(200, [&](Random& random) {
      Saved saved = whole;
      const uint64_t part = random.below(4);
      if (part == 0) damage_rows(random, saved.chunks);
      if (part == 1) damage_rows(random, saved.items);
      for (int i = 0; part > 1 && i < 6; ++i)
        damage_rows(random, saved.contents[random.below(saved.chunks.size())]);
      Replay replay(setup);
      const std::optional<Fault> fault = fault_of([&] {
        saved.load_into(replay);
        {
          const HeapGuard guard(replay.engine());
          const std::vector<uint64_t> tickets = issue_tickets(replay.table().items());
          const auto read = [&](RowSink& sink) {
            read_tickets(replay.table().items(), sink, tickets, tickets.size());
          };
          replay.gather(tickets.size(), read, false);
        }
        audit_memory(replay);
      });
      CHECK(!fault || fault == Fault::kCorrupt || fault == Fault::kValue || fault == Fault::kMemory);
      ++(fault ? refused : usable);
    });
    CHECK(usable > 20 && refused > 20);
  }
}

}  // namespace
}  // namespace replaycore::test
