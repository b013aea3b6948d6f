// The threads of large calls. ThreadSanitizer checks what they share.
#include "port/workers.h"

#include <thread>

#include "check.h"
#include "transitions/sink.h"
#include "transitions/writer.h"

namespace replaycore::test {
namespace {

void run_many_jobs(uint64_t seed) {
  Random random(seed, 0);
  for (int job = 0; job < 400; ++job) {
    std::vector<int> runs(1 + random.below(5));
    const size_t failing = random.below(4 * runs.size());
    bool has_thrown = false;
    try {
      run_in_parallel(runs.size(), [&](size_t part) {
        ++runs[part];
        if (part == failing) fail(Fault::kValue, "as planned");
        std::this_thread::yield();
      });
    } catch (const Error&) {
      has_thrown = true;
    }
    CHECK(has_thrown == (failing < runs.size()));
    CHECK(std::ranges::all_of(runs, [&](int count) { return count == 1 || (has_thrown && count == 0); }));
    if (job % 50 == 0) sleep_seconds(1e-3);  // They fall asleep.
  }
}

TEST(workers, each_part_runs_once_whoever_else_is_calling) {
  std::thread other(run_many_jobs, 1);
  run_many_jobs(2);
  other.join();
}

TEST(workers, streams_are_filled_and_rows_copied_in_parallel) {
  constexpr size_t kStreams = 200, kBytes = 8000, kRows = 100;
  allow_threads(3);
  Engine engine({},
                {{.sampler = {},
                  .remover = {SelectorOptions::kFifo},
                  .max_size = 500,
                  .limiter = {},
                  .is_of_steps = true}},
                "");
  const TransitionLayout layout({{.bytes = kBytes}}, 1, {});
  TransitionWriter writer(engine, layout);
  const std::vector<Byte> zeros(kStreams * sizeof(float));
  const auto observations = [](size_t time) {
    std::vector<Byte> all(kStreams * kBytes);
    for (size_t stream = 0; stream < kStreams; ++stream)
      std::memset(&all[stream * kBytes], static_cast<int>(stream + time), kBytes);
    return all;
  };
  for (size_t time = 0; time < 6; ++time) {
    const std::vector<Byte> obs = observations(time), next_obs = observations(time + 1);
    const Byte* values[] = {obs.data(), next_obs.data()};
    Patience patience{120};
    engine.arena().patiently(patience, [&] {
      writer.add_batch({kStreams, values, zeros.data(), zeros.data(), zeros.data()}, nullptr);
    });
  }
  std::vector<Byte> obs(kRows * kBytes), next_obs(kRows * kBytes);
  Byte* columns[6] = {obs.data(), next_obs.data()};
  uint64_t keys[kRows];
  double probabilities[kRows], priorities[kRows];
  int64_t sizes[kRows];
  int32_t counts[kRows];
  TransitionSink sink(engine.store(), layout, columns);
  sink.info = {keys, probabilities, sizes, priorities, counts};
  engine.table(0).sample(sink, kRows, kRows);
  allow_threads(1);
  for (size_t at = 0; at < obs.size(); at += 50) {
    const uint64_t number = keys[at / kBytes] - 1;
    CHECK(obs[at] == static_cast<Byte>(number % kStreams + number / kStreams) && next_obs[at] == obs[at] + 1);
  }
}

}  // namespace
}  // namespace replaycore::test
