#include "replay.h"

#include "steps.h"
#include "trajectories/batch.h"
#include "transitions/sink.h"
#include "views/editor.h"

namespace replaycore::test {
namespace {

constexpr double kGamma = 0.5;  // keeps every return exact
constexpr size_t kHistory = 4;

std::vector<Field> fields_of(Setup::Images images) {
  constexpr uint32_t kOptions[] = {0,
                                   0,
                                   Field::kCompressed,
                                   Field::kCompressed | Field::kStackedLast,
                                   Field::kMutable,
                                   Field::kCompressed | Field::kSmall};
  const uint32_t frames = images == Setup::kInRecord || images == Setup::kMutable ? 0 : kDepth;
  return {{.bytes = sizeof(Tag)},
          {.bytes = sizeof(Image), .frames = frames, .options = kOptions[images]},
          {.bytes = sizeof(uint64_t)}};
}

Windows windows_of(Setup::Items items) {
  if (items == Setup::kSequences) return {5, 2, true, kGamma};
  return {items == Setup::kThreeStep ? 3U : 1U, 1, false, kGamma};
}

template <class T>
const Byte* bytes_of(const T& value) {
  return reinterpret_cast<const Byte*>(&value);
}

Image edited(Image image, Byte version) {
  for (Byte& byte : image) byte ^= version;
  return image;
}

Row checked_row(const InfoColumns& info, size_t row, Tag tag) {
  CHECK(info.priority[row] == first_priority(tag) || info.priority[row] == updated_priority(info.key[row]));
  CHECK(info.probability[row] > 0 && info.probability[row] <= 1);
  return {tag, info.key[row], info.probability[row]};
}

// A buffer's output arrays, each of exactly its size so that AddressSanitizer sees any overrun.
class TransitionBatch {
 public:
  TransitionBatch(Replay& replay, size_t rows)
      : layout_(replay.layout()),
        images_(replay.setup().images),
        keys_(rows),
        probabilities_(rows),
        priorities_(rows),
        sizes_(rows),
        counts_(rows) {
    constexpr size_t kBytes[] = {8, sizeof(Image), 8, 8, sizeof(Image), 4, 1, 1, 4, 1, 1};
    const size_t steps = rows * (layout_.windows.sequences ? layout_.windows.length : 1);
    for (size_t i = 0; i < layout_.column_count(); ++i) {
      columns_.push_back(arrays_.emplace_back(steps * kBytes[i], 0xee).data());
    }
    sink_.emplace(replay.engine().store(), layout_, columns_.data());
    sink_->info = {keys_.data(), probabilities_.data(), sizes_.data(), priorities_.data(), counts_.data()};
  }

  RowSink& sink() { return *sink_; }

  Byte version_of(Leaf leaf, size_t at, Tag tag) const {
    const auto image = value_at<Image>(columns_[leaf], at);
    const auto version =
        static_cast<Byte>(images_ == Setup::kMutable ? image[0] ^ image_of(tag, images_)[0] : 0);
    CHECK(image == edited(image_of(tag, images_), version));
    return version;
  }

  Tag check(size_t row) const {
    const Windows& windows = layout_.windows;
    const size_t first = windows.sequences ? row * windows.length : row;
    const Tag tag = value_at<Tag>(columns_[kTag], first);
    const size_t span = std::min<size_t>(windows.length, steps_left(tag));
    CHECK(span > 0 && time_of(tag) % windows.period == 0);
    if (!windows.sequences) check_transition(first, tag, span);
    for (size_t step = 0; windows.sequences && step < windows.length; ++step) {
      CHECK(get<Byte>(TransitionLayout::kMask, first + step) == (step < span ? 1 : 0));
      CHECK(get<Byte>(TransitionLayout::kIsFirst, first + step) == (time_of(tag + step) == 0 ? 1 : 0));
      if (step < span) {
        check_transition(first + step, tag + step, 1);
      } else {
        CHECK(value_at<Image>(columns_[kImage], first + step) == Image{});
        CHECK(value_at<Image>(columns_[kNextImage], first + step) == Image{});
      }
    }
    return tag;
  }

 private:
  template <class T>
  T get(TransitionLayout::Column column, size_t at) const {
    return value_at<T>(columns_[layout_.column(column)], at);
  }

  void check_transition(size_t at, Tag tag, size_t span) const {
    double reward = 0;
    double discount = 1;
    for (size_t step = 0; step < span; ++step, discount *= kGamma) reward += discount * reward_of(tag + step);
    const Tag last = tag + span - 1;
    CHECK(value_at<Tag>(columns_[kTag], at) == tag);
    version_of(kImage, at, tag);
    CHECK(value_at<uint64_t>(columns_[kAction], at) == action_of(tag));
    CHECK(value_at<Tag>(columns_[kNextTag], at) == tag + span);
    version_of(kNextImage, at, tag + span);
    CHECK(get<float>(TransitionLayout::kReward, at) == reward);
    CHECK(get<Byte>(TransitionLayout::kTerminated, at) == (terminates(last) ? 1 : 0));
    CHECK(get<Byte>(TransitionLayout::kTruncated, at) == (truncates(last) ? 1 : 0));
    CHECK(get<float>(TransitionLayout::kDiscount, at) == (terminates(last) ? 0 : discount));
  }

  const TransitionLayout& layout_;
  Setup::Images images_;
  std::vector<std::vector<Byte>> arrays_;
  std::vector<Byte*> columns_;
  std::vector<uint64_t> keys_;
  std::vector<double> probabilities_, priorities_;
  std::vector<int64_t> sizes_;
  std::vector<int32_t> counts_;
  std::optional<TransitionSink> sink_;
};

// A trajectory has the newest tag, the last few images, and their actions from newest to oldest.
size_t trajectory_length(Tag tag) { return std::min<size_t>(time_of(tag) + 1, kHistory); }

Tag check_trajectory(TrajectoryBatch& batch, size_t row, Setup::Images images) {
  const auto& columns = batch.columns();
  CHECK(columns.size() == 3 && columns[kTag].ends[row] == row + 1);
  const Tag tag = value_at<Tag>(columns[kTag].values.data(), row);
  const size_t length = trajectory_length(tag);
  CHECK(columns[kImage].length(row) == length && columns[kAction].length(row) == length);
  const size_t end = columns[kImage].ends[row];
  for (size_t age = 0; age < length; ++age) {
    CHECK(value_at<Image>(columns[kImage].values.data(), end - 1 - age) == image_of(tag - age, images));
    CHECK(value_at<uint64_t>(columns[kAction].values.data(), end - length + age) == action_of(tag - age));
  }
  return tag;
}

}  // namespace

double first_priority(Tag tag) { return static_cast<double>(1 + hash(tag, 5) % 1024) / 256; }
double updated_priority(uint64_t key) { return static_cast<double>(1025 + hash(key, 6) % 1024) / 256; }

TableOptions table_of(SelectorOptions::Kind sampler, SelectorOptions::Kind remover, uint64_t max_size,
                      int32_t max_times_sampled) {
  TableOptions options;
  options.sampler.kind = sampler;
  options.remover.kind = remover;
  options.max_size = max_size;
  options.max_times_sampled = max_times_sampled;
  return options;
}

TableOptions queue_of(uint64_t max_size) {
  TableOptions options = table_of(SelectorOptions::kFifo, SelectorOptions::kFifo, max_size, 1);
  options.limiter = {1, 1, 0, static_cast<double>(max_size)};
  return options;
}

Replay::Replay(const Setup& setup, bool shared)
    : setup_(setup),
      engine_({shared ? "replaycore-test" : "", setup.max_bytes},
              setup.second_table ? std::vector{setup.table, *setup.second_table} : std::vector{setup.table},
              setup.name),
      layout_(fields_of(setup.images), 2, windows_of(setup.items)) {
  writer_.emplace(engine_, layout_);
  engine_.arena().open_to_others();
}

std::vector<Row> Replay::gather(size_t most, const std::function<void(RowSink&)>& draw, bool checked) {
  std::vector<Row> rows;
  if (setup_.items == Setup::kTrajectories) {
    TrajectoryBatch batch(engine_.store(), most, true);
    draw(batch);
    for (size_t row = 0; checked && row < batch.rows; ++row) {
      rows.push_back(checked_row(batch.info, row, check_trajectory(batch, row, setup_.images)));
    }
  } else {
    TransitionBatch batch(*this, most);
    draw(batch.sink());
    for (size_t row = 0; checked && row < batch.sink().rows; ++row) {
      rows.push_back(checked_row(batch.sink().info, row, batch.check(row)));
      if (setup_.images == Setup::kMutable)
        rows.back().version = batch.version_of(kImage, row, rows.back().tag);
    }
  }
  return rows;
}

std::vector<Row> Replay::sample(size_t least, size_t most) {
  std::vector<Row> rows = gather(most, [&](RowSink& sink) { table().sample(sink, least, most); });
  CHECK(rows.size() >= least && rows.size() <= most);
  return rows;
}

std::vector<Row> Replay::read_all(size_t table) {
  const Items& items = engine_.table(table).items();
  const std::vector<uint64_t> tickets = issue_tickets(items);
  return gather(tickets.size(), [&](RowSink& sink) { read_tickets(items, sink, tickets, tickets.size()); });
}

size_t Replay::update(const std::vector<Row>& rows, size_t table) {
  std::vector<uint64_t> keys;
  std::vector<double> priorities;
  for (const Row& row : rows) {
    keys.push_back(row.key);
    priorities.push_back(updated_priority(row.key));
  }
  return engine_.table(table).mutate(keys, priorities);
}

size_t Replay::edit(const std::vector<Row>& rows, Byte version) {
  std::vector<uint64_t> keys;
  std::vector<Image> images;
  for (const Row& row : rows) {
    keys.push_back(row.key);
    images.push_back(edited(image_of(row.tag, setup_.images), version));
  }
  const Edit edits[] = {{&layout_.fields[kImage], reinterpret_cast<const Byte*>(images.data()), {0}}};
  return Editor(engine_, layout_, edits, EditReach::kItem).apply(keys);
}

Actor::Actor(Replay& replay, uint64_t number) : replay_(replay), tag_(number << 40) {
  if (replay.setup().items != Setup::kTrajectories) return;
  trajectories_.emplace(replay.engine(), kHistory);
  trajectories_->add_columns(fields_of(replay.setup().images));
}

Tag Actor::step() {
  if (trajectories_) {
    add_trajectory();
  } else {
    add_transition();
  }
  return std::exchange(tag_, steps_left(tag_) == 1 ? tag_ - time_of(tag_) + kTimes : tag_ + 1);
}

void Actor::finish_episode() {
  while (time_of(tag_) != 0) step();
}

void Actor::add_transition() {
  const Tag next = tag_ + 1;
  const Image image = image_of(tag_, replay_.setup().images);
  const Image next_image = image_of(next, replay_.setup().images);
  const uint64_t action = action_of(tag_);
  const float reward = reward_of(tag_);
  const bool terminated = terminates(tag_);
  const bool truncated = truncates(tag_);
  const double priority = first_priority(tag_);
  const Byte* values[] = {bytes_of(tag_), image.data(), bytes_of(action), bytes_of(next), next_image.data()};
  size_t done = 0;
  replay_.writer().extend({1, values, bytes_of(reward), bytes_of(terminated), bytes_of(truncated), &priority},
                          actor_of(tag_), done);
}

void Actor::add_trajectory() {
  TrajectoryWriter& writer = *trajectories_;
  if (!appended_) {
    const Image image = image_of(tag_, replay_.setup().images);
    const uint64_t action = action_of(tag_);
    const TrajectoryWriter::Value values[] = {
        {kTag, bytes_of(tag_)}, {kImage, image.data()}, {kAction, bytes_of(action)}};
    writer.append(values, false);
    appended_ = true;
  }
  for (; created_ < replay_.engine().table_count(); ++created_) {
    const size_t length = trajectory_length(tag_);
    const int64_t newest = writer.end_step() - 1;
    const Selection columns[] = {{kTag, 1, newest},
                                 {kImage, length, writer.end_step() - static_cast<int64_t>(length)},
                                 {kAction, length, newest, -1}};
    writer.create_item(created_, first_priority(tag_), 0, columns);
  }
  writer.flush(0);
  appended_ = false;
  created_ = 0;
  if (steps_left(tag_) == 1) writer.end_episode(true);
}

}  // namespace replaycore::test
