// A task is a strip: a few queries, through all the blocks of their row. One thread holds it in
// fp32, and reads all of it before it writes any.
#include <algorithm>
#include <bit>
#include <limits>

#include "blocksparse/cpu/blocks.h"
#include "blocksparse/kernels.h"
#include "cpu/parallel.h"

namespace fastattn::blocksparse {
namespace {

constexpr int kStripRows = 8;  // the smallest block

struct Strip {
  Line line;
  int first_row;  // within each block
  Range blocks;   // their numbers z
};

// A strip of one tensor, as [query][present key].
class StripBuffer {
 public:
  StripBuffer(int size, int longest) : size_(size), buffer_(kStripRows, longest) {}

  cpu::Tile load(const Blocks& source, const Strip& strip) {
    for (int z = strip.blocks.begin; z < strip.blocks.end; ++z) {
      mover_.load(part(strip, z), matrix_of(source, strip.line, z, strip.first_row));
    }
    return buffer_.tile(kStripRows, (strip.blocks.end - strip.blocks.begin) * size_);
  }

  void store(const Blocks& destination, const Strip& strip) {
    for (int z = strip.blocks.begin; z < strip.blocks.end; ++z) {
      mover_.store(matrix_of(destination, strip.line, z, strip.first_row), part(strip, z));
    }
  }

 private:
  [[nodiscard]] cpu::Tile part(const Strip& strip, int z) const {
    return columns_of(buffer_.tile(kStripRows, 0), (z - strip.blocks.begin) * size_, size_);
  }

  int size_;
  cpu::TileBuffer buffer_;
  BlockMover mover_;
};

class Forward {
 public:
  Forward(const SoftmaxProblem& problem, int longest)
      : problem_(problem), scores_(problem.layout.size(), longest) {}

  void run(const Strip& strip) {
    const cpu::Tile scores = scores_.load(problem_.x, strip);
    if (problem_.scale != 1) cpu::multiply(scores, problem_.scale);
    for (int i = 0; i < scores.rows; ++i) {
      float* row = cpu::row_of(scores, i);
      hide(strip, i, row, -std::numeric_limits<float>::infinity());
      // A NaN spreads to the whole row, but hidden entries stay 0.
      if (!kernels_.softmax_row(row, scores.columns)) hide(strip, i, row, 0);
    }
    scores_.store(problem_.y, strip);
  }

 private:
  void hide(const Strip& strip, int query, float* row, float value) const {
    const BitMask& mask = problem_.mask;
    if (mask.data == nullptr) return;
    const BlockLayout& layout = problem_.layout;
    for (int z = strip.blocks.begin; z < strip.blocks.end; ++z) {
      for (int index = 0; index < layout.size() / 8; ++index, row += 8) {
        const uint32_t visible =
            mask.byte(layout.shift, strip.line.head, z, strip.first_row + query, index);
        for (uint32_t hidden = visible ^ 0xFFU; hidden != 0; hidden &= hidden - 1) {
          row[std::countr_zero(hidden)] = value;
        }
      }
    }
  }

  const SoftmaxProblem& problem_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  StripBuffer scores_;
};

class Backward {
 public:
  Backward(const SoftmaxBackwardProblem& problem, int longest)
      : problem_(problem),
        weights_(problem.layout.size(), longest),
        gradients_(problem.layout.size(), longest) {}

  void run(const Strip& strip) {
    const cpu::Tile weights = weights_.load(problem_.y, strip);
    const cpu::Tile gradients = gradients_.load(problem_.dy, strip);
    for (int i = 0; i < weights.rows; ++i) {
      const float* weight = cpu::row_of(weights, i);
      float* row = cpu::row_of(gradients, i);
      const auto mean = static_cast<float>(kernels_.weighted_sum(row, weights.columns, weight));
      kernels_.row_gradient(row, weights.columns, weight, mean, problem_.scale);
    }
    gradients_.store(problem_.dx, strip);
  }

 private:
  const SoftmaxBackwardProblem& problem_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  StripBuffer weights_, gradients_;
};

Range blocks_of_row(const BlockLayout& layout, int head, int row) {
  return {layout.first_block(head, row), layout.first_block(head, row + 1)};
}

// In keys.
int longest_row(const Extents& extents) {
  const BlockLayout& layout = extents.layout;
  int longest = 0;
  for (int head = 0; head < (layout.head_stride != 0 ? extents.heads : 1); ++head) {
    for (int row = 0; row < layout.rows; ++row) {
      const Range blocks = blocks_of_row(layout, head, row);
      longest = std::max(longest, blocks.end - blocks.begin);
    }
  }
  return longest * layout.size();
}

// Calls run(strip) for every strip that has a block, on one Worker for each thread.
template <class Worker, class Problem>
void run_strips(const Problem& problem, int threads) {
  const BlockLayout& layout = problem.layout;
  const int longest = longest_row(problem), strips = layout.size() / kStripRows;
  cpu::parallel_for(
      threads, int64_t{problem.batch} * problem.heads * layout.rows * strips,
      [&] { return Worker(problem, longest); },
      [&](Worker& worker, int64_t number) {
        const Line line = line_at(number / strips, problem, layout.rows);
        const Range blocks = blocks_of_row(layout, line.head, line.index);
        if (blocks.begin == blocks.end) return;
        worker.run({line, static_cast<int>(number % strips) * kStripRows, blocks});
      });
}

}  // namespace

void softmax_cpu(const SoftmaxProblem& problem, const Launch& launch) {
  run_strips<Forward>(problem, launch.parallelism);
  zero_unused_blocks(problem, problem.y, launch.parallelism);
}

void softmax_backward_cpu(const SoftmaxBackwardProblem& problem, const Launch& launch) {
  run_strips<Backward>(problem, launch.parallelism);
  zero_unused_blocks(problem, problem.dx, launch.parallelism);
}

}  // namespace fastattn::blocksparse
