#include "blocksparse/pattern.h"

#include "support/plan.h"

namespace fastattn::test::blocksparse {
namespace {

void draw_layout(const Pattern& pattern, const Tensor& layout) {
  if (element_count(layout.shape()) == 0) return;  // it has no block 0 to make global
  if (pattern.kind == Kind::kFixed) {
    const fastattn_blocksparse_pattern_fixed_args args{.struct_size = sizeof args,
                                                       .layout = layout.view(),
                                                       .window = std::max(128 / pattern.size, 2),
                                                       .globals = 1,
                                                       .rotate = 1};
    require(fastattn_blocksparse_pattern_fixed(&args));
  } else if (pattern.kind == Kind::kBigBird) {
    const Tensor globals(Device::cpu(), FASTATTN_DTYPE_INT32, {1});
    globals.fill(0);
    const fastattn_blocksparse_pattern_bigbird_args args{.struct_size = sizeof args,
                                                         .layout = layout.view(),
                                                         .global_blocks = globals.view(),
                                                         .window = pattern.size < 64 ? 1 : 0,
                                                         .random_blocks = 1,
                                                         .seed = pattern.seed};
    require(fastattn_blocksparse_pattern_bigbird(&args));
  } else {
    Random random(pattern.seed);
    Values present(element_count(layout.shape()));
    const int64_t area = layout.shape()[1] * layout.shape()[2];
    for (int64_t i = 0; i < std::ssize(present); ++i) {
      present[i] = random.chance(pattern.density * (i / area % 2 == 0 ? 1 : 0.7)) ? 1 : 0;
    }
    // The corner is the block that token counts cut short, and a small layout needs one block.
    if (pattern.density > 0) present[area - 1] = 1;
    layout.write(present);
  }
}

void make_holes(const Tensor& layout) {
  const Shape shape = layout.shape();
  layout.accept();
  for (int64_t head = 0; head < shape[0]; ++head) {
    for (const int axis : {1, 2}) {
      if (shape[axis] < 2) continue;
      layout.slice(0, head, 1).slice(axis, (head + axis) % (shape[axis] - 1), 1).fill(0);
    }
  }
}

void draw_mask(Bits bits, Random& random, Blocks& blocks) {
  const int size = blocks.size;
  blocks.mask.resize(element_count(blocks.mask_shape(blocks.mask_heads)));
  for (int head = 0; head < blocks.mask_heads; ++head) {
    for (int z = 0; z < blocks.count; ++z) {
      const int whole = blocks.count > 1 && random.chance(0.2) ? 0 : 255;
      for (int i = 0; i < size; ++i) {
        for (int j = 0; j < size; j += 8) {
          const int drawn = i == 5 ? 0 : random.between(0, 255);
          blocks.mask[blocks.mask_index(head, z, i, j)] = bits == Bits::kRandom ? drawn : whole;
        }
      }
      if (bits == Bits::kMostlyOnes && random.chance(0.2)) {
        const int i = random.between(0, size - 1), j = random.between(0, size - 1);
        blocks.mask[blocks.mask_index(head, z, i, j)] = whole ^ 1 << j % 8;
      }
    }
  }
}

}  // namespace

std::string Pattern::describe() const {
  constexpr std::array kKinds{"random:", "fixed", "bigbird"};
  std::string line = text("s=", size, ' ', kKinds.at(static_cast<int>(kind)),
                          kind == Kind::kRandom ? text(density) : "", per_head ? ":per-head" : "",
                          holes ? ":holes" : "", ":seed=", seed);
  if (!masked()) return line;
  return text(line, " bits=", bits == Bits::kRandom ? "random" : "mostly-ones",
              bits_per_head ? ":per-head" : "", strided_bits ? ":strided" : "");
}

Pattern varied(Pattern pattern, int turn) {
  pattern.seed = turn + 1;
  Random random(pattern.seed);
  pattern.per_head = random.chance(0.5);
  pattern.holes = random.chance(0.4);
  pattern.bits_per_head = random.chance(0.5);
  pattern.strided_bits = random.chance(0.3);
  return pattern;
}

Pattern draw_pattern(Random& random) {
  const Pattern pattern{
      .size = random.pick({8, 8, 16, 16, 32, 64, 128}),
      .kind = random.pick({Kind::kRandom, Kind::kRandom, Kind::kFixed, Kind::kBigBird}),
      .density = random.chance(0.03) ? 0 : random.pick({0.1, 0.3, 0.6, 1.0}),
      .bits = random.pick({Bits::kNone, Bits::kRandom, Bits::kMostlyOnes})};
  return varied(pattern, random.between(0, 1 << 20));
}

bool Blocks::visible(int head, int z, int i, int j) const {
  if (mask_heads == 0) return true;
  return (static_cast<int>(mask[mask_index(head % mask_heads, z, i, j)]) >> j % 8 & 1) != 0;
}

Shape Blocks::mask_shape(int head_count) const { return {head_count, size, count, size / 8}; }

int64_t Blocks::mask_index(int head, int z, int i, int j) const {
  return ((int64_t{head} * size + i) * count + z) * (size / 8) + j / 8;
}

Blocks list_blocks(int size, const Tensor& layout) {
  const Shape shape = layout.shape();
  Blocks blocks{size, static_cast<int>(shape[1]), static_cast<int>(shape[2])};
  blocks.heads.resize(shape[0]);
  const Values present = layout.read();
  auto next = present.begin();
  for (std::vector<Block>& list : blocks.heads) {
    for (int row = 0; row < blocks.rows; ++row) {
      for (int column = 0; column < blocks.columns; ++column) {
        if (*next++ != 0) list.push_back({row, column});
      }
    }
    blocks.count = std::max(blocks.count, static_cast<int>(list.size()));
  }
  return blocks;
}

Blocks make_blocks(const Pattern& pattern, int heads, int rows, int columns, uint64_t mask_seed) {
  const Tensor layout(Device::cpu(), FASTATTN_DTYPE_UINT8,
                      {pattern.per_head ? heads : 1, rows, columns});
  draw_layout(pattern, layout);
  if (pattern.holes) make_holes(layout);
  Blocks blocks = list_blocks(pattern.size, layout);
  if (pattern.masked()) {
    blocks.mask_heads = pattern.bits_per_head ? heads : 1;
    Random random(~mask_seed);
    draw_mask(pattern.bits, random, blocks);
  }
  return blocks;
}

Tensor make_layout(const Blocks& blocks, const Layout& strides) {
  const Shape shape{std::ssize(blocks.heads), blocks.rows, blocks.columns};
  Values present(element_count(shape));
  for (int64_t head = 0; head < shape[0]; ++head) {
    for (const auto [row, column] : blocks.heads[head]) {
      // Any byte but 0 means present.
      present[(head * blocks.rows + row) * blocks.columns + column] = 1 << (row + column) % 8;
    }
  }
  Tensor layout(Device::cpu(), FASTATTN_DTYPE_UINT8, shape, strides);
  layout.write(present);
  return layout;
}

OwnedPlan create_plan(fastattn_context context, const Blocks& blocks, int kv_heads) {
  const Tensor layout = make_layout(blocks);
  const fastattn_blocksparse_desc desc{sizeof desc, layout.view(), blocks.size, kv_heads};
  return owned_plan(fastattn_blocksparse_plan_create, context, desc);
}

Tensor make_mask(Device& device, const Blocks& blocks, int heads, bool strided) {
  if (heads == 0) return {};
  const int word = blocks.size / 8;
  return {device, FASTATTN_DTYPE_UINT8, blocks.mask_shape(heads),
          strided ? Layout{.order = {2, 0, 1, 3}, .gap = word, .offset = word} : Layout{}};
}

fastattn_tensor as_words(const Tensor& bytes, bool is_signed) {
  if (!bytes) return {};
  constexpr std::array<fastattn_dtype, 4> kUnsigned{FASTATTN_DTYPE_UINT8, FASTATTN_DTYPE_UINT16,
                                                    FASTATTN_DTYPE_UINT32, FASTATTN_DTYPE_UINT64};
  constexpr std::array<fastattn_dtype, 4> kSigned{FASTATTN_DTYPE_INT8, FASTATTN_DTYPE_INT16,
                                                  FASTATTN_DTYPE_INT32, FASTATTN_DTYPE_INT64};
  fastattn_tensor words = bytes.view();
  const int64_t word = words.shape[3];
  words.rank = 3;
  words.dtype = (is_signed ? kSigned : kUnsigned).at(std::countr_zero<uint64_t>(word));
  for (int axis = 0; axis < 3; ++axis) words.strides[axis] /= word;
  return words;
}

}  // namespace fastattn::test::blocksparse
