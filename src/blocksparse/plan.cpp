#include "blocksparse/plan.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "blocksparse/granules.h"
#include "blocksparse/grouping.h"
#include "core/batch_check.h"
#include "core/tensor.h"

#if FASTATTN_HAS_CUDA
#include "cuda/runtime/gpu.h"
#endif

namespace fastattn::blocksparse {
namespace {

constexpr int64_t kMaxBlocks = int64_t{1} << 30;
// A stride of 0 lets a few bytes describe any layout, so these bound a plan's time and memory.
constexpr int64_t kMaxLayoutHeads = int64_t{1} << 16;
constexpr int64_t kMaxLayoutEntries = int64_t{1} << 32;

const uint8_t* row_of(const Operand& layout, int64_t head, int64_t row) {
  return static_cast<const uint8_t*>(layout.data()) + head * layout.stride(0) +
         row * layout.stride(1);
}

// Counts without allocating, and reads a repeated row or column once.
void check_block_count(const Operand& layout) {
  const int64_t entries = layout.extent(1) * layout.extent(2), step = layout.stride(2);
  if (entries <= kMaxBlocks) return;
  const int64_t rows = layout.stride(1) != 0 ? layout.extent(1) : 1;
  const int64_t columns = step != 0 ? layout.extent(2) : 1;
  for (int64_t head = 0; head < layout.extent(0); ++head) {
    int64_t count = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t* bytes = row_of(layout, head, row);
      for (int64_t column = 0; column < columns; ++column) count += bytes[column * step] != 0;
    }
    limited(count * (entries / (rows * columns)), kMaxBlocks, "layout", "blocks in a head");
  }
}

// Everything but the tables and the counts of blocks.
Config check_desc(const fastattn_blocksparse_desc& desc) {
  const Operand layout = layout_operand(desc.layout, Access::kRead);
  const int32_t size = desc.block_size;
  if (size < 8 || size > 128 || !std::has_single_bit(static_cast<uint32_t>(size))) {
    refuse("block_size is ", size, ", but must be 8, 16, 32, 64 or 128");
  }
  const int32_t heads = limited(layout.extent(0), kMaxLayoutHeads, "layout", "heads");
  if (heads == 0) refuse("layout has 0 heads, but must have 1 or H");
  const int32_t kv_heads = heads == 1 || desc.kv_heads == 0 ? heads : desc.kv_heads;
  if (kv_heads < 0 || heads % kv_heads != 0) {
    refuse("kv_heads is ", kv_heads, ", but must be 0 or divide the layout's ", heads, " heads");
  }

  const int64_t longest = std::min(kMaxTokens, kMaxHeadRows / heads) / size;
  const int32_t rows = limited(layout.extent(1), longest, "layout", "rows of blocks");
  const int32_t columns = limited(layout.extent(2), longest, "layout", "columns of blocks");
  if (element_count(desc.layout) > kMaxLayoutEntries) {
    fail(FASTATTN_ERROR_UNSUPPORTED, "layout has shape ", shape_text(shape_of(desc.layout)),
         ", but heads * nq * nk is limited to 2^32");
  }
  check_block_count(layout);

  const int32_t row_words = ceil_div(columns, 32);
  Config config{};
  config.layout = {.words = nullptr,
                   .head_stride = heads > 1 ? int64_t{rows} * row_words + 1 : 0,
                   .rows = rows,
                   .columns = columns,
                   .row_words = row_words,
                   .shift = std::countr_zero(static_cast<uint32_t>(size))};
  config.heads = heads;
  config.kv_heads = kv_heads;
  return config;
}

// Bit i says whether the i-th of up to 32 bytes is non-zero.
uint32_t pack_bytes(const uint8_t* bytes, int64_t step, int count) {
  constexpr uint64_t kLow = 0x7F7F7F7F7F7F7F7F;
  uint32_t bits = 0;
  int index = 0;
  for (; step == 1 && index + 8 <= count; index += 8) {
    uint64_t eight = 0;
    std::memcpy(&eight, bytes + index, sizeof eight);
    const uint64_t tops = (((eight & kLow) + kLow) | eight) & ~kLow;
    // The product gathers the eight top bits in its own top byte.
    bits |= static_cast<uint32_t>(tops * 0x0002040810204081 >> 56) << index;
  }
  for (; index < count; ++index) bits |= uint32_t{bytes[index * step] != 0} << index;
  return bits;
}

std::vector<LayoutWord> pack_layout(const Operand& layout, const Config& config) {
  const BlockLayout& shape = config.layout;
  const int64_t step = layout.stride(2);
  std::vector<LayoutWord> words;
  words.reserve(config.heads * (int64_t{shape.rows} * shape.row_words + 1));
  for (int head = 0; head < config.heads; ++head) {
    int32_t count = 0;
    for (int row = 0; row < shape.rows && shape.columns > 0; ++row) {
      const uint8_t* bytes = row_of(layout, head, row);
      for (int column = 0; column < shape.columns; column += 32) {
        const uint32_t present =
            pack_bytes(bytes + column * step, step, std::min(shape.columns - column, 32));
        words.push_back({present, count});
        count += count_bits(present);
      }
    }
    words.push_back({0, count});
  }
  return words;
}

template <class T>
uint64_t aligned_bytes(const std::vector<T>& table) {
  return round_up<uint64_t>(table.size() * sizeof(T), FASTATTN_WORKSPACE_ALIGNMENT);
}

}  // namespace

SparsePlan::SparsePlan(std::shared_ptr<Context> context, const fastattn_blocksparse_desc& desc)
    : Plan(std::move(context)),
      config_(check_desc(desc)),
      words_(pack_layout({"layout", desc.layout}, config_)) {
  config_.layout.words = words_.data();
  config_.fewest_blocks = kMaxBlocks;
  for (int head = 0; head < config_.heads; ++head) {
    const int32_t count = config_.layout.first_block(head, config_.layout.rows);
    config_.blocks = std::max(config_.blocks, count);
    config_.fewest_blocks = std::min(config_.fewest_blocks, count);
  }
  if (device().kind == FASTATTN_DEVICE_CUDA) upload_tables();
}

void SparsePlan::upload_tables() {
  const auto built = build_gather_tables(config_.layout, config_.heads, config_.kv_heads);
  uint64_t bytes = aligned_bytes(words_);
  for (const HostGatherTable& table : built) {
    bytes += aligned_bytes(table.groups) + aligned_bytes(table.slots) + aligned_bytes(table.ranks);
  }
  tables_ = {static_cast<char*>(context().allocate(bytes)), Release{&context()}};

  // A stream of our own keeps the upload out of any graph that is being captured meanwhile.
#if FASTATTN_HAS_CUDA
  const cuda::DeviceScope scope = static_cast<cuda::GpuContext&>(context()).enter();
  const cuda::RelaxedCapture relaxed;
#endif
  const std::shared_ptr<Stream> stream = context().create_stream();
  char* next = tables_.get();
  const auto upload = [&]<class T>(const std::vector<T>& source) {
    const auto size = static_cast<int64_t>(source.size() * sizeof(T));
    char* target = std::exchange(next, next + aligned_bytes(source));
    if (size > 0) {
      stream->copy(
          {target, FASTATTN_DTYPE_UINT8, device().kind, device().ordinal, 1, 0, {size}, {1}},
          {const_cast<T*>(source.data()),
           FASTATTN_DTYPE_UINT8,
           FASTATTN_DEVICE_CPU,
           0,
           1,
           0,
           {size},
           {1}});
    }
    return reinterpret_cast<const T*>(target);
  };
  config_.layout.words = upload(words_);
  for (const HostGatherTable& host : built) {
    GatherTable& table = gather_.*host.kind.field = host.view;
    table.groups = upload(host.groups);
    table.slots = upload(host.slots);
    table.ranks = upload(host.ranks);
  }
  stream->wait();
  config_.gather = &gather_;
}

void SparsePlan::write_coordinates(const fastattn_tensor& tensor) const {
  const Operand coordinates = host_operand("coordinates", tensor, Access::kWrite);
  coordinates.require_dtype({FASTATTN_DTYPE_INT32});
  coordinates.require_shape({config_.heads, config_.blocks, 2}, "[the layout's heads, Z, 2]");
  BlockLayout layout = config_.layout;
  layout.words = words_.data();
  const int64_t block_stride = coordinates.stride(1), pair_stride = coordinates.stride(2);
  for (int head = 0; head < config_.heads; ++head) {
    int32_t* first = static_cast<int32_t*>(coordinates.data()) + head * coordinates.stride(0);
    int32_t z = 0;
    const auto append = [&](int32_t row, int32_t column) {
      int32_t* pair = first + z++ * block_stride;
      pair[0] = row;
      pair[pair_stride] = column;
    };
    for_each_block(layout, head, append);
    while (z < config_.blocks) append(-1, -1);
  }
}

}  // namespace fastattn::blocksparse
