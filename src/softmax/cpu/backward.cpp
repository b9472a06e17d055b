#include "softmax/cpu/piece_bytes.h"
#include "softmax/cpu/rows.h"
#include "softmax/kernels.h"

namespace fastattn::softmax {
namespace {

// One thread's buffers.
class Backward {
 public:
  Backward(const BackwardProblem& problem, int longest) : problem_(problem), row_(1, longest) {}

  void run(const Row& row) {
    const BackwardProblem& p = problem_;
    const cpu::Tile gradients = row_.tile(1, row.length);
    const float* weights = nullptr;
    double mean = 0;
    for_each_piece(gradients, [&](int first, const cpu::Tile& piece) {
      cpu::load(piece, row.scores(p.dout, p.dtype, first));
      drop(row, first, piece);
      weights = load_weights(row, first, piece.columns);
      mean += kernels_.weighted_sum(piece.data, piece.columns, weights);
    });
    for_each_piece(gradients, [&](int first, const cpu::Tile& piece) {
      if (row.length > kPieceLength) weights = load_weights(row, first, piece.columns);
      kernels_.row_gradient(piece.data, piece.columns, weights, static_cast<float>(mean), p.scale);
      cpu::store(row.scores(p.dx, p.dtype, first), piece);
    });
  }

 private:
  void drop(const Row& row, int first, const cpu::Tile& piece) {
    const BackwardProblem& p = problem_;
    if (p.kept.data == nullptr && !p.dropout.enabled) return;
    const uint8_t* kept =
        p.kept.data != nullptr
            ? bytes_.load(row.scores(p.kept, FASTATTN_DTYPE_UINT8, first), piece.columns)
            : bytes_.draw(row.flat_start + first, piece.columns);
    kernels_.drop(piece.data, piece.columns, kept, p.dropout.keep_scale);
  }

  const float* load_weights(const Row& row, int first, int count) {
    const cpu::Tile weights = weights_.tile(1, count);
    cpu::load(weights, row.scores(problem_.probabilities, problem_.dtype, first));
    return weights.data;
  }

  const BackwardProblem& problem_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  cpu::TileBuffer row_;
  cpu::TileBuffer weights_{1, kPieceLength};
  PieceBytes bytes_{problem_.dropout};
};

}  // namespace

void backward_cpu(const BackwardProblem& problem, const Launch& launch) {
  const int threads = launch.parallelism;
  const cpu::Batch batch = run_rows<Backward>(problem, threads);
  cpu::fill_gaps({problem.dx.data, problem.dtype, problem.dx.step}, batch.score_gaps, threads);
  cpu::report_fault(batch);
}

}  // namespace fastattn::softmax
