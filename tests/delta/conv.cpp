#include "delta/conv.h"

namespace fastattn::test::delta {
namespace {

Layout layout_of(Order order, size_t rank) {
  switch (order) {
    case Order::kTokens:
      return {.order = rank == 2 ? std::vector{1, 0} : std::vector{0, 2, 1}};
    case Order::kPadded:
      return {.gap = 8, .offset = 8};
    case Order::kMisaligned:
      return {.gap = 3, .offset = 1};
    case Order::kStrided:
      return {.step = 2};
    default:
      return {};
  }
}

// Until the end, `allowed` has the sum of the terms' magnitudes.
void add(Expected& output, int64_t at, double term, double magnitude) {
  output.want[at] += term;
  output.allowed[at] += magnitude;
}

// One channel of a sequence. Its inputs are counted from the state's oldest.
void run_channel(const Conv& c, const Sequence& sequence, int channel, Reference& reference) {
  Named<Values>& in = reference.inputs;
  Named<Expected>& out = reference.outputs;
  const int past = c.taps - 1, length = sequence.span.length;
  const auto token = [&](int t) { return (sequence.span.first + t) * c.channels + channel; };
  const auto row = [&](int i) { return (sequence.state_row * past + i) * c.channels + channel; };
  const Values &x = in["x"], &state = in["state"], &dy = in["dy"];
  const double *weight = &in["weight"][channel * c.taps], bias = in["bias"][channel];
  Expected &y = out["y"], &dx = out["dx"], &dstate = out["dstate"], &dweight = out["dweight"];
  Expected& dbias = out["dbias"];
  const auto input = [&](int i) { return i < past ? state[row(i)] : x[token(i - past)]; };
  const auto add_to_input = [&](int i, double term, double magnitude) {
    add(i < past ? dstate : dx, i < past ? row(i) : token(i - past), term, magnitude);
  };

  for (int t = 0; t < length; ++t) {
    double sum = bias, terms = std::abs(bias);
    for (int i = 0; i < c.taps; ++i)
      sum += weight[i] * input(t + i), terms += std::abs(weight[i] * input(t + i));
    const double gate = c.silu ? 1 / (1 + std::exp(-sum)) : 1;
    add(y, token(t), sum * gate, terms);
    // SiLU's slope is at most 1.1, and passes through 0.
    const double dsum = dy[token(t)] * gate * (1 + sum * (1 - gate));
    const double size = 1.1 * std::abs(dy[token(t)]);
    add(dbias, channel, dsum, size);
    for (int i = 0; i < c.taps; ++i) {
      add(dweight, channel * c.taps + i, dsum * input(t + i), size * std::abs(input(t + i)));
      add_to_input(t + i, dsum * weight[i], size * std::abs(weight[i]));
    }
  }
  for (int i = 0; i < past; ++i) {
    out["state_out"].want[row(i)] = input(length + i);
    const double gradient = in["dstate_out"][row(i)];
    add_to_input(length + i, gradient, length > 0 ? std::abs(gradient) : 0);
  }
}

}  // namespace

std::vector<Port> Conv::ports() const {
  const Setup s = setup();
  const Shape shape = s.stream({channels}), filter{channels, taps};
  const fastattn_dtype filter_type = float_filter ? kFloat : dtype;
  const Layout filter_layout = layout_of(tap_major ? Order::kTokens : Order::kChannels, 2);
  std::vector<Port> result{{"x", dtype, shape, layout_of(inputs, shape.size())},
                           {"y", dtype, shape, layout_of(outputs, shape.size())},
                           {"weight", filter_type, filter, filter_layout}};
  if (bias) result.push_back({"bias", filter_type, {channels}, {.step = tap_major ? 2 : 1}});
  for (const char* name : s.states())
    result.push_back({name, dtype, {s.state_rows(), taps - 1, channels}, layout_of(states, 3)});
  if (!s.has_backward()) return result;
  result.push_back({"dy", dtype, shape, layout_of(outputs, shape.size())});
  result.push_back({"dx", dtype, shape, layout_of(inputs, shape.size())});
  result.push_back({"dweight", filter_type, filter, filter_layout});
  if (bias) result.push_back({"dbias", filter_type, {channels}, {}});
  return result;
}

void Conv::bind(const Memory& memory, Forward& forward, Backward& backward) const {
  forward.x = memory.view("x");
  forward.weight = memory.view("weight");
  forward.bias = memory.view("bias");
  forward.y = memory.view("y");
  forward.silu = silu ? 1 : 0;
  backward.dy = memory.view("dy");
  backward.dx = memory.view("dx");
  backward.dweight = memory.view("dweight");
  backward.dbias = memory.view("dbias");
}

std::string Conv::kernel_error(fastattn_backend backend, bool /*backward*/,
                               const std::string& kernel) const {
  const bool crossed = (inputs == Order::kTokens) != (outputs == Order::kTokens) &&
                       inputs != Order::kStrided && outputs != Order::kStrided;
  const bool copies =
      crossed && std::min(batch.queries.extent, channels) >= 32 && batch.rows(batch.queries) > 0;
  const char* expected = copies ? "general_repacked" : "general";
  if (backend == FASTATTN_BACKEND_CPU) expected = "cpu";
  return kernel == expected ? "" : text("  should use ", expected, '\n');
}

std::string Conv::describe() const {
  const auto name = [](Order order) {
    return std::array{"channels", "tokens", "padded", "misaligned", "strided"}.at(
        static_cast<int>(order));
  };
  return text("conv C=", channels, " W=", taps, ' ', setup().describe(), silu ? " silu" : "",
              bias ? " bias" : "", float_filter ? " filter:fp32" : "",
              tap_major ? " tap-major" : "", " x:", name(inputs), " y:", name(outputs),
              " state:", name(states), " seed=", seed);
}

Named<Values> Conv::draw() const {
  const Setup s = setup();
  Random random(seed);
  Named<Values> x{{"x", {}}, {"weight", {}}, {"bias", Values(channels)}};
  x["dy"] = Values(element_count(s.stream({channels})));
  x["state"] = x["dstate_out"] = Values(element_count({s.state_rows(), taps - 1, channels}));
  for (const auto& [name, type, shape, layout] : ports()) {
    if (x.contains(name)) x[name] = random.normals(element_count(shape), type);
  }
  for (const char* name : {"x", "dy"}) {
    Values tokens(x[name].size(), kNan);
    for (const Sequence& sequence : s.sequences()) {
      const int64_t at = sequence.span.first * channels;
      std::copy_n(x[name].begin() + at, sequence.span.length * channels, tokens.begin() + at);
    }
    x[name] = tokens;
  }
  return x;
}

Reference Conv::solve(Named<Values> given) const {
  const Setup s = setup();
  const std::vector<Sequence> sequences = s.sequences();
  Reference reference{std::move(given)};
  Named<Expected>& out = reference.outputs;
  for (const char* name : {"y", "dx"}) reference.add_stream(name, s, sequences, channels);
  out["state_out"] = exactly(reference.inputs["state"]);
  out["dstate"] = exactly(Values(reference.inputs["state"].size()));
  out["dweight"] = exactly(Values(channels * taps, reference.faulty ? kNan : 0));
  out["dbias"] = exactly(Values(channels, reference.faulty ? kNan : 0));
  for (const Sequence& sequence : sequences) {
    for (int channel = 0; channel < channels && sequence.state_row >= 0; ++channel)
      run_channel(*this, sequence, channel, reference);
  }
  // Sums are float32, so a 16-bit result has only its own rounding on top.
  for (const auto& [name, type, shape, layout] : ports()) {
    if (!out.contains(name)) continue;
    auto& [want, allowed] = out[name];
    for (size_t i = 0; i < want.size(); ++i) {
      if (allowed[i] == 0 || std::isnan(want[i])) continue;
      allowed[i] = relative_allowance(kFloat) * allowed[i] +
                   Format::of(type).epsilon() * std::max(std::abs(want[i]), smallest_term(type));
    }
  }
  return reference;
}

}  // namespace fastattn::test::delta
