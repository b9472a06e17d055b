#include "delta/rule.h"

#include <numeric>

namespace fastattn::test::delta {
namespace {

constexpr double kDeviation = 0.5;

double fraction(Random& random) { return random.between(0, 1 << 20) * 0x1p-20; }
double sigmoid(Random& random) { return 1 / (1 + std::exp(-random.normal())); }

double draw_decay(const Rule& c, Random& random) {
  if (c.gate == Gate::kNone) return 0;
  if (c.decay == Decay::kModel) return std::log(sigmoid(random));
  if (c.decay == Decay::kLevel) return c.level * (1 - 0.1 * fraction(random));
  if (c.decay == Decay::kMixed) {
    return random.pick({0.0, -1e-3, -0.1, -0.6, -3.0, -25.0, -6e4, -kInfinity}) *
           (1 - 0.5 * fraction(random));
  }
  if (c.decay == Decay::kRare && random.chance(0.04))
    return random.pick({-12.0, -100.0, -kInfinity});
  return -0.04 * sigmoid(random);
}

// Of the stream with this place in the list, which has `rank` axes after the token's.
Layout stream_layout(const Rule& c, int place, int rank) {
  const int head = c.batch.ragged ? 1 : 2;
  std::vector<int> head_major(head + rank);
  std::iota(head_major.begin(), head_major.end(), 0);
  std::swap(head_major[head - 1], head_major[head]);
  switch (c.storage) {
    case Storage::kHeadMajor:
      return {.order = head_major};
    case Storage::kUnlike:
      if (place % 2 == 0) head_major.clear();
      return {.order = head_major, .gap = place / 2 * 8, .offset = 8};
    case Storage::kMisaligned:
      return {.gap = 3, .offset = 1};
    case Storage::kStrided:
      return {.step = 2};
    default:
      return {};
  }
}

}  // namespace

std::vector<Port> Rule::ports() const {
  const Setup s = setup();
  std::vector<Port> result;
  const auto add = [&](const char* name, const char* gradient, bool wide, const Shape& inner) {
    for (const char* own : {name, gradient}) {
      if (own == gradient && !s.has_backward()) continue;
      result.push_back({own, wide ? kFloat : dtype, s.stream(inner),
                        stream_layout(*this, std::ssize(result), std::ssize(inner))});
    }
  };
  add("q", "dq", false, {key_heads, keys});
  add("k", "dk", false, {key_heads, keys});
  add("v", "dv", false, {heads(), values});
  add("y", "dy", false, {heads(), values});
  add("beta", "dbeta", float_beta, {heads()});
  if (gate == Gate::kPerHead) add("log_decay", "dlog_decay", float_decay, {heads()});
  if (gate == Gate::kPerChannel) add("log_decay", "dlog_decay", float_decay, {heads(), keys});
  for (const char* name : s.states()) {
    Layout layout;
    const bool unlike = state_storage == StateStorage::kUnlike;
    if (state_storage == StateStorage::kTransposed || (unlike && result.size() % 2 == 0))
      layout.order = {0, 1, 3, 2};
    if (unlike) layout.gap = std::ssize(result), layout.offset = 1;
    result.push_back({name, kFloat, {s.state_rows(), heads(), values, keys}, layout});
  }
  return result;
}

void Rule::bind(const Memory& memory, Forward& forward, Backward& backward) const {
  forward.q = memory.view("q");
  forward.k = memory.view("k");
  forward.v = memory.view("v");
  forward.log_decay = memory.view("log_decay");
  forward.beta = memory.view("beta");
  forward.y = memory.view("y");
  forward.normalize = normalize ? 1 : 0;
  forward.has_scale = scale ? 1 : 0;
  forward.scale = scale.value_or(0);
  backward.dy = memory.view("dy");
  backward.dq = memory.view("dq");
  backward.dk = memory.view("dk");
  backward.dv = memory.view("dv");
  backward.dlog_decay = memory.view("dlog_decay");
  backward.dbeta = memory.view("dbeta");
}

std::string Rule::kernel_error(fastattn_backend backend, bool backward,
                               const std::string& kernel) const {
  const int64_t rows = batch.rows(batch.queries);
  if (rows == 0) return {};  // any kernel suits empty streams
  const bool aligned = storage < Storage::kMisaligned, decodes = rows <= 2 * batch.size;
  const bool whole_states = state_storage != StateStorage::kUnlike || setup().states().empty();
  std::string expected = "general";
  if (backend == FASTATTN_BACKEND_CPU) {
    expected = "cpu";
  } else if (backend >= FASTATTN_BACKEND_SM80 && dtype != kFloat && aligned &&
             rows >= 8 * batch.size && batch.size > 0 && keys >= 32 && keys <= 128 &&
             (keys | values) % 8 == 0) {
    expected = backend_name(backend);
  } else if (!backward && decodes && aligned && whole_states && (keys | values) % 4 == 0) {
    expected = "general_one_token";
  }
  if (kernel == expected) return {};
  return text(backward ? "  backward" : "  forward", " should use ", expected, '\n');
}

std::string Rule::describe() const {
  constexpr std::array kGateNames{"none", "head", "channel"};
  constexpr std::array kDecays{"slow", "model", "", "rare", "mixed"};
  constexpr std::array kStorages{"", " head-major", " unlike", " misaligned", " strided"};
  constexpr std::array kStateStorages{"", " transposed-state", " unlike-states"};
  constexpr std::array kRepeats{"", " same-keys", " same-tokens"};
  std::string special = kRepeats.at(static_cast<int>(repeats));
  if (noise != 0) special += text(" noise=", noise);
  if (magnitude != 1) special += text(" magnitude=", magnitude);
  if (scale) special += text(" scale=", *scale);
  for (const auto& [sequence, token, head, value] : growths)
    special += text(" growth=", sequence, ',', token, ',', head, ',', value);
  return text("delta K=", keys, " V=", values, " H=", key_heads, 'x', group, ' ',
              setup().describe(), " decay=", kGateNames.at(static_cast<int>(gate)), ':',
              kDecays.at(static_cast<int>(decay)), decay == Decay::kLevel ? text(level) : "",
              float_decay ? ":fp32" : "", beta ? text(" beta=", *beta) : text(" beta<", most_beta),
              float_beta ? ":fp32" : "", normalize ? "" : " raw", special,
              kStorages.at(static_cast<int>(storage)),
              kStateStorages.at(static_cast<int>(state_storage)), " seed=", seed);
}

Named<Values> Rule::draw() const {
  const Setup s = setup();
  const std::vector<Sequence> sequences = s.sequences(growths);
  Random random(seed);
  Named<Values> x;
  const auto stream = [&](const char* name, int64_t width, bool repeated, const auto& value) {
    Values& all = x[name] = Values(element_count(s.stream({width})), kNan);
    for (const Sequence& sequence : sequences) {
      double* own = all.data() + sequence.span.first * width;
      for (int64_t i = 0; i < sequence.span.length * width; ++i)
        own[i] = repeated && i >= width ? own[i % width] + noise * value() : value();
    }
  };
  const auto normal = [&](double deviation) {
    return [&random, deviation] { return deviation * random.normal(); };
  };
  const bool tokens = repeats == Repeats::kTokens;
  stream("q", key_heads * keys, tokens, normal(magnitude));
  stream("k", key_heads * keys, repeats != Repeats::kNothing, normal(magnitude));
  stream("v", heads() * values, tokens, normal(kDeviation));
  stream("dy", heads() * values, false, normal(4 * kDeviation));
  stream("beta", heads(), false, [&] { return beta ? *beta : most_beta * sigmoid(random); });
  stream("log_decay", heads() * decays(), false, [&] { return draw_decay(*this, random); });
  for (auto key = x["k"].begin(); !normalize && key != x["k"].end(); key += keys) {
    const double length = std::sqrt(std::inner_product(key, key + keys, key, 0.0));
    std::for_each(key, key + keys, [&](double& element) { element *= 0.95 / length; });
  }
  for (const auto& [sequence, token, head, value] : growths) {
    const int64_t row = sequences[sequence].span.first + token;
    x["log_decay"][(row * heads() + head + 1) * decays() - 1] = value;
  }
  const int64_t count = element_count({s.state_rows(), heads(), values, keys});
  x["state"] = x["dstate_out"] = Values(count);
  for (const auto& [name, type, shape, layout] : ports()) {
    if (!x.contains(name)) continue;
    if (std::string(name).find("state") != std::string::npos)
      x[name] = random.normals(count, kFloat, kDeviation);
    round_all(type, x[name]);
  }
  return x;
}

Rules with_gates(const Rules& cases, std::initializer_list<Gate> gates) {
  Rules result;
  for (const Gate gate : gates) {
    for (const Rule& c : cases) result.emplace_back(c).gate = gate;
  }
  return result;
}

}  // namespace fastattn::test::delta
