#include "support/batch.h"

#include <algorithm>
#include <numeric>

namespace fastattn::test {
namespace {

Axis ragged_axis(const Lengths& lengths, int margin) {
  Lengths offsets{margin};
  for (const int length : lengths) offsets.push_back(offsets.back() + length);
  return {offsets.back() + margin, offsets};
}

std::string describe_axis(const Axis& axis) {
  std::string result = text(axis.extent);
  const Shape table(axis.table.begin(), axis.table.end());
  if (table.size() > 10) {
    const auto mix = [](uint32_t hash, int entry) { return hash * 31 + entry; };
    result += text("[#", std::accumulate(axis.table.begin(), axis.table.end(), 0U, mix), ']');
  } else if (!table.empty()) {
    result += shape_text(table);
  }
  return axis.max_seqlen > 0 ? text(result, "<=", axis.max_seqlen) : result;
}

}  // namespace

std::string Batch::describe() const {
  return text(ragged ? "ragged" : "padded", " B=", size, " q=", describe_axis(queries),
              " k=", describe_axis(keys));
}

Batch padded(int size, int queries, int keys) { return {false, size, {queries}, {keys}}; }

Batch padded(int queries, int keys, const Lengths& lengths_q, const Lengths& lengths_k) {
  const auto size = static_cast<int>(std::max(lengths_q.size(), lengths_k.size()));
  return {false, size, {queries, lengths_q}, {keys, lengths_k}};
}

Batch ragged(const Lengths& lengths_q, const Lengths& lengths_k, int margin) {
  return {true, static_cast<int>(lengths_q.size()), ragged_axis(lengths_q, margin),
          ragged_axis(lengths_k, margin)};
}

Batch from_offsets(int queries, int keys, const Lengths& offsets_q, const Lengths& offsets_k) {
  return {true, static_cast<int>(offsets_q.size()) - 1, {queries, offsets_q}, {keys, offsets_k}};
}

Batch bounded(Batch batch) {
  batch.queries.max_seqlen = longest(batch, batch.queries);
  batch.keys.max_seqlen = longest(batch, batch.keys);
  return batch;
}

int draw_length(Random& random, int longest) {
  if (random.chance(0.08)) return 0;
  const int near_edge = random.pick({16, 32, 64, 128, 192, 256}) + random.between(-1, 1);
  return near_edge <= longest && random.chance(0.5) ? near_edge : random.between(1, longest);
}

// With bad offsets, a sequence owns the rows between the highest offset so far and its own end.
std::vector<Placed> place(const Batch& batch, const Axis& axis) {
  std::vector<Placed> result;
  int64_t highest = 0;
  for (int b = 0; b < batch.size; ++b) {
    if (batch.ragged) {
      const int64_t begin = axis.table[b], end = axis.table[b + 1];
      highest = std::max(highest, begin);
      const int64_t first = std::min<int64_t>(highest, axis.extent);
      const auto rows = static_cast<int>(std::clamp<int64_t>(end, first, axis.extent) - first);
      result.push_back({{first, rows, rows}, begin < highest || end < begin || end > axis.extent});
    } else {
      const int length = axis.table.empty() ? axis.extent : axis.table[b];
      result.push_back(
          {{int64_t{b} * axis.extent, axis.extent, length}, length < 0 || length > axis.extent});
    }
  }
  return result;
}

int longest(const Batch& batch, const Axis& axis) {
  int length = 0;
  for (const auto& [span, faulty] : place(batch, axis)) {
    if (!faulty) length = std::max(length, span.length);
  }
  return length;
}

std::vector<ScoredSequence> place_scores(const Batch& batch, int heads, int64_t elements) {
  const std::vector<Placed> queries = place(batch, batch.queries), keys = place(batch, batch.keys);
  std::vector<ScoredSequence> sequences;
  int64_t first = 0;
  for (int b = 0; b < batch.size; ++b) {
    const int64_t wanted = int64_t{heads} * queries[b].span.rows * keys[b].span.rows;
    const int64_t count = std::min(wanted, elements - first);
    sequences.push_back({queries[b].span, keys[b].span, first, count,
                         queries[b].faulty || keys[b].faulty || count < wanted});
    first += count;
  }
  return sequences;
}

int64_t score_count(const Batch& batch, int heads) {
  const auto sequences = place_scores(batch, heads, std::numeric_limits<int64_t>::max());
  return sequences.empty() ? 0 : sequences.back().first + sequences.back().count;
}

Tensor make_table(Device& device, const Axis& axis, const Layout& layout) {
  if (axis.table.empty()) return {};
  return {device, FASTATTN_DTYPE_INT32, {std::ssize(axis.table)}, layout};
}

void write_table(const Tensor& table, const Axis& axis) {
  if (table) table.write({axis.table.begin(), axis.table.end()});
}

}  // namespace fastattn::test
