// A task is one row or column of blocks of one head. It gathers the blocks, and the tokens that
// they meet, into full tiles. Those depend only on the layout, and so does the order of each sum.
#include <algorithm>

#include "blocksparse/cpu/blocks.h"
#include "blocksparse/kernels.h"
#include "cpu/batch.h"
#include "cpu/parallel.h"

namespace fastattn::blocksparse {
namespace {

constexpr int kTile = 128;  // gathered tokens, and features at a time; no block is larger
// A stride that is a power of two would crowd a tile's rows into few cache sets.
constexpr int kStride = kTile + cpu::kLanes;

using List = std::span<const ListedBlock>;

// One thread's tiles.
class Product {
 public:
  explicit Product(const ProductProblem& problem) : problem_(problem) {}

  void run(const Line& line, List list) {
    if (problem_.output == Axis::kScores) return write_scores(line, list);
    for_each_features([&](Range features) { write_dense(line, list, features); });
  }

 private:
  template <class Visit>
  void for_each_features(const Visit& visit) const {
    for (int first = 0; first < problem_.head_dim; first += kTile) {
      visit(Range{first, std::min(first + kTile, problem_.head_dim)});
    }
  }

  // Calls visit(blocks, their tokens) for each tile's worth of a list.
  template <class Visit>
  void for_each_group(List list, const Visit& visit) const {
    const size_t most = kTile / size_;
    for (size_t first = 0; first < list.size(); first += most) {
      const List group = list.subspan(first, std::min(most, list.size() - first));
      visit(group, static_cast<int>(group.size()) * size_);
    }
  }

  [[nodiscard]] cpu::Matrix dense(const Rows& rows, const Line& line, int token,
                                  Range features) const {
    return cpu::matrix_of(rows, problem_.dtype, line.batch, token, line.head)
        .from(0, features.begin);
  }

  // [token][feature], valid until the next call.
  cpu::Tile gather(const Rows& rows, const Line& line, List group, Range features) {
    cpu::Tile tile = tokens_.tile(0, features.end - features.begin);
    for (const ListedBlock& block : group) {
      cpu::load(cpu::rows_of(tile, tile.rows, size_), dense(rows, line, block.start, features));
      tile.rows += size_;
    }
    return tile;
  }

  // The sums are [key][query], so that the keys are used as they lie and the queries turn once.
  void write_scores(const Line& line, List list) {
    if (list.empty()) return;
    const auto queries = [&](Range features) {
      return cpu::rows_of(queries_.tile(problem_.head_dim, size_), features.begin,
                          features.end - features.begin);
    };
    const ListedBlock own{0, line.index * size_};
    for_each_features([&](Range features) {
      cpu::transpose(queries(features), gather(problem_.queries, line, {&own, 1}, features));
    });
    for_each_group(list, [&](List group, int keys) {
      const cpu::Tile sums = sums_.tile(keys, size_), scores = scores_.tile(size_, keys);
      cpu::fill(sums, 0);
      for_each_features([&](Range features) {
        kernels_.add_product(sums, cpu::as_is(gather(problem_.keys, line, group, features)),
                             queries(features));
      });
      cpu::transpose(scores, sums);
      for (int i = 0; i < std::ssize(group); ++i) {
        mover_.store(matrix_of(problem_.scores, line, group[i].z),
                     columns_of(scores, i * size_, size_));
      }
    });
  }

  // The blocks are gathered as they lie in the layout: side by side, or one above the other.
  void write_dense(const Line& line, List list, Range features) {
    const ProductProblem& p = problem_;
    const bool by_column = p.output == Axis::kKeys;
    const cpu::Tile sums = sums_.tile(size_, features.end - features.begin);
    cpu::fill(sums, 0);
    for_each_group(list, [&](List group, int tokens) {
      const cpu::Tile scores =
          by_column ? scores_.tile(tokens, size_) : scores_.tile(size_, tokens);
      for (int i = 0; i < std::ssize(group); ++i) {
        mover_.load(by_column ? cpu::rows_of(scores, i * size_, size_)
                              : columns_of(scores, i * size_, size_),
                    matrix_of(p.scores, line, group[i].z));
      }
      kernels_.add_product(sums, by_column ? cpu::transposed(scores) : cpu::as_is(scores),
                           gather(by_column ? p.queries : p.keys, line, group, features));
    });
    cpu::store(dense(by_column ? p.keys : p.queries, line, line.index * size_, features), sums);
  }

  const ProductProblem& problem_;
  const int size_ = problem_.layout.size();
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  cpu::TileBuffer sums_{kTile, kStride}, scores_{kTile, kStride}, tokens_{kTile, kStride};
  cpu::TileBuffer queries_{problem_.output == Axis::kScores ? problem_.head_dim : 0, size_};
  BlockMover mover_;
};

}  // namespace

void product_cpu(const ProductProblem& problem, const Launch& launch) {
  const BlockLists lists(problem, problem.output == Axis::kKeys);
  cpu::parallel_for(
      launch.parallelism, int64_t{problem.batch} * problem.heads * lists.lines(),
      [&] { return Product(problem); },
      [&](Product& product, int64_t number) {
        const Line line = line_at(number, problem, lists.lines());
        product.run(line, lists.of(line.head, line.index));
      });
  if (problem.output == Axis::kScores) {
    zero_unused_blocks(problem, problem.scores, launch.parallelism);
  }
}

}  // namespace fastattn::blocksparse
