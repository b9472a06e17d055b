// The C functions that fill a layout.
#include <fastattn/blocksparse.h>

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "blocksparse/check.h"
#include "core/arguments.h"
#include "core/batch_check.h"
#include "core/overlap.h"
#include "core/tensor.h"
#include "shared/dropout.h"

namespace fastattn::blocksparse {
namespace {

// One row of a layout. Under a causal mask its blocks end at the diagonal.
struct Row {
  int64_t head, index;
  std::span<uint8_t> blocks;

  // Marks the columns from `begin` to before `end`, as far as they exist.
  void mark(int64_t begin, int64_t end) const {
    const auto at = [&](int64_t column) {
      return blocks.begin() + std::clamp<int64_t>(column, 0, std::ssize(blocks));
    };
    std::fill(at(begin), at(end), 1);
  }
  void mark_local(int64_t window) const { mark(index - window, index + window + 1); }
  // Marks `length` columns from `begin`, and again after every `period`.
  void mark_periodic(int64_t begin, int64_t length, int64_t period) const {
    for (; begin < std::ssize(blocks); begin += period) mark(begin, begin + length);
  }
};

int64_t at_least(int32_t value, int32_t least, const char* name) {
  if (value < least) refuse(name, " is ", value, ", but must be at least ", least);
  return value;
}

// The fields that every pattern has.
class Canvas {
 public:
  template <class Args>
  explicit Canvas(const Args& args)
      : layout_(layout_operand(args.layout, Access::kWrite)),
        rows_(limited(layout_.extent(1), kMaxTokens, "layout", "rows of blocks")),
        columns_(limited(layout_.extent(2), kMaxTokens, "layout", "columns of blocks")),
        causal_(load_flag(args.causal, "causal")) {}

  // The global blocks, rising and without repeats.
  [[nodiscard]] std::vector<int32_t> load_globals(const fastattn_tensor& tensor) const {
    if (tensor.dtype == FASTATTN_DTYPE_ABSENT) {
      if (tensor.data != nullptr) {
        refuse("global_blocks has data, but its dtype is 0, which means absent");
      }
      return {};
    }
    const Operand given = host_operand("global_blocks", tensor, Access::kRead);
    given.require_dtype({FASTATTN_DTYPE_INT32});
    given.require_rank(1, "[n]");
    if (may_overlap(layout_.tensor(), tensor)) refuse("layout overlaps global_blocks");
    const int32_t count = limited(given.extent(0), kMaxTokens, given.name(), "entries");
    const int32_t bound = std::max(rows_, columns_);
    const auto entries = strided_of<const int32_t>(given);
    std::vector<int32_t> globals;
    for (int32_t index = 0; index < count; ++index) {
      if (entries[index] < 0 || entries[index] >= bound) {
        refuse("global_blocks[", index, "] is ", entries[index],
               ", but must be at least 0 and below max(nq, nk) = ", bound);
      }
      globals.push_back(entries[index]);
    }
    std::ranges::sort(globals);
    globals.erase(std::unique(globals.begin(), globals.end()), globals.end());
    return globals;
  }

  // Writes the layout, of which `draw` marks each row.
  void fill(const std::function<void(const Row&)>& draw) const {
    if (element_count(layout_.tensor()) == 0) return;
    std::vector<uint8_t> blocks(columns_);
    const int64_t step = layout_.stride(2);
    for (int64_t head = 0; head < layout_.extent(0); ++head) {
      for (int32_t row = 0; row < rows_; ++row) {
        std::ranges::fill(blocks, 0);
        draw(
            {head, row, std::span(blocks).first(causal_ ? std::min(row + 1, columns_) : columns_)});
        uint8_t* target = static_cast<uint8_t*>(layout_.data()) + head * layout_.stride(0) +
                          row * layout_.stride(1);
        if (step == 1) {
          std::ranges::copy(blocks, target);
        } else {
          for (int32_t column = 0; column < columns_; ++column) {
            target[column * step] = blocks[column];
          }
        }
      }
    }
  }

 private:
  Operand layout_;
  int32_t rows_, columns_;
  bool causal_;
};

void mark_longformer(const Row& row, int64_t window, const std::vector<int32_t>& globals) {
  row.mark_local(window);
  for (const int32_t column : globals) row.mark(column, column + 1);
  if (std::ranges::binary_search(globals, row.index)) row.mark(0, std::ssize(row.blocks));
}

// The first steps of a Fisher-Yates shuffle of the absent columns. The header promises that these
// draws never change.
void mark_random(const Row& row, int64_t count, uint64_t seed, std::vector<int32_t>& absent) {
  absent.clear();
  for (int32_t column = 0; column < std::ssize(row.blocks); ++column) {
    if (row.blocks[column] == 0) absent.push_back(column);
  }
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  for (int64_t draw = 0; draw < count && !absent.empty(); ++draw) {
    const PhiloxBlock bits =
        philox({{low(draw), low(row.index), low(row.head), 0}}, {low(seed), low(seed >> 32)});
    int32_t& chosen = absent[(uint64_t{bits.word[1]} << 32 | bits.word[0]) % absent.size()];
    row.blocks[chosen] = 1;
    chosen = absent.back();
    absent.pop_back();
  }
}

void fill_local(const fastattn_blocksparse_pattern_local_args& args) {
  const Canvas canvas(args);
  const int64_t window = at_least(args.window, 0, "window");
  canvas.fill([&](const Row& row) { row.mark_local(window); });
}

void fill_strided(const fastattn_blocksparse_pattern_strided_args& args) {
  const Canvas canvas(args);
  const int64_t window = at_least(args.window, 0, "window");
  const int64_t stride = at_least(args.stride, 1, "stride");
  check_reserved(args.reserved);
  canvas.fill([&](const Row& row) {
    row.mark_local(window);
    row.mark_periodic(row.index % stride, 1, stride);
  });
}

void fill_fixed(const fastattn_blocksparse_pattern_fixed_args& args) {
  const Canvas canvas(args);
  const int64_t window = at_least(args.window, 1, "window"), globals = args.globals;
  if (globals < 0 || globals > window) {
    refuse("globals is ", globals, ", outside 0 to window = ", window);
  }
  const bool rotate = load_flag(args.rotate, "rotate");
  canvas.fill([&](const Row& row) {
    const int64_t start = row.index / window * window;
    row.mark(start, start + window);
    const int64_t earlier = rotate ? row.head % window * globals % window : 0;
    row.mark_periodic(window - globals - earlier, globals, window);
  });
}

void fill_longformer(const fastattn_blocksparse_pattern_longformer_args& args) {
  const Canvas canvas(args);
  const int64_t window = at_least(args.window, 0, "window");
  const std::vector<int32_t> globals = canvas.load_globals(args.global_blocks);
  canvas.fill([&](const Row& row) { mark_longformer(row, window, globals); });
}

void fill_bigbird(const fastattn_blocksparse_pattern_bigbird_args& args) {
  const Canvas canvas(args);
  const int64_t window = at_least(args.window, 0, "window");
  const int64_t count = at_least(args.random_blocks, 0, "random_blocks");
  check_reserved(args.reserved);
  const std::vector<int32_t> globals = canvas.load_globals(args.global_blocks);
  std::vector<int32_t> absent;
  canvas.fill([&](const Row& row) {
    mark_longformer(row, window, globals);
    mark_random(row, count, args.seed, absent);
  });
}

}  // namespace
}  // namespace fastattn::blocksparse

using namespace fastattn;
using namespace fastattn::blocksparse;

fastattn_status fastattn_blocksparse_pattern_local(
    const fastattn_blocksparse_pattern_local_args* args) {
  return guarded("blocksparse_pattern_local", [&] { fill_local(load(args, "args")); });
}

fastattn_status fastattn_blocksparse_pattern_strided(
    const fastattn_blocksparse_pattern_strided_args* args) {
  return guarded("blocksparse_pattern_strided", [&] { fill_strided(load(args, "args")); });
}

fastattn_status fastattn_blocksparse_pattern_fixed(
    const fastattn_blocksparse_pattern_fixed_args* args) {
  return guarded("blocksparse_pattern_fixed", [&] { fill_fixed(load(args, "args")); });
}

fastattn_status fastattn_blocksparse_pattern_longformer(
    const fastattn_blocksparse_pattern_longformer_args* args) {
  return guarded("blocksparse_pattern_longformer", [&] { fill_longformer(load(args, "args")); });
}

fastattn_status fastattn_blocksparse_pattern_bigbird(
    const fastattn_blocksparse_pattern_bigbird_args* args) {
  return guarded("blocksparse_pattern_bigbird", [&] { fill_bigbird(load(args, "args")); });
}
