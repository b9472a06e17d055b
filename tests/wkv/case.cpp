#include "wkv/case.h"

#include <numeric>
#include <span>

namespace fastattn::test::wkv {
namespace {

// Keeps the gradients of long sequences within float16's range.
constexpr double kDeviation = 0.5;

double uniform(Random& random, double low, double high) {
  return low + (high - low) * static_cast<double>(random.bits() >> 11) * 0x1p-53;
}

double gate(Random& random) { return 1 / (1 + std::exp(-random.normal())); }

double draw_decay(const Case& c, Random& random, int64_t row, int64_t channel) {
  const auto mixture = [&](uint64_t key) {
    const double level =
        Random(key * 977 + c.seed).pick({0.0, -1e-3, -0.1, -0.6, -3.0, -25.0, -6e4, -kInfinity});
    return level * uniform(random, 0.5, 1);
  };
  switch (c.decay) {
    case Decay::kLevel:
      return c.level * uniform(random, 0.9, 1);
    case Decay::kPerChannel:
      return mixture(channel);
    case Decay::kPerToken:
      return mixture(c.version == 5 ? channel / 4 : row);
    case Decay::kPerElement:
      return mixture(random.bits());
    case Decay::kRare:
      if (random.chance(0.03 / c.size)) return random.pick({-12.0, -100.0, -kInfinity});
      break;
    case Decay::kModel:
      if (c.version != 7) return -std::exp(uniform(random, -6, 3));
      break;
    case Decay::kMild:
      break;
  }
  return -0.607 * gate(random);
}

// One head of one sequence. WKV-7 is stable with a = -kappa and b = kappa * gate, for |kappa| = 1.
void draw_head(const Case& c, const Span& span, int64_t head, Random& random, ByName<Values>& x) {
  Values kappa(c.size);
  for (int t = 0; t < span.length; ++t) {
    const bool repeats = c.repeated && t % 40 != 0, unseen = t <= c.erase_at.value_or(-1);
    double squares = 0;
    for (double& element : kappa) {
      element = repeats ? element + 0.003 * random.normal() : random.normal();
      squares += element * element;
    }
    for (int j = 0; j < c.size; ++j) {
      const int64_t row = span.first + t, at = (row * c.head_count() + head) * c.size + j;
      kappa[j] /= std::sqrt(squares);
      for (const Name name : {kR, kK, kV, kDy}) x[name][at] = kDeviation * random.normal();
      x[kA][at] = -kappa[j];
      x[kB][at] = kappa[j] * gate(random);
      if (unseen) x[kR][at] = x[kDy][at] = x[kA][at] = x[kB][at] = 0;
      if (c.version == 5) continue;
      x[kDecay][at] = t == c.erase_at ? -kInfinity : draw_decay(c, random, row, head * c.size + j);
    }
  }
}

void make_run(const Case& c, const Span& span, int64_t head, Random& random, ByName<Values>& x) {
  const auto [repeats, erase, noise] = *c.run;
  const auto row = [&](Name name, int t) {
    return std::span(&x[name][((span.first + t) * c.head_count() + head) * c.size], c.size);
  };
  const auto repeat = [&](Name name, double deviation) {
    for (int t = 1; t < span.length; ++t) {
      std::ranges::transform(row(name, 0), row(name, t).begin(), [&](double first) {
        return first + noise * deviation * random.normal();
      });
    }
  };
  repeat(kA, 1 / std::sqrt(c.size));
  if (repeats >= KeyRun::kTokens) repeat(kR, kDeviation), repeat(kV, kDeviation);
  if (repeats == KeyRun::kTokensAndDy) repeat(kDy, kDeviation);
  for (int t = 0; t < span.length; ++t) {
    const std::span a = row(kA, t);
    const double length = std::sqrt(std::inner_product(a.begin(), a.end(), a.begin(), 0.0));
    for (int j = 0; j < c.size; ++j) {
      a[j] /= length;
      row(kB, t)[j] = -erase * a[j];
      row(kK, t)[j] = 0.8 * row(kB, t)[j];
    }
  }
}

double huge_factor(Huge huge, Name name) {
  constexpr double kLarge = 2e5, kSmall = 0x1p-10, kTiny = 0x1p-14;
  const bool reads = name == kR || name == kDy, writes = name == kK || name == kV;
  if (huge == Huge::kGradient) {
    if (writes) return kSmall;
    return name == kDstateOut ? kLarge : name == kState ? kTiny : 1;
  }
  if (reads) return kSmall;
  if (name == kDstateOut) return kTiny;
  if (huge == Huge::kState) return name == kState ? kLarge : 1;
  return writes ? std::sqrt(kLarge) : 1;
}

void make_huge(const Case& c, ByName<Values>& x) {
  for (const Name name : kInputs) {
    const int64_t per_head = is_state(name) ? c.size * c.size : c.size;
    for (int64_t i = 0; i < std::ssize(x[name]); ++i) {
      if (i / per_head % c.head_count() == 0) x[name][i] *= huge_factor(c.huge, name);
    }
  }
}

}  // namespace

const char* label(Name name) {
  constexpr ByName<const char*> kLabels{
      "r", "k",         "v",  "log_decay", "a",  "b",          "u",  "state", "dy", "dstate_out",
      "y", "state_out", "dr", "dk",        "dv", "dlog_decay", "da", "db",    "du", "dstate"};
  return kLabels.at(name);
}

bool is_state(Name name) {
  return name == kState || name == kStateOut || name == kDstate || name == kDstateOut;
}

bool Case::has(Name name) const {
  if (!slots.empty() && only_in_backward(name)) return false;
  if (name == kA || name == kB || name == kDa || name == kDb) return version == 7;
  if (name == kU || name == kDu) return version != 7;
  if (!is_state(name) || !slots.empty()) return true;
  if (carry == Carry::kFresh) return name != kState;
  if (carry == Carry::kInputOnly) return name == kState || name == kDstate;
  return carry != Carry::kNone;
}

bool Case::is_stream(Name name) const {
  if (name == kDecay || name == kDdecay) return version != 5;
  return name != kU && name != kDu && !is_state(name);
}

fastattn_dtype Case::type(Name name) const {
  if (name == kDecay || name == kDdecay) return float_decay ? kFloat : dtype;
  if (name == kU || name == kDu) return float_u ? kFloat : dtype;
  return is_state(name) ? kFloat : dtype;
}

Shape Case::shape(Name name) const {
  if (is_state(name)) return {state_rows(), head_count(), size, size};
  if (!is_stream(name)) return {head_count(), size};
  if (batch.ragged) return {batch.queries.extent, head_count(), size};
  return {batch.size, batch.queries.extent, head_count(), size};
}

std::string Case::describe() const {
  constexpr std::array kCarries{"both", "in-place", "fresh", "input-only", "none"};
  constexpr std::array kDecays{"model",       "mild",      "",           "rare",
                               "per-channel", "per-token", "per-element"};
  constexpr std::array kStorages{"contiguous", "head-major", "sequence-major", "packed",
                                 "unlike",     "misaligned", "strided"};
  constexpr std::array kStateStorages{"", ":transposed", ":unlike"};
  const auto list = [](const Lengths& table) {
    return table.empty() ? "" : shape_text({table.begin(), table.end()});
  };
  std::string special =
      run ? text(" run=", int{run->repeats}, ',', run->erase, ',', run->noise) : "";
  if (huge != Huge::kNothing) special += text(" huge=", static_cast<int>(huge));
  for (const auto& [sequence, token, head, value] : growths)
    special += text(" growth=", sequence, ',', token, ',', head, ',', value);
  return text("wkv", version, ' ', type_name(dtype), " N=", size, " H=", head_count(),
              batch.ragged ? " ragged" : " padded", " B=", batch.size, " T=", batch.queries.extent,
              list(batch.queries.table),
              " state=", slots.empty() ? kCarries.at(static_cast<int>(carry)) : "slots",
              list(slots), kStateStorages.at(static_cast<int>(state_storage)),
              " decay=", kDecays.at(static_cast<int>(decay)),
              decay == Decay::kLevel ? text(level) : "", float_decay ? ":fp32" : "",
              float_u ? " u:fp32" : "", repeated ? " repeated" : "",
              erase_at ? text(" erase-at=", *erase_at) : "", special, ' ',
              kStorages.at(static_cast<int>(storage)),
              misaligned ? text(" misaligned-", label(*misaligned)) : "", pooled ? " pooled" : "",
              " seed=", seed);
}

std::vector<Sequence> sequences(const Case& c) {
  std::vector<Sequence> result;
  for (auto [span, faulty] : place(c.batch, c.batch.queries)) {
    int row = c.slots.empty() ? static_cast<int>(result.size()) : c.slots[result.size()];
    const bool bad_slot =
        row >= c.state_rows() || (row >= 0 && std::ranges::count(c.slots, row) > 1);
    if (row < 0 || bad_slot) row = -1;
    faulty = faulty || bad_slot;
    for (const Growth& growth : c.growths) {
      const bool own = growth.sequence == std::ssize(result) && growth.token < span.length;
      faulty = faulty || (row >= 0 && (c.version == 5 ? span.length > 0 : own));
    }
    if (faulty || row < 0) span.length = 0;
    result.push_back({span, row, faulty});
  }
  return result;
}

ByName<Values> draw_inputs(const Case& c) {
  Random random(c.seed);
  ByName<Values> x;
  const double huge = c.dtype == kHalf ? 1e4 : 1e30;
  for (const Name name : kInputs) {
    const int64_t count = element_count(c.shape(name));
    x[name].assign(count, c.is_stream(name) ? kNan : 0);
    if (c.is_stream(name) || !c.has(name)) continue;
    const double deviation = name == kState && c.erase_at ? huge : kDeviation;
    for (int64_t i = 0; i < count; ++i) {
      x[name][i] = name == kDecay ? draw_decay(c, random, 0, i) : deviation * random.normal();
    }
  }
  const std::vector<Sequence> all = sequences(c);
  for (const Sequence& sequence : all) {
    for (int head = 0; head < c.head_count(); ++head) {
      draw_head(c, sequence.span, head, random, x);
      if (c.run) make_run(c, sequence.span, head, random, x);
    }
  }
  if (c.huge != Huge::kNothing) make_huge(c, x);
  for (const auto& [sequence, token, head, value] : c.growths) {
    const int64_t row = c.version == 5 ? 0 : all[sequence].span.first + token;
    x[kDecay][(row * c.head_count() + head + 1) * c.size - 1] = value;
  }
  for (const Name name : kInputs) round_all(c.type(name), x[name]);
  return x;
}

}  // namespace fastattn::test::wkv
