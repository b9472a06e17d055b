// A block's share of a product: one group of slots, and what it meets.
#pragma once

#include "blocksparse/problem.h"
#include "shared/schedule.h"

namespace fastattn::blocksparse {

struct ProductParams {
  ProductProblem problem;
  GatherTable table;
  Schedule schedule;
};

inline ProductParams product_params(const ProductProblem& p, int tile, int multiprocessors) {
  const bool keys = p.output == Axis::kKeys;
  const auto axis = [&](int32_t blocks) {
    const int32_t tokens = blocks << p.layout.shift;
    return SequenceAxis{nullptr, 0, false, tokens, tokens, nullptr, nullptr};
  };
  const GatherTable& table = p.gather->find(keys, tile);
  WorkspaceCutter none(nullptr);

  const Tiling tiling{keys ? Axis::kKeys : Axis::kQueries, tile, p.heads};
  return {p, table,
          schedule_groups({p.batch, axis(p.layout.rows), axis(p.layout.columns), {}}, tiling, table,
                          multiprocessors, none)
              .schedule};
}

// A position counts through the group's members on the owned axis, and its list on the other.
class Group {
 public:
  __device__ __forceinline__ Group(const ProductParams& params, const Work& work, bool owns_keys)
      : p(params.problem), batch(work.sequence.batch), head(work.head), owns_keys_(owns_keys) {
    const SlotGroup& group = params.table.group(head, work.tile);
    streamed = group.count * kSlot;
    members_ = group.members;
    list_ = params.table.list(head) + group.first;
  }

  // The token at a position, or one past every length.
  [[nodiscard]] __device__ __forceinline__ int query(int position) const {
    return token(!owns_keys_, position);
  }
  [[nodiscard]] __device__ __forceinline__ int key(int position) const {
    return token(owns_keys_, position);
  }
  [[nodiscard]] __device__ __forceinline__ int query_count() const {
    return p.layout.rows << p.layout.shift;
  }
  [[nodiscard]] __device__ __forceinline__ int key_count() const {
    return p.layout.columns << p.layout.shift;
  }

  // The offset of the score of two tokens, or -1 if it is absent.
  [[nodiscard]] __device__ __forceinline__ int64_t locate(int query_token, int key_token) const {
    const int shift = p.layout.shift, within = p.layout.size() - 1;
    const int32_t z = p.layout.find(head, query_token >> shift, key_token >> shift);
    return z < 0 ? -1
                 : p.scores.offset(batch, head, z, query_token & within) +
                       (key_token & within) * p.scores.column_stride;
  }

  const ProductProblem& p;
  int batch, head, streamed;

 private:
  [[nodiscard]] __device__ __forceinline__ int token(bool owned, int position) const {
    const auto slot = static_cast<uint32_t>(position) / kSlot;
    return (owned                 ? members_[slot]
            : position < streamed ? list_[slot].start
                                  : kNoSlot) +
           (position & (kSlot - 1));
  }

  bool owns_keys_;
  const int32_t* members_;
  const ListedSlot* list_;
};

}  // namespace fastattn::blocksparse
