#include "views/whole_episodes.h"

#include "transitions/gather.h"
#include "views/seeker.h"

namespace replaycore {
namespace {

constexpr int64_t kBlockSteps = 256;

// Goes through an episode in blocks from the newest back, so that no writer can keep overtaking it.
// `read(skipped, records)` gets each block's records and the one after, and `keep()` follows if they held.
// Returns how many steps were kept.
template <class Read, class Keep>
size_t read_backwards(Engine& engine, const TransitionLayout& layout, const Episode& episode,
                      const Read& read, const Keep& keep) {
  const Episodes& episodes = episodes_of(engine);
  Seeker seeker(engine.store(), episodes, layout.stride);
  const Spot last = episodes.spot_near(episode, episode.end);
  bool makes_sense = seeker.open(last);
  RecordRef records[kBlockSteps + 1];
  int64_t end = episode.end;
  for (; end > episode.first; keep()) {
    const int64_t first = std::max(episode.first, end - kBlockSteps);
    for (int64_t position = end; position >= first && makes_sense; --position) {
      makes_sense = seeker.walk(position);
      if (makes_sense) records[position - first] = seeker.record();
    }
    makes_sense =
        makes_sense && read(static_cast<size_t>(first - episode.first),
                            std::span<const RecordRef>(records, static_cast<size_t>(end - first + 1)));
    engine.store().order_reads();
    if (!episodes.still_has({episode.name(), episode.entry}, std::min(first, last.position))) break;
    if (!makes_sense) fail(Fault::kCorrupt, "an episode's stored steps are damaged");
    end = first;
  }
  return static_cast<size_t>(episode.end - end);
}

// False if it was overtaken before it had a step.
bool tabulate(Engine& engine, const TransitionLayout& layout, const Episode& episode, EpisodeTable& table) {
  const size_t elements = layout.reward.bytes / sizeof(float);
  const size_t at = table.reward_sums.size();
  table.reward_sums.resize(at + 2 * elements);  // The second half is for a block that is not confirmed yet.
  double* sums = table.reward_sums.data() + at;
  std::optional<Outcome> last;
  std::vector<Byte> copied;
  const auto read = [&](size_t /*skipped*/, std::span<const RecordRef> records) {
    const std::span<const RecordRef> steps = records.first(records.size() - 1);
    if (ReadAhead pages; ReadAhead::is_needed(engine.store(), 0)) {
      for (const RecordRef& step : steps)
        ValueReader(engine.store()).list_pages(layout.reward, step, 0, pages);
      pages.request();
    }
    if (!last) last = layout.outcome_of(steps.back().bytes);
    std::copy_n(sums, elements, sums + elements);
    for (const RecordRef& step : steps) {
      const Byte* reward = step.bytes + layout.reward.offset;
      if (!layout.reward.is_plain()) {
        copied.resize(layout.reward.bytes);
        Edits(engine.store()).read(layout.reward, step, copied.data());
        reward = copied.data();
      }
      for (size_t i = 0; i < elements; ++i)
        sums[elements + i] += racy_load<float>(reward + i * sizeof(float));
    }
    return true;
  };
  const size_t length =
      read_backwards(engine, layout, episode, read, [&] { std::copy_n(sums + elements, elements, sums); });
  const bool has_steps = length > 0 && last.has_value();
  table.reward_sums.resize(has_steps ? at + elements : at);
  if (!has_steps) return false;
  table.ids.push_back(narrow<int64_t>(episode.id()));
  table.lengths.push_back(narrow<int64_t>(length));
  table.terminated.push_back(static_cast<Byte>(last->terminated != 0));
  table.truncated.push_back(static_cast<Byte>(last->truncated != 0));
  table.finished.push_back(static_cast<Byte>(episode.is_closed()));
  return true;
}

}  // namespace

std::vector<Episode> list_episodes(const Episodes& episodes) {
  std::vector<Episode> listed;
  for (uint32_t entry = 0, extent = episodes.extent(); entry < extent; ++entry) {
    if (const std::optional<Episode> episode = episodes.reread({episodes.read(entry).name(), entry}))
      listed.push_back(*episode);
  }
  std::ranges::sort(listed, {}, &Episode::id);
  return listed;
}

EpisodeTable tabulate_episodes(Engine& engine, const TransitionLayout& layout) {
  const Episodes& episodes = episodes_of(engine);
  EpisodeTable table;
  for (const Episode& listed : list_episodes(episodes)) {
    int failures = 0;
    while (const std::optional<Episode> episode = episodes.reread({listed.name(), listed.entry})) {
      if (tabulate(engine, layout, *episode, table)) break;
      if (++failures == Sampler::kFailuresBeforePause) throw Sampler::overtaken();
    }
  }
  return table;
}

size_t copy_episode(Engine& engine, const TransitionLayout& layout, const Episode& episode,
                    Byte* const* columns) {
  const auto read = [&](size_t skipped, std::span<const RecordRef> records) {
    const auto steps = narrow<uint32_t>(records.size() - 1);
    // A block that is overtaken must leave alone the first observation of the one that was kept.
    const bool is_newest = std::cmp_equal(skipped + steps, episode.end - episode.first);
    Gather gather(engine.store());
    const size_t count = layout.fields.size();
    for (size_t i = 0; i <= count; ++i) {
      const Field& field = i < count ? layout.fields[i] : layout.reward;
      gather.add(columns[i] + skipped * field.sampled_bytes(), field,
                 {0, i < layout.obs_count && is_newest ? steps + 1 : steps});
    }
    gather.add_flag(columns[count + 1] + skipped, layout.flag_offset(TransitionLayout::kTerminated),
                    {0, steps});
    gather.add_flag(columns[count + 2] + skipped, layout.flag_offset(TransitionLayout::kTruncated),
                    {0, steps});
    if (ReadAhead pages; engine.store().heap().is_on_disk())
      gather.read_ahead(records, records.size(), pages);
    return gather.copy(0, records.data());
  };
  return read_backwards(engine, layout, episode, read, [] {});
}

}  // namespace replaycore
