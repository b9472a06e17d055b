// With batch_invariant, a request's results have the same bits in any paged call.
#include "attention/paged_call.h"

namespace fastattn::test::attention {
namespace {

using AttentionServingInvariance = BackendTest;
FASTATTN_TEST_ON(AttentionServingInvariance, kEveryBackend);

// A call in which sequence `index` is the request, or a chunk of it with the keys up to its end.
struct Setting {
  Batch batch;
  int index = 0, page_size = 16, max_pages = 0;
};

// A causal case of one sequence, and the other calls that must agree with it.
struct Request {
  PagedCase alone;
  std::vector<Setting> settings;

  [[nodiscard]] std::string describe() const { return alone.describe(); }
};

// `count` rows of `width` elements from row `first`.
Values rows_of(const Values& values, int64_t first, int64_t count, int64_t width) {
  return {values.begin() + first * width, values.begin() + (first + count) * width};
}

// A sequence's out and lse, from its query `first` on.
std::pair<Values, Values> results_of(const PagedCall& call, const Case& c, int index, int first,
                                     int count) {
  const Sequence sequence = sequences_of(c).at(index);
  const Values lse = call.lse.read();
  Values own;
  for (int i = 0; i < count * c.heads; ++i)
    own.push_back(lse[lse_index(c, sequence, i % c.heads, first + i / c.heads)]);
  const int64_t width = int64_t{c.heads} * c.v_dim();
  return {rows_of(call.out.read(), sequence.queries.first + first, count, width), own};
}

std::string setting_errors(const PagedCall& alone, const PagedCase& request, const Inputs& given,
                           const Setting& setting) {
  PagedCase paged = request;
  Case& c = paged.plain;
  c.batch = setting.batch;
  ++c.seed;
  paged.page_size = setting.page_size;
  paged.max_pages = setting.max_pages;
  const Sequence whole = sequences_of(request.plain).at(0), own = sequences_of(c).at(setting.index);
  const int count = own.queries.length;
  const int first = own.keys.length - count - (whole.keys.length - whole.queries.length);

  Inputs inputs = make_inputs(unpaged_case(paged));
  const auto plant = [](const Values& from, int first_row, Span span, int64_t width, Values& to) {
    std::ranges::copy(rows_of(from, first_row, span.length, width),
                      to.begin() + span.first * width);
  };
  plant(given.q, first, own.queries, int64_t{c.heads} * c.head_dim, inputs.q);
  plant(given.k, 0, own.keys, int64_t{c.kv_heads()} * c.head_dim, inputs.k);
  plant(given.v, 0, own.keys, int64_t{c.kv_heads()} * c.v_dim(), inputs.v);
  inputs.alibi = given.alibi;
  inputs.sinks = given.sinks;
  const PagedCall call(alone.device, paged, put_into_pages(paged, inputs));
  require(finished(alone.device.stream(), call.run()));

  const auto [out, lse] = results_of(call, c, setting.index, 0, count);
  const auto [wanted_out, wanted_lse] = results_of(alone, request.plain, 0, first, count);
  const std::string errors =
      mismatch("out", {count, c.heads, c.v_dim()}, out, exactly(wanted_out)) +
      mismatch("lse", {count, c.heads}, lse, exactly(wanted_lse));
  if (errors.empty()) return {};
  return text("  other bits as sequence ", setting.index, " of ", c.batch.describe(),
              " page=", setting.page_size, " max-pages=", setting.max_pages, " | ", call.kernel(),
              '\n', errors);
}

std::string run_request(Device& device, const Request& request, std::string& title) {
  const PagedCall alone(device, request.alone);
  title += " | " + alone.kernel();
  std::string errors = status_errors(device, "attention_paged", alone.run(), false);
  errors += alone.errors(request.alone);
  const Inputs given = make_inputs(unpaged_case(request.alone));
  for (const Setting& setting : request.settings)
    errors += setting_errors(alone, request.alone, given, setting);
  return errors;
}

// The request is sequence 37 of 100. The others have up to `most` queries.
Setting among_others(int queries, int keys, int most) {
  Random random(most);
  Lengths lengths_q, lengths_k;
  for (int b = 0; b < 100; ++b) {
    lengths_q.push_back(b == 37 ? queries : b % 25 == 1 ? most : 1);
    lengths_k.push_back(b == 37 ? keys : b == 70 ? 700 : draw_length(random, 40));
  }
  return {ragged(lengths_q, lengths_k), 37};
}

// The same queries in calls of other forms.
Request whole(PagedCase c, int queries, int keys) {
  c.plain.batch = uniform(queries, {keys});
  c.plain.causal = c.batch_invariant = true;
  Setting tight = among_others(queries, keys, 1);
  tight.batch = bounded(tight.batch);
  return {c,
          {tight,
           among_others(queries, keys, 30),
           {uniform(queries, {5, keys}), 1, 1},
           {padded(queries + 20, keys, {queries}, {keys}), 0, 3},
           {ragged({queries}, {keys}), 0, 64, 1000}}};
}

// A prompt of 150 tokens after `earlier` ones, and chunks of it.
Request chunked(const PagedCase& c, int earlier) {
  Request request = whole(c, 150, earlier + 150);
  request.settings.resize(2);
  request.settings.insert(request.settings.end(),
                          {{uniform(17, {earlier + 17}), 0, 1},
                           {ragged({1, 70, 3}, {90, earlier + 87, 3}), 1, 64},
                           {with_lengths({63, 100}, {earlier + 150, 120}), 0, 3},
                           {bounded(ragged({17, 17}, {40, earlier + 141})), 1}});
  return request;
}

PagedCase latent(int group) {
  return {.plain = {.head_dim = 576, .value_dim = 512, .heads = group, .group = group},
          .latent = true};
}

PagedCases every_kind() {
  return {{{.heads = 1}},
          {{.dtype = kBfloat, .head_dim = 128, .heads = 4, .group = 4}},
          {{.head_dim = 256, .heads = 1}},
          {{.dtype = kBfloat, .head_dim = 192, .value_dim = 128, .heads = 1}},
          latent(2),
          {{.heads = 2, .group = 2, .window = Window{100, 0}}},
          {{.dtype = kBfloat, .head_dim = 128, .heads = 1, .softcap = 3}},
          {{.heads = 2, .softcap = 30, .alibi = Alibi::kPerHead, .sinks = Sinks::kNormal}},
          {.plain = {.dtype = kBfloat, .head_dim = 128}, .float8 = Float8::kScalePerHead},
          {{.dtype = kFloat, .heads = 1}},
          {{.head_dim = 37, .heads = 1}}};
}

TEST_P(AttentionServingInvariance, SanitizeSmall) {
  check_cases<Request>(device(), {whole({{.heads = 1}}, 1, 70), chunked({{.heads = 1}}, 0)},
                       run_request);
}

TEST_P(AttentionServingInvariance, SingleTokens) {
  std::vector<Request> requests;
  for (const PagedCase& c : every_kind()) requests.push_back(whole(c, 1, c.latent ? 2100 : 3001));
  requests.push_back(whole({{.head_dim = 32, .heads = 8, .group = 8}}, 1, 16500));
  requests.push_back(whole(latent(16), 1, 70));
  check_cases(device(), requests, run_request);
}

TEST_P(AttentionServingInvariance, FewTokens) {
  std::vector<Request> requests;
  for (const int group : {1, 4, 8}) {
    for (const int queries : {5, 16})
      requests.push_back(whole({{.heads = group, .group = group}}, queries, 1100));
  }
  requests.push_back(whole(latent(2), 5, 600));
  check_cases(device(), requests, run_request);
}

TEST_P(AttentionServingInvariance, PromptsWholeAndInChunks) {
  std::vector<Request> requests;
  for (const PagedCase& c : every_kind()) requests.push_back(chunked(c, 205));
  requests.push_back(chunked({{.heads = 1}}, 3000));
  requests.push_back(chunked({{.head_dim = 16, .heads = 1}}, 16300));
  requests.push_back(chunked({{.head_dim = 264, .value_dim = 8, .heads = 1}}, 2100));
  check_cases(device(), requests, run_request);
}

}  // namespace
}  // namespace fastattn::test::attention
