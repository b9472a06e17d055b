// The oracle's sequences and WKV-4.
#include "rwkv/oracle.h"

namespace fastattn::test::rwkv {
namespace {

// One channel of one sequence. Names that end in `size` are sums of magnitudes.
template <class Real>
void scan(fastattn_dtype dtype, const Sequences& batch, int sequence, int64_t channel,
          const WkvInputs& in, WkvResults& out) {
  using std::abs, std::exp;
  struct Step {
    Real a, b, p;
    double a_size;
  };
  const int64_t channels = std::ssize(in.w), row = batch.row(sequence) * channels + channel;
  const int64_t first = int64_t{sequence} * batch.tokens * channels + channel;
  const int length = batch.length(sequence);
  const auto real = [](double value) { return static_cast<Real>(value); };
  const Real w = real(in.w[channel]), u = real(in.u[channel]);
  std::vector<Step> steps{{real(in.state[0].values[row]), real(in.state[1].values[row]),
                           real(in.state[2].values[row]), abs(in.state[0].values[row])}};
  double exponent = 0;
  for (int t = 0; t < length; ++t) {
    const auto [a, b, p, a_size] = steps.back();
    const Real k = real(in.k[first + t * channels]), v = real(in.v[first + t * channels]);
    const Real q = std::max(p + w, k), old = exp(p + w - q), now = exp(k - q);
    steps.push_back({old * a + now * v, old * b + now, q, old * a_size + now * abs(v)});
    exponent = std::max<double>(exponent, abs(q) + (std::isinf(k) ? 0 : abs(k)) + abs(u));
  }
  // exp turns two float32 ulps of the exponents into a relative error.
  const auto put = [&](Sums& sums, int64_t at, fastattn_dtype type, double value, double size) {
    sums.values[at] += value;
    sums.terms[at] += size * (1 + 0x1p-22 * exponent / relative_allowance(type));
  };
  const Step last = steps.back();
  if (length > 0) {
    for (Sums& part : out.state) part.values[row] = part.terms[row] = 0;
    put(out.state[0], row, kFloat, last.a, last.a_size);
    put(out.state[1], row, kFloat, last.b, last.b);
    out.state[2].values[row] = last.p;
    out.state[2].terms[row] = exponent;
  }
  const bool backward = in.backward();
  const auto given = [&](int part) { return real(backward ? in.dstate[part].values[row] : 0); };
  Real da = given(0), db = given(1);
  // What dpp holds beyond a rescaling of aa and bb follows the max back to its source.
  Real rest = given(2) - da * last.a - db * last.b;
  double da_size = abs(da), db_size = abs(db);
  double rest_size = abs(given(2)) + da_size * last.a_size + db_size * last.b;
  for (int t = length - 1; t >= 0; --t) {
    const int64_t at = first + t * channels;
    const auto [a, b, p, a_size] = steps[t];
    const Real k = real(in.k[at]), v = real(in.v[at]), top = std::max(p, u + k);
    const Real total = exp(p - top) * b + exp(u + k - top);
    const Real past = exp(p - top) / total, own = exp(u + k - top) / total, y = past * a + own * v;
    const double y_size = past * a_size + own * abs(v);
    put(out.y, at, dtype, y, y_size);
    if (!backward) continue;
    const Real dy = real(in.dy[at]), old = exp(p + w - steps[t + 1].p),
               now = exp(k - steps[t + 1].p);
    const double bonus = dy * own * (v - y), bonus_size = abs(dy) * own * (abs(v) + y_size);
    put(out.du, channel, kFloat, bonus, bonus_size);
    put(out.dv, at, dtype, dy * own + da * now, abs(dy) * own + da_size * now);
    put(out.dk, at, dtype, bonus + now * (da * v + db),
        bonus_size + now * (da_size * abs(v) + db_size));
    put(out.dw, channel, kFloat, old * (da * a + db * b), old * (da_size * a_size + db_size * b));
    if (k > p + w) {
      put(out.dk, at, dtype, rest, rest_size);
      rest_size = rest = 0;
    } else {
      put(out.dw, channel, kFloat, rest, rest_size);
    }
    da = da * old + dy * past;
    db = db * old - dy * past * y;
    da_size = da_size * old + abs(dy) * past;
    db_size = db_size * old + abs(dy) * past * y_size;
  }
  if (!backward) return;
  const Step start = steps.front();
  put(out.dstate[0], row, kFloat, da, da_size);
  put(out.dstate[1], row, kFloat, db, db_size);
  put(out.dstate[2], row, kFloat, da * start.a + db * start.b + rest,
      da_size * start.a_size + db_size * start.b + rest_size);
}

}  // namespace

bool Sequences::faulty(int b) const {
  if (row(b) >= 0 && std::ranges::count(slots, row(b)) > 1) return true;
  return row(b) >= state_rows() || (!lengths.empty() && (lengths[b] < 0 || lengths[b] > tokens));
}

bool Sequences::faulty() const {
  for (int b = 0; b < count; ++b) {
    if (faulty(b)) return true;
  }
  return false;
}

int Sequences::length(int b) const {
  if (faulty(b) || row(b) < 0) return 0;
  return lengths.empty() ? tokens : lengths[b];
}

std::string Sequences::describe() const {
  return text(
      " B=", count, " T=", tokens, " lengths=", shape_text({lengths.begin(), lengths.end()}),
      " slots=", shape_text({slots.begin(), slots.end()}), " carry=", static_cast<int>(carry));
}

void Sequences::pad(Values& values, double idle, double bad) const {
  if (values.empty()) return;
  const int64_t width = std::ssize(values) / count / tokens;
  for (int b = 0; b < count; ++b) {
    const auto first = values.begin() + b * width * tokens;
    std::fill(first + length(b) * width, first + tokens * width, faulty(b) ? bad : idle);
  }
}

Sequences draw_sequences(Random& random, int longest) {
  Sequences batch{.count = random.between(1, 5),
                  .tokens = random.between(1, longest),
                  .carry = static_cast<Carry>(random.between(0, 4))};
  const bool lengths = random.chance(0.5), slots = random.chance(0.3);
  for (int b = 0; b < batch.count; ++b) {
    if (lengths) batch.lengths.push_back(random.between(0, batch.tokens));
    if (slots) batch.slots.push_back(random.chance(0.2) ? -1 : batch.count - b);
  }
  return batch;
}

Expected judge(fastattn_dtype dtype, const Sums& exact, const Sums& plain, double factor) {
  Values rounded = plain.values;
  round_all(dtype, rounded);
  return apply_rule(dtype, factor, exact.values, rounded, exact.terms);
}

WkvState draw_state(Random& random, const Sequences& batch, int channels) {
  const int64_t count = batch.state_rows() * channels;
  if (batch.fresh())
    return {Sums(Values(count)), Sums(Values(count)), Sums(Values(count, kFreshExponent))};
  Values bb = random.normals(count, kFloat);
  for (double& value : bb) value = 1 + std::abs(value);
  round_all(kFloat, bb);
  return {Sums(random.normals(count, kFloat)), Sums(bb), Sums(random.normals(count, kFloat, 2))};
}

Values draw_decays(Random& random, int channels) {
  Values w = random.normals(channels, kFloat, 2);
  for (double& value : w) value = -std::exp(value - 3);
  round_all(kFloat, w);
  return w;
}

WkvResults wkv(fastattn_dtype dtype, bool plain, const Sequences& batch, const WkvInputs& in) {
  const int64_t channels = std::ssize(in.w);
  const Sums tokens{Values(in.k.size())}, vector{Values(channels)};
  const Sums rows{Values(batch.state_rows() * channels)};
  WkvResults out{tokens, tokens, tokens, vector, vector, in.state, {rows, rows, rows}};
  for (int b = 0; b < batch.count; ++b) {
    for (int64_t c = 0; c < channels && batch.row(b) >= 0; ++c) {
      if (batch.row(b) < batch.state_rows())
        (plain ? scan<float> : scan<double>)(dtype, batch, b, c, in, out);
      if (batch.faulty(b) && in.backward()) out.dw.values[c] = out.du.values[c] = kNan;
    }
  }
  for (Sums* sums : {&out.y, &out.dk, &out.dv}) batch.pad(sums->values, 0, kNan);
  return out;
}

}  // namespace fastattn::test::rwkv
