// The fused loss. Forward goes through all nodes, and backward through those that matter, a chunk
// at a time. The host launches as many chunks as the nodes could fill, and those past the last node
// end at once.
#include <algorithm>
#include <limits>
#include <utility>

#include "cuda/runtime/runtime.h"
#include "transducer/cuda/chunk.h"
#include "transducer/cuda/kernels.h"
#include "transducer/cuda/stages.h"

namespace fastattn::transducer {
namespace {

constexpr int64_t kChunkBytes = int64_t{240} << 20;
constexpr int64_t kMostWaves = 8;  // in a chunk

// The workspace's layout, and the steps that use it.
class Pipeline {
 public:
  Pipeline(const FusedProblem& problem, Products products, bool backward, void* workspace)
      : p_(problem),
        products_(products),
        tiled_(products != Products::kGeneral && is_16_bit_float(problem.dtype)),
        backward_(backward),
        cutter_(workspace),
        table_(take_table(problem.batch, cutter_)) {
    take_weights();
    take_chunk();
    if (backward) {
      list_ = take_list(p_.batch, cutter_);
      const int64_t carried = int64_t{p_.batch.rows + 1} * p_.joint.features;
      carries_ = {cutter_.take<float>(carried), cutter_.take<float>(carried)};
      take_sums();
    } else {
      lattice_ = take_lattice(p_.batch, p_.loss, false, cutter_);
      p_.loss = lattice_.loss;
    }
  }

  [[nodiscard]] uint64_t bytes() const { return cutter_.bytes(); }

  void forward(const Launch& launch) const {
    place_utterances(p_.batch, table_, launch);
    copy_weights(launch.stream);
    if (!project_on_chip(launch)) {
      for_each_chunk([&](const NodeRows& rows) {
        gather_joint(p_, rows, h_, nullptr, launch);
        if (tiled_) return multiply_tiles(rows, launch);
        launch_normalizers(compute_logits(rows, launch.stream), rows, launch.stream);
      });
    }
    launch_lattice(lattice_, p_.batch, table_, launch.stream);
  }

  void backward(const Launch& launch) const {
    void* const stream = launch.stream;
    place_utterances(p_.batch, table_, launch);
    list_nodes(p_.batch, p_.loss, table_, list_, stream);
    clear_joint_gradient(p_, table_, list_, stream);
    cuda::check(cudaMemsetAsync(sums_, 0, sums_bytes_, static_cast<cudaStream_t>(stream)),
                "clear the sums");
    copy_weights(stream);
    Carries carries = carries_;
    for_each_chunk([&](const NodeRows& rows) {
      gather_joint(p_, rows, h_, gradients_, launch);
      if (tiled_) {
        multiply_tiles(rows, launch);
      } else {
        multiply_rows_backward(rows, stream);
      }
      sum_joint_gradient(p_, rows, h_, carries, launch);
      std::swap(carries.in, carries.out);
    });
    finish_weight_gradients(p_, dweight_, dbias_, table_, stream);
  }

 private:
  [[nodiscard]] int64_t element_size() const { return fastattn_dtype_size(p_.dtype); }

  void take_weights() {
    const auto take = [&](int32_t rows, int32_t pitch) {
      return Buffer{cutter_.take<char>(element_size() * rows * pitch), rows, pitch, tiled_};
    };
    const int32_t width = p_.loss.width(), features = p_.joint.features;
    if (tiled_) {
      weight_ = take(round_up(width, kImageSide), round_up(std::max(features, 1), kImageSide));
      if (backward_) transposed_weight_ = take(weight_.pitch, weight_.rows);
      bias_count_ = round_up(width, 2 * kTileColumns);
      bias_ = cutter_.take<float>(bias_count_);
    } else {
      weight_ = take(round_up(width, 8), round_up(features, 8) + 8);
      bias_count_ = weight_.rows;
      bias_ = cutter_.take<char>(element_size() * bias_count_);
    }
  }

  void take_chunk() {
    const int32_t logit_pitch = tiled_ && !backward_ ? 0 : round_up(p_.loss.width(), kImageSide);
    const bool has_gradients = tiled_ && backward_;
    const int64_t row_bytes =
        element_size() * (weight_.pitch + logit_pitch) + (has_gradients ? kNodeGradientBytes : 0);
    const int64_t all = round_up<int64_t>(p_.batch.capacity, kTileRows);
    // A wave is a tile of nodes for each multiprocessor. Whole waves leave none idle, and so do
    // halves in backward, where a tile of nodes is several items of work.
    const int64_t wave = int64_t{p_.multiprocessors} * kTileRows;
    const int64_t round = has_gradients ? round_up<int64_t>(wave / 2, kTileRows) : wave;
    const int64_t budget = std::max(
        std::min(kChunkBytes, std::min(all, kMostWaves * wave) * row_bytes), kTileRows * row_bytes);
    const int64_t fitting = budget / row_bytes;
    const int64_t unit = fitting < all && fitting >= round ? round : kTileRows;
    const auto rows = static_cast<int32_t>(fitting / unit * unit);

    // The budget, unlike the rows' size, never shrinks as H and V grow.
    WorkspaceCutter parts(cutter_.take<char>(budget));
    h_ = {parts.take<char>(element_size() * rows * weight_.pitch), rows, weight_.pitch, tiled_};
    logits_ = {parts.take<char>(element_size() * rows * logit_pitch), rows, logit_pitch, tiled_};
    if (has_gradients) {
      gradients_ =
          reinterpret_cast<NodeGradient*>(parts.take<char>(int64_t{kNodeGradientBytes} * rows));
    }
  }

  // dweight has few tiles and a long sum, so slices of the chunk fill the card.
  void take_sums() {
    constexpr int64_t kWide = int64_t{2} * kTileColumns, kMostSlices = 16;
    const int64_t classes = weight_.rows, size = classes * weight_.pitch;
    const int64_t tiles =
        ceil_div<int64_t>(classes, kTileRows) * ceil_div<int64_t>(weight_.pitch, kWide);
    const auto slices =
        static_cast<int32_t>(std::clamp<int64_t>(p_.multiprocessors / tiles, 1, kMostSlices));

    const uint64_t before = cutter_.bytes();
    sums_ = cutter_.take<float>(tiled_ ? kMostSlices * kBiasParts * classes : 0);
    sums_bytes_ = cutter_.bytes() - before + slices * size * sizeof(float);
    float* const weight = cutter_.take<float>(
        std::max(size, std::min(kMostSlices * size, p_.multiprocessors * (kTileRows * kWide))));
    dweight_ = {weight, slices, size, weight_.pitch};
    dbias_ = {sums_, slices * kBiasParts, classes, 1};
    if (!tiled_ && weight != nullptr)
      dbias_ = {weight + weight_.pitch - 1, slices, size, weight_.pitch};
  }

  void copy_weights(void* stream) const {
    copy_weight(p_, weight_, false, stream);
    if (!tiled_) return copy_bias(p_, bias_, p_.dtype, bias_count_, 0, stream);
    if (backward_) copy_weight(p_, transposed_weight_, true, stream);
    copy_bias(p_, bias_, FASTATTN_DTYPE_FLOAT32, bias_count_,
              -std::numeric_limits<float>::infinity(), stream);
  }

  template <class Body>
  void for_each_chunk(const Body& body) const {
    for (int32_t begin = 0; begin < p_.batch.capacity; begin += h_.rows) {
      const int32_t count = std::min(round_up(p_.batch.capacity - begin, kTileRows), h_.rows);
      body(NodeRows{table_, true, count, begin, list_});
    }
  }

  [[nodiscard]] TiledChunk tiles_of(const NodeRows& rows) const {
    return {
        p_,         rows,     weight_, transposed_weight_, h_, logits_, static_cast<float*>(bias_),
        gradients_, dweight_, dbias_};
  }

  // Runs all of forward's products without a chunk, if it can.
  [[nodiscard]] bool project_on_chip(const Launch& launch) const {
    const Joint& joint = p_.joint;
    const bool suits = products_ == Products::kWgmma && joint.features > 0 &&
                       joint.features % 8 == 0 && joint.features <= kMostResidentFeatures &&
                       has_aligned_rows(joint.f) && has_aligned_rows(joint.g);
    if constexpr (FASTATTN_HAS_SM90) {
      if (suits) project_resident(tiles_of({table_, true, p_.batch.capacity}), launch);
    }
    return suits;
  }

  void multiply_tiles(const NodeRows& rows, const Launch& launch) const {
    if constexpr (FASTATTN_HAS_SM90) {
      if (products_ == Products::kWgmma) return multiply_sm90(tiles_of(rows), backward_, launch);
    }
    multiply_sm80(tiles_of(rows), backward_, launch);
  }

  // The rest is for row-major buffers.

  [[nodiscard]] StridedMatrix matrix_of(const Buffer& buffer) const {
    return {buffer.data, p_.dtype, 0, buffer.pitch, 1};
  }
  void multiply_rows(const RowProduct& product, void* stream) const {
    (products_ == Products::kGeneral ? multiply_general : multiply_split)(product, stream);
  }

  // Returns the loss over the chunk's logits, with their gradient in their place.
  LossProblem compute_logits(const NodeRows& rows, void* stream) const {
    multiply_rows({matrix_of(logits_), matrix_of(h_), matrix_of(weight_), rows.count, weight_.rows,
                   weight_.pitch - 8, rows},
                  stream);
    const NodeTensor nodes{logits_.data, true, rows.count, 0, 0, 0, logits_.pitch, 1};
    return {p_.dtype, p_.batch, p_.loss, false, nodes, nodes, bias_};
  }

  // dh replaces h.
  void multiply_rows_backward(const NodeRows& rows, void* stream) const {
    launch_logit_gradient(compute_logits(rows, stream), rows, stream);
    if (p_.dweight.data != nullptr || p_.dbias.data != nullptr) {
      const StridedMatrix sums{dweight_.data, FASTATTN_DTYPE_FLOAT32, 0, dweight_.class_stride, 1};
      multiply_rows(
          {sums, matrix_of(logits_).transposed(), matrix_of(h_).transposed(), weight_.rows,
           weight_.pitch, rows.count, rows, dweight_.parts, dweight_.part_stride},
          stream);
    }
    multiply_rows({matrix_of(h_), matrix_of(logits_), matrix_of(weight_).transposed(), rows.count,
                   weight_.pitch - 8, weight_.rows, rows},
                  stream);
  }

  FusedProblem p_;
  Products products_;
  bool tiled_, backward_;
  WorkspaceCutter cutter_;
  NodeTable table_;
  Buffer weight_{}, transposed_weight_{}, h_{}, logits_{};
  void* bias_ = nullptr;
  int32_t bias_count_ = 0;
  Lattice lattice_{};  // forward's; the rest is backward's
  NodeList list_{};
  NodeGradient* gradients_ = nullptr;
  Carries carries_{};
  PartialSums dweight_{}, dbias_{};
  float* sums_ = nullptr;  // of both, which lie together
  uint64_t sums_bytes_ = 0;
};

}  // namespace

template <Products kProducts>
const char* Fused<kProducts>::decline(const FusedProblem& problem) {
  const bool suits = kProducts != Products::kWgmma || is_16_bit_float(problem.dtype);
  return suits ? nullptr : "the type is not of 16 bits";
}

template <Products kProducts>
uint64_t Fused<kProducts>::forward_workspace(const FusedProblem& problem) {
  return Pipeline(problem, kProducts, false, nullptr).bytes();
}

template <Products kProducts>
uint64_t Fused<kProducts>::backward_workspace(const FusedProblem& problem) {
  return Pipeline(problem, kProducts, true, nullptr).bytes();
}

template <Products kProducts>
void Fused<kProducts>::forward(const FusedProblem& problem, const Launch& launch) {
  Pipeline(problem, kProducts, false, launch.workspace).forward(launch);
}

template <Products kProducts>
void Fused<kProducts>::backward(const FusedProblem& problem, const Launch& launch) {
  Pipeline(problem, kProducts, true, launch.workspace).backward(launch);
}

template struct Fused<Products::kGeneral>;
template struct Fused<Products::kMmaSync>;
template struct Fused<Products::kWgmma>;

}  // namespace fastattn::transducer
