#include <algorithm>
#include <limits>

#include "softmax/cpu/piece_bytes.h"
#include "softmax/cpu/rows.h"
#include "softmax/kernels.h"

namespace fastattn::softmax {
namespace {

// One thread's buffers.
class Forward {
 public:
  Forward(const ForwardProblem& problem, int longest) : problem_(problem), row_(1, longest) {}

  void run(const Row& row) {
    const ForwardProblem& p = problem_;
    const cpu::Tile weights = row_.tile(1, row.length);
    if (p.probabilities.data != nullptr || p.out.data != nullptr) {
      const int visible = p.causal ? row.causal_length : row.length;
      compute_weights(row, row_.tile(1, visible));
      std::fill(weights.data + visible, weights.data + row.length, 0.0F);
    }
    for_each_piece(weights, [&](int first, const cpu::Tile& piece) { write(row, first, piece); });
  }

 private:
  void compute_weights(const Row& row, const cpu::Tile& scores) {
    const ForwardProblem& p = problem_;
    for_each_piece(scores, [&](int first, const cpu::Tile& piece) {
      cpu::load(piece, row.scores(p.x, p.dtype, first));
      const cpu::Tile bias = bias_.tile(1, piece.columns);
      if (p.bias.data != nullptr) cpu::load(bias, row.keys(p.bias, p.bias_dtype, first));
      kernels_.scale_and_add(piece.data, piece.columns, p.scale, bias.data);
    });
    hide(row, scores, -std::numeric_limits<float>::infinity());
    // A NaN spreads to the whole row, but hidden entries stay 0.
    if (!kernels_.softmax_row(scores.data, scores.columns)) hide(row, scores, 0);
  }

  void hide(const Row& row, const cpu::Tile& scores, float value) {
    if (problem_.mask.data == nullptr) return;
    for_each_piece(scores, [&](int first, const cpu::Tile& piece) {
      const cpu::Matrix mask = row.keys(problem_.mask, FASTATTN_DTYPE_UINT8, first);
      kernels_.replace_hidden(piece.data, piece.columns, bytes_.load(mask, piece.columns), value);
    });
  }

  void write(const Row& row, int first, const cpu::Tile& piece) {
    const ForwardProblem& p = problem_;
    if (p.probabilities.data != nullptr) {
      cpu::store(row.scores(p.probabilities, p.dtype, first), piece);
    }
    const bool drops = p.dropout.enabled && p.out.data != nullptr;
    if (drops || p.kept.data != nullptr) {
      const uint8_t* kept = bytes_.draw(row.flat_start + first, piece.columns);
      if (p.kept.data != nullptr) {
        PieceBytes::store(row.scores(p.kept, FASTATTN_DTYPE_UINT8, first), kept, piece.columns);
      }
      if (drops) kernels_.drop(piece.data, piece.columns, kept, p.dropout.keep_scale);
    }
    if (p.out.data != nullptr) cpu::store(row.scores(p.out, p.dtype, first), piece);
  }

  const ForwardProblem& problem_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  cpu::TileBuffer row_;
  cpu::TileBuffer bias_{1, kPieceLength};  // stays zero if there is no bias
  PieceBytes bytes_{problem_.dropout};
};

}  // namespace

void forward_cpu(const ForwardProblem& problem, const Launch& launch) {
  const int threads = launch.parallelism;
  const cpu::Batch batch = run_rows<Forward>(problem, threads);
  for (const RowTensor& output : {problem.probabilities, problem.out}) {
    cpu::fill_gaps({output.data, problem.dtype, output.step}, batch.score_gaps, threads);
  }
  cpu::fill_gaps({problem.kept.data, FASTATTN_DTYPE_UINT8, problem.kept.step}, batch.score_gaps,
                 threads);
  cpu::report_fault(batch);
}

}  // namespace fastattn::softmax
