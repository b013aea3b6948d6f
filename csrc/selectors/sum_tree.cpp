#include "selectors/sum_tree.h"

#include <cfloat>
#include <cmath>

#include "base/cpu.h"
#include "base/power.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace replaycore {
namespace {

constexpr size_t kFanOut = SumTree::kFanOut;
using Node = SumTree::Node;

// Each aligned float is read whole, though not all at one instant.
struct Reading {
  explicit Reading(const Node& node) {
#ifdef REPLAYCORE_THREAD_SANITIZER
    for (size_t i = 0; i < kFanOut; ++i) weights[i] = node.weights[i].load();
#else
    std::memcpy(weights, &node, sizeof weights);
#endif
  }
  float weights[kFanOut];
};

float sum_of(const Node& node) {
  using Quarter = float __attribute__((vector_size(16)));
  struct Quarters {
    Quarter a, b, c, d;
  };
  const auto [a, b, c, d] = std::bit_cast<Quarters>(Reading(node));
  const Quarter sums = (a + b) + (c + d);
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

[[gnu::always_inline]] inline size_t choose_portable(const Node& node, float fraction) {
  const Reading snapshot(node);
  asm volatile("" ::: "memory");
  float running[kFanOut];
  float total = 0;
  for (size_t i = 0; i < kFanOut; ++i) running[i] = total += snapshot.weights[i];
  const float target = fraction * total;
  uint32_t passed = 0;
  for (const float sum : running) passed += static_cast<uint32_t>(sum <= target);
  return passed;
}

#if defined(__x86_64__)
REPLAYCORE_AVX2 inline __m256 running_sums(__m256 x) {
  x = _mm256_add_ps(x, _mm256_castsi256_ps(_mm256_slli_si256(_mm256_castps_si256(x), 4)));
  x = _mm256_add_ps(x, _mm256_castsi256_ps(_mm256_slli_si256(_mm256_castps_si256(x), 8)));
  const __m256 half_totals = _mm256_permute_ps(x, 0xff);
  return _mm256_add_ps(x, _mm256_permute2f128_ps(half_totals, half_totals, 0x08));
}

// Sums taken in this order need not rise monotonically, so a zero weight is ruled out explicitly.
REPLAYCORE_AVX2 inline uint32_t eligible(__m256 weights, __m256 sums, __m256 target) {
  const __m256 positive = _mm256_cmp_ps(weights, _mm256_setzero_ps(), _CMP_GT_OQ);
  return static_cast<uint32_t>(
      _mm256_movemask_ps(_mm256_and_ps(positive, _mm256_cmp_ps(sums, target, _CMP_GT_OQ))));
}

REPLAYCORE_AVX2 inline size_t choose_avx2(const Node& node, float fraction) {
#ifdef REPLAYCORE_THREAD_SANITIZER
  const Reading snapshot(node);
  const float* weights = snapshot.weights;
#else
  const auto* weights = reinterpret_cast<const float*>(&node);
#endif
  __m256 low = _mm256_loadu_ps(weights);
  __m256 high = _mm256_loadu_ps(weights + 8);
  asm("" : "+x"(low), "+x"(high));  // The node is read once.
  const __m256i last = _mm256_set1_epi32(7);
  const __m256 low_sums = running_sums(low);
  const __m256 high_sums = _mm256_add_ps(running_sums(high), _mm256_permutevar8x32_ps(low_sums, last));
  const __m256 target = _mm256_mul_ps(_mm256_set1_ps(fraction), _mm256_permutevar8x32_ps(high_sums, last));
  return _tzcnt_u32(eligible(low, low_sums, target) | eligible(high, high_sums, target) << 8 | 1U << kFanOut);
}
#else
inline size_t choose_avx2(const Node& node, float fraction) { return choose_portable(node, fraction); }
#endif

// One level for the whole batch, so that the cache misses of the next level overlap.
template <size_t (*kChoose)(const Node&, float)>
[[gnu::always_inline]] inline void descend(const Node* level, SumTree::Array below, Random& shared_random,
                                           std::span<SlotId> nodes) {
  Random random = shared_random;
  uint64_t bits = 0;
  for (size_t i = 0; i < nodes.size(); ++i, bits >>= 32) {
    if (i % 2 == 0) bits = random.next();
    if (nodes[i] == kNoSlot) continue;
    const float fraction = static_cast<float>(static_cast<int64_t>(bits & UINT32_MAX)) * 0x1p-32F;
    const size_t child = kChoose(level[nodes[i]], fraction);
    nodes[i] = child == kFanOut ? kNoSlot : static_cast<SlotId>(nodes[i] * kFanOut + child);
    if (below.start != nullptr && child != kFanOut) prefetch(below.start + nodes[i] * below.entry_bytes);
  }
  shared_random = random;
}

REPLAYCORE_AVX2 void descend_avx2(const Node* level, SumTree::Array below, Random& random,
                                  std::span<SlotId> nodes) {
  descend<choose_avx2>(level, below, random, nodes);
}

}  // namespace

SumTree::SumTree(Arena& arena, SlotArrays& arrays, const LiveSet& live, double exponent)
    : header_(arena.carve_committed<Header>()),
      live_(live),
      exponent_(exponent),
      largest_priority_(exponent > 0 ? std::min(std::pow(kMostWeight, 1 / exponent), DBL_MAX) : DBL_MAX) {
  for (size_t span = kFanOut;; span *= kFanOut) {
    levels_[height_++] = arrays.carve<Node>(span);
    if (span >= arrays.capacity()) break;
  }
}

void SumTree::weigh(std::span<const double> priorities, float* weights) const {
  const auto weigh_with = [&](auto raise) {
    vectorized([priorities, weights, raise] {
      for (size_t i = 0; i < priorities.size(); ++i) {
        const double raised = raise(priorities[i]);
        const double weight = raised > kLeastWeight ? raised : kLeastWeight;
        weights[i] = static_cast<float>(priorities[i] > 0 ? weight : 0);
      }
    });
  };
  if (exponent_ == 1) return weigh_with([](double priority) { return priority; });
  weigh_with([exponent = exponent_](double priority) { return power(priority, exponent); });
}

void SumTree::insert(SlotId slot, Ranking ranking) {
  if (ranking.priority != header_->last_priority) {
    header_->last_priority = ranking.priority;
    weigh({&header_->last_priority, 1}, &header_->last_weight);
  }
  set({&slot, 1}, &header_->last_weight);
}

void SumTree::set(std::span<const SlotId> slots, const float* weights) {
  if (unsettled_count_ + slots.size() > kMostUnsettled) settle();
  if (header_->version.load() % 2 == 0) header_->version.add(1);
  Node* const nodes = levels_[0];
  size_t count = unsettled_count_;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] == kNoSlot) continue;
    const auto node = static_cast<uint32_t>(slots[i] / kFanOut);
    if (count == 0 || unsettled_[count - 1] != node) unsettled_[count++] = node;
    nodes[node].weights[slots[i] % kFanOut].store(weights[i]);
  }
  unsettled_count_ = count;
}

void SumTree::erase(SlotId slot) {
  const float none = 0;
  set({&slot, 1}, &none);
}

void SumTree::settle() {
  size_t count = std::exchange(unsettled_count_, 0);
  for (size_t level = 0; level + 1 < height_; ++level) {
    const Node* nodes = levels_[level];
    Node* parents = levels_[level + 1];
    uint32_t queued[256];  // Drops most repeats, and all of them near the root, where they are many.
    if (count > 2) std::fill(std::begin(queued), std::end(queued), UINT32_MAX);
    size_t kept = 0;
    for (size_t i = 0; i < count; ++i) {
      const uint32_t node = unsettled_[i];
      const uint32_t parent = node / kFanOut;
      parents[parent].weights[node % kFanOut].store(sum_of(nodes[node]));
      const bool repeat = count > 2 ? std::exchange(queued[parent % 256], parent) == parent
                                    : kept == 1 && unsettled_[0] == parent;
      unsettled_[kept] = parent;
      kept += static_cast<size_t>(!repeat);
    }
    count = kept;
  }
  if (header_->version.load() % 2 != 0) header_->version.add(1);
}

double SumTree::total() const {
  double total = 0;
  for (const Cell<float>& weight : levels_[height_ - 1]->weights) total += weight.load();
  return total;
}

bool SumTree::is_all_zero() const {
  const uint64_t version = header_->version.load();
  return version % 2 == 0 && total() == 0 && header_->version.load() == version;
}

size_t SumTree::choose(const Node& node, float fraction) {
  return use_avx2() ? choose_avx2(node, fraction) : choose_portable(node, fraction);
}

void SumTree::draw(Random& random, std::span<SlotId> slots, Array read_next) const {
  std::fill(slots.begin(), slots.end(), 0);
  for (size_t level = height_; level-- > 0;) {
    const Array below =
        level > 0 ? Array{reinterpret_cast<const Byte*>(levels_[level - 1]), sizeof(Node)} : read_next;
    if (use_avx2()) {
      descend_avx2(levels_[level], below, random, slots);
    } else {
      descend<choose_portable>(levels_[level], below, random, slots);
    }
  }
}

Pick SumTree::pick(Random& random) {
  settle();
  const double sum = total();
  if (sum == 0) return UniformSelector(live_).pick(random);
  SlotId slot = kNoSlot;
  while (slot == kNoSlot) draw(random, {&slot, 1});
  return {slot, std::min(weight_of(slot).load() / sum, 1.0)};
}

void SumTree::rebuild(const RankingOf& ranking_of) {
  unsettled_count_ = 0;
  header_->last_priority = 0;
  header_->last_weight = 0;
  for (SlotId slot = 0; slot < live_.extent(); ++slot) {
    if (live_.contains(slot)) {
      insert(slot, ranking_of(slot));
    } else {
      erase(slot);
    }
  }
  settle();
}

}  // namespace replaycore
