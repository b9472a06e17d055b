// The fused loss. Backward, and forward except on Hopper, go through the nodes a chunk at a time:
// h and the logits of one chunk are all that is ever stored.
#include <algorithm>
#include <bit>
#include <utility>

#include "cuda/runtime/runtime.h"
#include "shared/matmul.h"
#include "transducer/cuda/kernels.h"
#include "transducer/cuda/projection.h"
#include "transducer/cuda/stages.h"

namespace fastattn::transducer {
namespace {

constexpr int64_t kChunkBytes = int64_t{256} << 20;
constexpr int64_t kMostWaves = 8;  // in a chunk
constexpr int32_t kBiasCopies = 32;

bool suits_hopper(const FusedProblem& p) {
  const int32_t features = p.joint.features;
  return is_16_bit_float(p.dtype) && features > 0 && features % 8 == 0 &&
         features <= kProjectionMostFeatures;
}

// The workspace's layout, and the steps that use it.
class Pipeline {
 public:
  Pipeline(const FusedProblem& problem, Capabilities allowed, bool backward, void* workspace)
      : p_(problem),
        on_chip_(allowed.has(kWgmma)),
        bias_on_chip_(on_chip_ && !problem.deterministic),
        uses_blas_(allowed.has(kMmaSync)),
        cutter_(workspace),
        table_(take_table(problem.batch, cutter_)) {
    if (on_chip_) take_tiled_weight();
    if (backward || !on_chip_) take_chunk();
    if (backward) {
      take_sums();
    } else {
      lattice_ = take_lattice(p_.batch, p_.loss, cutter_);
      p_.loss.saved = lattice_.records;
    }
  }

  [[nodiscard]] uint64_t bytes() const { return cutter_.bytes(); }

  void forward(const Launch& launch) const {
    place_utterances(p_.batch, table_, launch);
    if (on_chip_) {
      if constexpr (FASTATTN_HAS_SM90) {
        tile_weight(p_, tiled_, launch.stream);
        project_forward(p_, tiled_, {table_, true, p_.batch.capacity}, launch);
      }
    } else {
      pad_weight(p_, padded_, launch.stream);
      for_each_chunk([&](const NodeRows& rows) {
        launch_normalizers(compute_logits(rows, launch), rows, launch.stream);
      });
    }
    launch_lattice(lattice_, p_.batch, table_, p_.loss.costs, launch.stream);
  }

  void backward(const Launch& launch) const {
    void* const stream = launch.stream;
    place_utterances(p_.batch, table_, launch);
    cuda::check(cudaMemsetAsync(sums_.weight, 0, sums_bytes_, static_cast<cudaStream_t>(stream)),
                "clear the sums");
    pad_weight(p_, padded_, stream);
    if constexpr (FASTATTN_HAS_SM90) {
      if (on_chip_) tile_weight(p_, tiled_, stream);
    }
    const bool sums_weight =
        p_.dweight.data != nullptr || (p_.dbias.data != nullptr && !bias_on_chip_);

    for_each_chunk([&](const NodeRows& rows) {
      if (on_chip_) {
        if constexpr (FASTATTN_HAS_SM90) project_backward(p_, tiled_, rows, chunk_, sums_, launch);
        if (!bias_on_chip_) pad_features(p_, padded_, chunk_.h, rows.count, stream);
      } else {
        launch_logit_gradient(compute_logits(rows, launch), rows, stream);
      }
      if (sums_weight) add_weight_gradient(rows.count, stream);
      // dh replaces h.
      matmul({h(), logits(), weight(), rows.count, padded_.features, padded_.classes}, uses_blas_,
             stream);
      launch_joint_gradient(joint_gradient(rows.window), table_, rows.window, row_sums_, stream);
    });
    finish_joint_gradient(joint_gradient({}), table_, row_sums_, stream);
    finish_weight_gradients(p_, padded_, sums_, table_, stream);
  }

 private:
  [[nodiscard]] int64_t element_size() const { return fastattn_dtype_size(p_.dtype); }

  void take_tiled_weight() {
    tiled_.tiles = ceil_div(p_.loss.classes, kProjectionClasses);
    tiled_.slabs = ceil_div(p_.joint.features, kProjectionSlab);
    const int64_t classes = int64_t{tiled_.tiles} * kProjectionClasses;
    tiled_.images = cutter_.take<uint16_t>(classes * tiled_.slabs * kProjectionSlab);
    tiled_.bias = cutter_.take<float>(classes);
  }

  void take_chunk() {
    padded_.classes = round_up(p_.loss.classes, 8);
    padded_.features = round_up(p_.joint.features, 8);
    padded_.pitch = chunk_.h_pitch = padded_.features + (bias_on_chip_ ? 0 : 8);
    padded_.data = cutter_.take<char>(element_size() * padded_.classes * padded_.pitch);
    padded_.bias = cutter_.take<char>(element_size() * padded_.classes);
    chunk_.logit_pitch = round_up(p_.loss.classes, 64);

    const int64_t row_bytes = element_size() * (chunk_.h_pitch + chunk_.logit_pitch);
    const int64_t all = round_up<int64_t>(p_.batch.capacity, kProjectionNodes);
    // A chunk also holds the whole of its last frame.
    const int64_t least =
        std::min(round_up<int64_t>(int64_t{2} * p_.batch.rows, kProjectionNodes), all);
    // A wave is a tile for each multiprocessor. Whole waves leave none idle.
    const int64_t wave = int64_t{p_.multiprocessors} * kProjectionNodes;
    most_rows_ = std::max(std::min(all, kMostWaves * wave), least);
    const int64_t budget =
        std::max(std::min(kChunkBytes, most_rows_ * row_bytes), least * row_bytes);
    const int64_t fitting = budget / row_bytes;
    const int64_t unit = fitting < all && fitting >= wave ? wave : kProjectionNodes;
    chunk_rows_ = static_cast<int32_t>(std::max(fitting / unit * unit, least));
    char* const buffer = cutter_.take<char>(budget);
    chunk_.h = buffer;
    if (buffer != nullptr) chunk_.logits = buffer + element_size() * chunk_rows_ * chunk_.h_pitch;
  }

  // dweight has few tiles and a long sum, so slices of the chunk fill the card as a batch.
  void take_sums() {
    constexpr int64_t kTileRows = 128, kTileColumns = 256, kMostSlices = 16;
    const uint64_t before = cutter_.bytes();
    const int64_t size = int64_t{padded_.classes} * padded_.pitch;
    const int64_t tiles = ceil_div<int64_t>(padded_.classes, kTileRows) *
                          ceil_div<int64_t>(padded_.pitch, kTileColumns);
    sums_.slices = static_cast<int32_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(
        int64_t{p_.multiprocessors} / std::max<int64_t>(tiles, 1), 1, kMostSlices)));
    sums_.weight = cutter_.take<float>(std::max(
        size,
        std::min(kMostSlices * size, int64_t{p_.multiprocessors} * kTileRows * kTileColumns)));
    if (bias_on_chip_) {
      sums_.bias_copies = kBiasCopies;
      sums_.bias_pitch = tiled_.tiles * kProjectionClasses;
      sums_.bias = cutter_.take<float>(int64_t{kBiasCopies} * sums_.bias_pitch);
    }
    const JointBackwardProblem joint{p_.dtype, p_.batch, p_.joint, {}, {}, {}, {}};
    row_sums_ = take_row_sums(joint, true, cutter_);
    sums_bytes_ = cutter_.bytes() - before;
    if (p_.deterministic) row_sums_.waiting = take_waiting_sums(joint, most_rows_, cutter_);
  }

  template <class Body>
  void for_each_chunk(const Body& body) const {
    for (int32_t begin = 0; begin < p_.batch.capacity; begin += chunk_rows_ - p_.batch.rows) {
      const int32_t left = p_.batch.capacity - begin;
      if (left <= chunk_rows_)
        return body(NodeRows{table_, true, round_up(left, kProjectionNodes), {begin}});
      body(NodeRows{table_, true, chunk_rows_, {begin, begin + chunk_rows_ - p_.batch.rows}});
    }
  }

  [[nodiscard]] cuda::BlasMatrix h() const { return {chunk_.h, p_.dtype, chunk_.h_pitch, 1}; }
  [[nodiscard]] cuda::BlasMatrix logits() const {
    return {chunk_.logits, p_.dtype, chunk_.logit_pitch, 1};
  }
  [[nodiscard]] cuda::BlasMatrix weight() const {
    return {padded_.data, p_.dtype, padded_.pitch, 1};
  }

  // A chunk's buffer as a packed tensor that would reach back to node 0.
  [[nodiscard]] NodeTensor as_nodes(const cuda::BlasMatrix& buffer, Window window) const {
    const uintptr_t start = reinterpret_cast<uintptr_t>(buffer.data) -
                            element_size() * window.begin * buffer.row_stride;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): outside the buffer
    return {reinterpret_cast<void*>(start), true, 0, 0, 0, 0, buffer.row_stride, 1};
  }

  [[nodiscard]] JointBackwardProblem joint_gradient(Window window) const {
    Joint joint = p_.joint;
    if (joint.activation == FASTATTN_ACTIVATION_NONE) joint.f = joint.g = {};
    return {p_.dtype, p_.batch, joint, as_nodes(h(), window), {}, p_.df, p_.dg};
  }

  // Returns the loss over the chunk's logits, with their gradient in their place.
  LossProblem compute_logits(const NodeRows& rows, const Launch& launch) const {
    void* const stream = launch.stream;
    launch_joint({p_.dtype, p_.batch, p_.joint, as_nodes(h(), rows.window), {}, 0}, rows, launch);
    pad_features(p_, padded_, chunk_.h, rows.count, stream);
    matmul({logits(), h(), weight().transposed(), rows.count, padded_.classes, padded_.features},
           uses_blas_, stream);
    const NodeTensor nodes = as_nodes(logits(), rows.window);
    return {p_.dtype, p_.batch, p_.loss, false, nodes, nodes, padded_.bias};
  }

  void add_weight_gradient(int64_t rows, void* stream) const {
    const int64_t depth = rows / sums_.slices;
    const auto sliced = [&](cuda::BlasMatrix matrix) {
      matrix.batch_stride = depth * matrix.row_stride;
      return matrix;
    };
    const cuda::BlasMatrix sums{sums_.weight, FASTATTN_DTYPE_FLOAT32, padded_.pitch, 1,
                                int64_t{padded_.classes} * padded_.pitch};
    matmul({sums, sliced(logits()).transposed(), sliced(h()), padded_.classes, padded_.pitch, depth,
            sums_.slices, 1, 1},
           uses_blas_, stream);
  }

  FusedProblem p_;
  bool on_chip_;
  bool bias_on_chip_;  // dbias is summed by atomics, and not as a column of dweight's product
  bool uses_blas_;
  WorkspaceCutter cutter_;
  NodeTable table_;
  TiledWeight tiled_{};
  PaddedWeight padded_{};
  ChunkBuffers chunk_{};
  int32_t chunk_rows_ = 0;
  int64_t most_rows_ = 0;  // a bound on that which does not shrink as H and V grow
  Lattice lattice_{};
  WeightSums sums_{};
  RowSums row_sums_{};
  uint64_t sums_bytes_ = 0;  // of both kinds of sums, which lie together
};

}  // namespace

template <Capabilities kNeeds>
const char* Fused<kNeeds>::decline(const FusedProblem& problem) {
  if (kNeeds.has(kWgmma)) {
    if (!suits_hopper(problem)) return "the type or H does not suit the Hopper kernel";
    if (!has_aligned_rows(problem.joint.f) || !has_aligned_rows(problem.joint.g))
      return "a row is not contiguous and aligned to 16 bytes";
  }
  return kNeeds.has(kMmaSync) ? cuda::missing_blas() : nullptr;
}

// The Hopper path is sized for any H, or the size would shrink where H stops suiting it.
template <Capabilities kNeeds>
uint64_t Fused<kNeeds>::forward_workspace(const FusedProblem& problem) {
  return Pipeline(problem, kNeeds, false, nullptr).bytes();
}

template <Capabilities kNeeds>
uint64_t Fused<kNeeds>::backward_workspace(const FusedProblem& problem) {
  return Pipeline(problem, kNeeds, true, nullptr).bytes();
}

template <Capabilities kNeeds>
void Fused<kNeeds>::forward(const FusedProblem& problem, const Launch& launch) {
  Pipeline(problem, kNeeds, false, launch.workspace).forward(launch);
}

template <Capabilities kNeeds>
void Fused<kNeeds>::backward(const FusedProblem& problem, const Launch& launch) {
  Pipeline(problem, kNeeds, true, launch.workspace).backward(launch);
}

template struct Fused<kGeneralNeeds>;
template struct Fused<kSm80Needs>;
template struct Fused<kSm90Needs>;

}  // namespace fastattn::transducer
