#include "blocksparse/oracle.h"

#include "support/parallel.h"

namespace fastattn::test::blocksparse {
namespace {

// A result in float64, and the sum of its terms' magnitudes.
struct Result {
  explicit Result(size_t count) : exact(count), terms(count) {}

  // `plain` is the plain formula's result before its last rounding.
  Expected judged(fastattn_dtype dtype, double factor, Values plain) {
    round_all(dtype, plain);
    return apply_rule(dtype, factor, std::move(exact), plain, std::move(terms));
  }

  Values exact, terms;
};

// Adds weight * row to `count` elements from `at`.
void add_row(Result& result, int64_t at, double weight, const double* row, int count) {
  double *exact = &result.exact[at], *terms = &result.terms[at];
  for (int i = 0; i < count; ++i) {
    const double term = weight * row[i];
    exact[i] += term;
    terms[i] += std::abs(term);
  }
}

// Of element (z, i, 0) in a sparse tensor, where `item` counts sequences and heads.
int64_t sparse_index(const Blocks& blocks, int item, int z, int i) {
  return ((int64_t{item} * blocks.count + z) * blocks.size + i) * blocks.size;
}

FASTATTN_TEST_VECTORISED
void multiply_block(const Case& c, const Reference& r, int item, int z, Result& nt, Result& nn,
                    Result& tn) {
  const int size = c.pattern.size, dim = c.head_dim, head = item % c.heads;
  const Block block = r.blocks.of(head)[z];
  const auto token = [&](int extent, int index, int within) {
    return (((int64_t{item / c.heads} * extent + index) * size + within) * c.heads + head) * dim;
  };
  Values transposed(int64_t{dim} * size);  // the block's keys, [D, s]
  for (int j = 0; j < size; ++j) {
    const double* key = &r.keys[token(c.columns, block.column, j)];
    for (int d = 0; d < dim; ++d) transposed[d * size + j] = key[d];
  }
  for (int i = 0; i < size; ++i) {
    const int64_t at = sparse_index(r.blocks, item, z, i), query = token(c.rows, block.row, i);
    for (int d = 0; d < dim; ++d)
      add_row(nt, at, r.queries[query + d], &transposed[d * size], size);
    for (int j = 0; j < size; ++j) {
      const int64_t key = token(c.columns, block.column, j);
      add_row(nn, query, r.w[at + j], &r.keys[key], dim);
      add_row(tn, key, r.w[at + j], &r.queries[query], dim);
    }
  }
}

void add_products(const Case& c, Random& random, Reference& r) {
  r.queries = random.normals(element_count(c.dense_shape(c.rows)), c.dtype, c.dense_deviation);
  r.keys = random.normals(element_count(c.dense_shape(c.columns)), c.dtype, c.dense_deviation);
  r.w = random.normals(element_count(c.sparse_shape(r.blocks)), c.sparse, c.w_deviation);
  Result nt(r.w.size()), nn(r.queries.size()), tn(r.keys.size());
  for (int item = 0; item < c.batch * c.heads; ++item) {
    const auto used = static_cast<int>(r.blocks.of(item % c.heads).size());
    for (int z = 0; z < used; ++z) multiply_block(c, r, item, z, nt, nn, tn);
    std::fill(r.w.begin() + sparse_index(r.blocks, item, used, 0),
              r.w.begin() + sparse_index(r.blocks, item + 1, 0, 0), kNan);
  }
  r.nt = nt.judged(c.sparse, kResultFactor, nt.exact);
  r.nn = nn.judged(c.dtype, kResultFactor, nn.exact);
  r.tn = tn.judged(c.dtype, kResultFactor, tn.exact);
}

using Row = std::vector<int64_t>;

// For each query that has any, where its present, visible keys lie in a sparse tensor.
std::vector<Row> visible_rows(const Case& c, const Blocks& blocks) {
  const int size = blocks.size;
  std::vector<Row> rows(int64_t{c.batch} * c.heads * c.rows * size);
  for (int item = 0; item < c.batch * c.heads; ++item) {
    const std::vector<Block>& list = blocks.of(item % c.heads);
    for (int z = 0; z < std::ssize(list); ++z) {
      for (int i = 0; i < size; ++i) {
        Row& row = rows[(item * c.rows + list[z].row) * size + i];
        const int64_t first = sparse_index(blocks, item, z, i);
        for (int j = 0; j < size; ++j) {
          if (blocks.visible(item % c.heads, z, i, j)) row.push_back(first + j);
        }
      }
    }
  }
  std::erase(rows, Row{});
  return rows;
}

// Replaces a row's scores by their softmax, and returns the highest.
double normalise(const Row& row, Values& scores) {
  double highest = -kInfinity, sum = 0;
  for (const int64_t i : row) highest = std::max(highest, scores[i]);
  for (const int64_t i : row) sum += scores[i] = std::exp(scores[i] - highest);
  for (const int64_t i : row) scores[i] /= sum;
  return highest;
}

// A sparse tensor of `inside` in the blocks that are used, and NaN in the others.
template <class Draw>
Values used_blocks(const Reference& r, const Draw& inside) {
  Values values = r.w;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (!std::isnan(values[i])) values[i] = inside(i);
  }
  return values;
}

Values garbage(const Reference& r) {
  constexpr std::array kValues{kNan, kInfinity, -kInfinity};
  return used_blocks(r, [&](int64_t i) { return kValues.at(i % kValues.size()); });
}

// The terms are those of the softmax family.
void add_softmax(const Case& c, const std::vector<Row>& rows, Random& random, Reference& r) {
  const Format format = Format::of(c.sparse), single = Format::of(kFloat);
  const double scale = c.scale.value_or(1), smallest = smallest_term(c.dtype);
  const double growth = 2 * single.epsilon() / relative_allowance(c.dtype);
  r.x = garbage(r);
  Result y(r.x.size());
  Values plain(r.x.size());
  for (const Row& row : rows) {
    for (const int64_t i : row) {
      r.x[i] = format.round(c.x_shift + c.x_deviation * random.normal());
      y.exact[i] = scale * r.x[i];
      plain[i] = single.round(y.exact[i]);
    }
    const double highest = std::abs(normalise(row, y.exact));
    normalise(row, plain);
    for (const int64_t i : row) {
      const double exponent_terms = std::abs(scale * r.x[i]) + highest;
      y.terms[i] = std::max(y.exact[i] * (1 + growth * exponent_terms), smallest);
    }
  }
  r.probabilities = used_blocks(r, [&](int64_t i) { return plain[i]; });
  round_all(c.dtype, r.probabilities);
  r.y = y.judged(c.dtype, kResultFactor, std::move(plain));
}

void add_gradient(const Case& c, const std::vector<Row>& rows, Random& random, Reference& r) {
  const Format input = Format::of(c.dtype), output = Format::of(c.sparse);
  const double scale = c.scale.value_or(1);
  const Values& y = r.probabilities;
  r.dy = garbage(r);
  Result dx(y.size());
  Values plain(y.size());
  for (Row row : rows) {
    std::erase_if(row, [&](int64_t i) { return y[i] == 0; });
    double sum = 0, terms = 0;
    for (const int64_t i : row) {
      r.dy[i] = input.round(random.normal());
      sum += r.dy[i] * y[i];
      terms += std::abs(r.dy[i]) * y[i];
    }
    for (const int64_t i : row) {
      dx.exact[i] = scale * y[i] * (r.dy[i] - sum);
      plain[i] = scale * y[i] * output.round(r.dy[i] - sum);
      dx.terms[i] = std::abs(scale) * y[i] * (std::abs(r.dy[i]) + terms);
    }
  }
  r.dx = dx.judged(c.sparse, kGradientFactor, std::move(plain));
}

Values prefixed_mask(const Case& c, const Blocks& blocks) {
  const int size = blocks.size, prefix = c.prefix_keys();
  Values bytes(element_count(blocks.mask_shape(c.prefix_heads())));
  for (int head = 0; head < c.prefix_heads(); ++head) {
    const std::vector<Block>& list = blocks.of(head);
    for (int z = 0; z < std::ssize(list); ++z) {
      for (int element = 0; element < size * size; ++element) {
        const int i = element / size, j = element % size;
        const int query = list[z].row * size + i, key = list[z].column * size + j;
        if (blocks.visible(head, z, i, j) && (key < prefix || key <= query)) {
          bytes[blocks.mask_index(head, z, i, j)] += 1 << j % 8;
        }
      }
    }
  }
  return bytes;
}

}  // namespace

Shape Case::dense_shape(int blocks) const {
  return {batch, int64_t{blocks} * pattern.size, heads, head_dim};
}

Shape Case::sparse_shape(const Blocks& blocks) const {
  return {batch, heads, blocks.count, pattern.size, pattern.size};
}

int Case::prefix_keys() const { return prefix.value_or(columns * pattern.size * 4 / 7); }

int Case::prefix_heads() const {
  if (pattern.size > 64) return 0;
  return pattern.per_head || (pattern.masked() && pattern.bits_per_head) ? heads : 1;
}

std::string Case::describe() const {
  constexpr std::array kStorages{"", ":gaps", ":odd", ":strided"};
  std::string line =
      text("dense=", type_name(dtype), kStorages.at(static_cast<int>(dense_storage)),
           " sparse=", type_name(sparse), kStorages.at(static_cast<int>(sparse_storage)),
           " D=", head_dim, " H=", heads, " B=", batch, ' ', rows, 'x', columns, ' ',
           pattern.describe(), " prefix=", prefix_keys(), " seed=", seed);
  const auto add = [&](bool present, const auto&... parts) {
    if (present) line += text(' ', parts...);
  };
  add(dense_deviation != 1 || w_deviation != 1, "deviations=", dense_deviation, ',', w_deviation);
  add(x_deviation != Case{}.x_deviation || x_shift != 0, "x=", x_shift, "+-", x_deviation);
  add(scale.has_value(), "scale=", scale.value_or(1));
  add(in_place, "in-place");
  add(pooled, "pooled");
  return line;
}

Reference make_reference(const Case& c) {
  Reference r{make_blocks(c.pattern, c.heads, c.rows, c.columns, c.seed)};
  Random random(c.seed);
  add_products(c, random, r);
  const std::vector<Row> rows = visible_rows(c, r.blocks);
  add_softmax(c, rows, random, r);
  add_gradient(c, rows, random, r);
  r.prefixed = exactly(prefixed_mask(c, r.blocks));
  return r;
}

}  // namespace fastattn::test::blocksparse
