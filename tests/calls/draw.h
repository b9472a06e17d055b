// Builds a Call from choices: sizes, tensors with their layouts and values, structs and steps.
#pragma once

#include <functional>
#include <vector>

#include "calls/call.h"
#include "calls/choices.h"

namespace fastattn::test::calls {

using Extents = std::vector<int64_t>;

// Gives a tensor's elements, one after another.
using Source = std::function<double(Random&)>;
Source normal(double deviation = 1, double mean = 0);
Source flags(double share);  // of ones
// As `source`, but now and then -inf.
Source with_holes(const Source& source);

enum class Size : uint8_t {
  kTiny,   // a few elements on each axis, for millions of calls
  kSmall,  // a few tiles of the GPU's kernels
  kGiven   // the caller sets the extents, and every tensor is contiguous
};

// The token axis of a batch.
struct Tokens {
  bool ragged;
  int64_t batch, extent, longest;
  std::vector<int64_t> counts;       // of each sequence
  fastattn_tensor offsets, lengths;  // at most one is given

  // [B, S, heads, width], or ragged [T, heads, width].
  [[nodiscard]] Extents rows(int64_t heads, int64_t width) const {
    return ragged ? Extents{extent, heads, width} : Extents{batch, extent, heads, width};
  }
  // [B, heads, S], or ragged [heads, T].
  [[nodiscard]] Extents per_row(int64_t heads) const {
    return ragged ? Extents{heads, extent} : Extents{batch, heads, extent};
  }
};

// The fields has_scale and scale.
struct Scale {
  int32_t given;
  double value;
};

class Draw : public Choices {
 public:
  Draw(const Choices& choices, Size size);

  Call call;

  [[nodiscard]] bool tiny() const { return size_ == Size::kTiny; }
  // A count of sequences or heads; now and then 0.
  int count(int most);
  // A count of tokens, often next to a tile's edge; now and then 0.
  int length(int most);
  // A count of features, from 1, that usually suits the tuned kernels.
  int width(int most);
  // FLOAT16, BFLOAT16 or FLOAT32.
  fastattn_dtype type();
  fastattn_dtype or_float(fastattn_dtype dtype) { return chance(0.5) ? dtype : kFloat; }
  fastattn_dtype byte_type() { return chance(0.5) ? FASTATTN_DTYPE_BOOL : FASTATTN_DTYPE_UINT8; }
  // The same extents, some of them 1.
  Extents broadcast(Extents shape);
  Scale scale(double usual);
  double dropout() { return chance(0.3) ? pick({0.1, 0.25, 0.5, 0.5, 1.0}) : 0; }
  fastattn_rng rng();

  fastattn_tensor input(const char* name, fastattn_dtype dtype, const Extents& shape,
                        const Source& source = normal());
  // An input of random bytes.
  fastattn_tensor bits(const char* name, fastattn_dtype dtype, const Extents& shape);
  fastattn_tensor output(const char* name, fastattn_dtype dtype, const Extents& shape,
                         const Tolerance& tolerance = {});
  // An input that the call also writes.
  fastattn_tensor updated(const char* name, fastattn_dtype dtype, const Extents& shape,
                          const Tolerance& tolerance = {}, const Source& source = normal());
  // An output like `input`, and now and then the very same view.
  fastattn_tensor output_or_in_place(const char* name, const fastattn_tensor& input,
                                     const Tolerance& tolerance = {});
  fastattn_tensor indices(const char* name, const Extents& shape, const Values& values,
                          int64_t bad_index, fastattn_dtype dtype = FASTATTN_DTYPE_INT32);
  // Distinct rows of a pool, some of them -1.
  fastattn_tensor slots(int64_t count, int64_t pool, fastattn_dtype dtype = FASTATTN_DTYPE_INT32);
  // Marks the latest tensor, which is `view`, as being in host memory on every device.
  fastattn_tensor on_host(const fastattn_tensor& view);

  // A ragged axis has offsets. A padded one has lengths if `with_lengths`.
  Tokens tokens(const char* table_name, bool ragged, bool with_lengths, int batch, int most);

  // Gives the call its own copy of a struct, with struct_size set.
  template <class T>
  T& keep(const T& given) {
    auto* object = new T(given);
    constexpr bool kVersioned = requires { object->struct_size; };
    if constexpr (kVersioned) object->struct_size = sizeof(T);
    hold(
        object, [](void* held) { delete static_cast<T*>(held); }, sizeof(T), fields_of<T>(),
        kVersioned);
    return *object;
  }
  template <auto kCreate, class Desc>
  void plan(const Desc& desc) {
    call.desc = &keep(desc);
    call.create_plan = [](fastattn_context context, AnyStruct any, fastattn_plan* created) {
      return kCreate(context, any, created);
    };
  }
  void step(const Step& next) { call.steps.push_back(next); }

 private:
  void hold(void* object, void (*release)(void*), size_t size, const Fields& fields,
            bool versioned);
  Buffer& add(const char* name, Role role, fastattn_dtype dtype, const Extents& shape);
  int64_t lay_out(fastattn_tensor& view);
  void fill(Buffer& buffer, const Source& source);

  Size size_;
  bool tidy_;  // every row is contiguous and aligned to 16 bytes, as the tuned kernels need
};

inline Extents shape_of(const fastattn_tensor& view) {
  return {view.shape, view.shape + view.rank};
}

inline constexpr fastattn_tensor kAbsent{};

// The entries of a ragged batch's buffer of scores.
int64_t count_scores(const Tokens& queries, const Tokens& keys, int64_t heads);

}  // namespace fastattn::test::calls
