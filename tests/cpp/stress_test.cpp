// Threads that write, sample, update, delete and save at once. Tables are tiny, so that chunks are recycled
// under the samplers all the time.
#include <algorithm>
#include <atomic>
#include <map>
#include <thread>

#include "audit.h"
#include "churn.h"
#include "views.h"

namespace replaycore::test {
namespace {

using enum SelectorOptions::Kind;

constexpr uint64_t kWriters = 2;
constexpr size_t kSteps = 1500;
constexpr size_t kLeastBatches = 150;
constexpr size_t kLeastSaves = 4;

template <class Attempt>
auto patiently(Replay& replay, const Attempt& attempt) {
  Patience patience{120};
  return replay.engine().arena().patiently(patience, attempt);
}

// With few cores, threads would otherwise almost never change places in the middle of a call.
void yield_now_and_then() {
  static std::atomic<uint64_t> threads = 0;
  thread_local Random random(1, threads.fetch_add(1, std::memory_order_relaxed));
  if (random.below(256) == 0) std::this_thread::yield();
}

void run_together(const std::vector<std::function<void()>>& jobs) {
  std::vector<std::thread> threads;
  for (const auto& job : jobs) {
    threads.emplace_back([&job] {
      store_hook = yield_now_and_then;
      job();
    });
  }
  for (std::thread& thread : threads) thread.join();
}

// Relaxed, so that the test itself orders nothing that ThreadSanitizer should see as a race.
class Countdown {
 public:
  explicit Countdown(size_t count) : left_(static_cast<int64_t>(count)) {}
  void tick() { left_.fetch_sub(1, std::memory_order_relaxed); }
  bool is_over() const { return left_.load(std::memory_order_relaxed) <= 0; }

 private:
  std::atomic<int64_t> left_;
};

void save_and_check(Replay& replay) {
  std::optional<Snapshot> snapshot;
  const auto take = [&] { snapshot.emplace(replay.engine(), RecordSplit{replay.layout().split}); };
  patiently(replay, [&] { replay.writer().save_streams(take); });
  std::this_thread::yield();
  const Saved saved(*snapshot);
  snapshot.reset();
  Setup unlimited = replay.setup();
  unlimited.max_bytes = 0;
  Replay loaded(unlimited);
  saved.load_into(loaded);
  CHECK(loaded.table().size() == saved.items.size());
  audit_table(loaded);
  if (unlimited.table.has_episodes()) Views(loaded).audit();
}

void stress(const Setup& setup) {
  set_case(setup.name);
  Replay replay(setup);
  Countdown steps(kWriters * kSteps), batches(kLeastBatches), updates(kLeastBatches), saves(kLeastSaves);
  Countdown writers(kWriters);
  const auto is_over = [&] {
    return steps.is_over() && batches.is_over() && updates.is_over() && saves.is_over();
  };
  const auto write = [&](uint64_t number) {
    for (Actor actor(replay, number); !is_over(); steps.tick()) patiently(replay, [&] { actor.step(); });
    writers.tick();
  };
  const auto sample = [&](size_t most) {
    std::vector<Row> rows;
    if (is_blocked([&] { rows = replay.sample(1, most); })) std::this_thread::yield();
    return rows;
  };
  const auto sample_often = [&](size_t most) {
    while (!writers.is_over()) {  // A writer's last step may be waiting for room in a queue.
      if (!sample(most).empty()) batches.tick();
    }
  };
  const auto update = [&] {
    for (size_t round = 0; !is_over(); ++round) {
      const std::vector<Row> rows = round % 8 == 0 ? replay.read_all() : sample(4);
      if (rows.empty()) continue;
      patiently(replay, [&] { replay.update(rows); });
      if (setup.images == Setup::kMutable)
        patiently(replay, [&] { replay.edit(rows, static_cast<Byte>(round)); });
      if (round % 4 == 0) patiently(replay, [&] { replay.erase(rows.back().key); });
      updates.tick();
    }
  };
  const auto save = [&] {
    for (; !is_over(); saves.tick()) {
      save_and_check(replay);
      sleep_seconds(0.02);  // Lets the chunks that it held be recycled.
    }
  };
  run_together({[&] { write(1); }, [&] { write(2); }, [&] { sample_often(2); }, [&] { sample_often(24); },
                update, save});
  audit_table(replay);
  audit_memory(replay);
}

TEST(stress, transitions_stay_whole) {
  stress({"uniform", table_of(kUniform, kFifo, 16)});
  stress({"prioritised, raw stacks", table_of(kPrioritized, kFifo, 40), Setup::kOneStep, Setup::kStacked});
  stress({"n-step", table_of(kPrioritized, kFifo, 300), Setup::kThreeStep, Setup::kCompressed});
  stress({"min-heap remover", table_of(kUniform, kMinHeap, 20), Setup::kThreeStep, Setup::kCompressed});
  stress({"small", table_of(kUniform, kFifo, 40), Setup::kThreeStep, Setup::kSmall});
  stress({"max_bytes", table_of(kPrioritized, kFifo, 5000), Setup::kOneStep, Setup::kStacked, 64 << 10});
}

TEST(stress, edited_values_stay_whole) {
  stress({"n-step", table_of(kUniform, kFifo, 8), Setup::kThreeStep, Setup::kMutable});
}

TEST(stress, sequences_stay_whole) {
  stress({"plain", table_of(kUniform, kFifo, 12), Setup::kSequences});
  stress({"frames", table_of(kPrioritized, kUniform, 12), Setup::kSequences, Setup::kCompressedStackedLast});
}

TEST(stress, trajectories_stay_whole) {
  stress({"frames", table_of(kPrioritized, kFifo, 20), Setup::kTrajectories, Setup::kCompressed});
  stress({"under the lock", table_of(kMaxHeap, kPrioritized, 20, 3), Setup::kTrajectories});
}

TEST(stress, a_queue_with_deletes_stays_whole) {
  stress({"n-step", queue_of(24), Setup::kThreeStep, Setup::kCompressed});
}

void stress_views(const Setup& setup) {
  set_case(setup.name);
  Replay replay(setup);
  Views views(replay);
  Countdown steps(kWriters * kSteps), batches(kLeastBatches), saves(kLeastSaves);
  const auto is_over = [&] { return steps.is_over() && batches.is_over() && saves.is_over(); };
  const auto write = [&](uint64_t number) {
    for (Actor actor(replay, number); !is_over(); steps.tick()) patiently(replay, [&] { actor.step(); });
  };
  const auto sample = [&](size_t rows) {
    while (!is_over()) {
      if (views.sample(rows) > 0) batches.tick();
    }
  };
  const auto update_and_save = [&] {
    for (; !is_over(); saves.tick()) {
      const std::vector<Row> rows = replay.read_all();
      patiently(replay, [&] { replay.update(rows); });
      save_and_check(replay);
      sleep_seconds(0.02);
    }
  };
  run_together(
      {[&] { write(1); }, [&] { write(2); }, [&] { sample(2); }, [&] { sample(24); }, update_and_save});
  views.audit();
  audit_table(replay);
  audit_memory(replay);
}

TEST(stress, views_stay_whole) {
  stress_views({"uniform", table_of_steps(kUniform, 24)});
  stress_views({"n-step", table_of_steps(kPrioritized, 150), Setup::kThreeStep, Setup::kCompressed});
  stress_views({"max_bytes", table_of_steps(kPrioritized, 5000), Setup::kOneStep, Setup::kStacked, 64 << 10});
}

void give_back_under_samplers(const Setup& setup) {
  set_case(setup.name);
  Replay replay(setup);
  Countdown rounds(12), batches(kLeastBatches);
  const auto is_over = [&] { return rounds.is_over() && batches.is_over(); };
  const auto fill_and_clear = [&] {
    for (uint64_t number = 1; !is_over(); ++number, rounds.tick()) {
      Actor(replay, number).play(number % 2 == 0 ? 300 : 30);
      replay.close_streams();
      replay.table().clear();
      reshape_heap(replay.engine());
    }
  };
  const auto sample = [&] {
    while (!is_over()) {
      if (!is_blocked([&] { replay.sample(1, 16); })) batches.tick();
      std::this_thread::yield();
    }
  };
  run_together({fill_and_clear, sample, sample});
  audit_memory(replay);
}

TEST(stress, rows_stay_whole_while_memory_is_given_back) {
  give_back_under_samplers(
      {"n-step", table_of(kPrioritized, kFifo, 280), Setup::kThreeStep, Setup::kCompressed});
  give_back_under_samplers(
      {"trajectories", table_of(kUniform, kUniform, 280), Setup::kTrajectories, Setup::kStacked});
}

void pass_through_queue(const Setup& setup) {
  set_case(setup.name);
  Replay replay(setup);
  std::vector<Tag> sent[kWriters], received[2];
  std::atomic<uint64_t> writing = kWriters;
  const auto produce = [&](size_t index) {
    Actor actor(replay, index + 1);
    while (sent[index].size() < kSteps)
      sent[index].push_back(patiently(replay, [&] { return actor.step(); }));
    --writing;
  };
  const auto consume = [&](size_t index, size_t most) {
    std::map<uint64_t, Tag> newest;
    while (writing > 0 || replay.table().size() > 0) {
      std::vector<Row> rows;
      if (is_blocked([&] { rows = replay.sample(1, most); })) std::this_thread::yield();
      for (const Row& row : rows) {
        CHECK(std::exchange(newest[actor_of(row.tag)], row.tag) < row.tag);
        received[index].push_back(row.tag);
      }
    }
  };
  run_together({[&] { produce(0); }, [&] { produce(1); }, [&] { consume(0, 1); }, [&] { consume(1, 7); }});
  sent[0].insert(sent[0].end(), sent[1].begin(), sent[1].end());
  received[0].insert(received[0].end(), received[1].begin(), received[1].end());
  std::ranges::sort(received[0]);
  CHECK(received[0] == sent[0]);
  audit_memory(replay);
}

TEST(stress, a_queue_delivers_each_item_once_and_in_order) {
  pass_through_queue({"transitions", queue_of(64), Setup::kOneStep, Setup::kCompressed});
  pass_through_queue({"trajectories", queue_of(32), Setup::kTrajectories, Setup::kStacked});
}

}  // namespace
}  // namespace replaycore::test
