#include "calls/draw.h"

#include <algorithm>
#include <numeric>

namespace fastattn::test::calls {

Source normal(double deviation, double mean) {
  return [=](Random& random) { return mean + deviation * random.normal(); };
}

Source flags(double share) {
  return [=](Random& random) { return random.chance(share) ? 1.0 : 0.0; };
}

Source with_holes(const Source& source) {
  return [=](Random& random) { return random.chance(0.04) ? -kInfinity : source(random); };
}

int64_t count_scores(const Tokens& queries, const Tokens& keys, int64_t heads) {
  return heads * std::inner_product(queries.counts.begin(), queries.counts.end(),
                                    keys.counts.begin(), int64_t{0});
}

Draw::Draw(const Choices& choices, Size size)
    : Choices(choices), size_(size), tidy_(size == Size::kGiven || chance(0.75)) {
  call.pooled = size != Size::kGiven && chance(0.3);
}

int Draw::count(int most) {
  return chance(0.015) ? 0 : between(1, tiny() ? std::min(most, 2) : most);
}

int Draw::length(int most) {
  if (chance(0.015)) return 0;
  if (tiny()) return between(1, std::min(most, 4));
  if (chance(0.4)) return std::min(most, (8 << between(0, 5)) + between(-1, 1));
  return between(1, chance(0.25) ? std::min(most, 4) : most);
}

int Draw::width(int most) {
  if (tiny()) return between(1, std::min(most, chance(0.1) ? 17 : 3));
  if (chance(tidy_ ? 0.08 : 0.6)) return between(1, std::min(most, chance(0.3) ? 4 : 80));
  if (chance(0.5)) return std::min(most, pick({32, 64, 64, 64, 128, 128, 256}));
  return 8 * between(1, (chance(0.5) ? std::min(most, 64) : most) / 8);
}

fastattn_dtype Draw::type() { return pick({kHalf, kHalf, kHalf, kBfloat, kBfloat, kFloat}); }

Extents Draw::broadcast(Extents shape) {
  for (int64_t& extent : shape) {
    if (chance(0.3)) extent = 1;
  }
  return shape;
}

Scale Draw::scale(double usual) {
  if (chance(0.6)) return {};
  return {1, usual * pick({0.3, 0.7, 0.7, 1.5, 1.5, -1.0, 0.0})};
}

fastattn_rng Draw::rng() {
  fastattn_rng result{random().bits(), random().bits()};
  const auto word = [&](const char* name) {
    return static_cast<const uint64_t*>(bits(name, FASTATTN_DTYPE_UINT64, {}).data);
  };
  if (chance(0.15)) result.seed_pointer = word("seed");
  if (chance(0.15)) result.offset_pointer = word("offset");
  return result;
}

// Sets the strides, and returns the count of elements before the first.
int64_t Draw::lay_out(fastattn_tensor& view) {
  const bool plain = size_ == Size::kGiven || chance(0.4), wild = !plain && !tidy_;
  const int64_t unit = wild ? 1 : 16 / fastattn_dtype_size(view.dtype);
  std::array<int, FASTATTN_MAX_RANK> order{0, 1, 2, 3, 4, 5};
  for (int i = view.rank - (wild ? 1 : 2); i > 0 && !plain; --i) {
    std::swap(order.at(i), order.at(random().between(0, i)));
  }
  int64_t stride = wild && chance(0.2) ? 2 : 1;
  for (int i = view.rank - 1; i >= 0; --i) {
    view.strides[order.at(i)] = stride;
    stride *= std::max<int64_t>(view.shape[order.at(i)], 1);
    if (!plain) stride = (stride + unit - 1) / unit * unit + (random().chance(0.2) ? unit : 0);
  }
  return plain ? 0 : unit * random().between(0, 3);
}

Buffer& Draw::add(const char* name, Role role, fastattn_dtype dtype, const Extents& shape) {
  fastattn_tensor view{nullptr, dtype, FASTATTN_DEVICE_CPU, 0, static_cast<int32_t>(shape.size())};
  std::ranges::copy(shape, view.shape);
  const int64_t lead = lay_out(view) * fastattn_dtype_size(dtype);
  if (role == Role::kInput && view.rank > 2 && size_ != Size::kGiven && chance(0.03)) {
    view.strides[0] = 0;
  }
  const int64_t span = span_bytes(view);
  Buffer& buffer = call.buffers.emplace_back(Buffer{name, role, view});
  // Even an empty tensor has a byte, and so an address of its own.
  buffer.image.assign(lead + std::max<int64_t>(span, 1),
                      role == Role::kOutput ? kUnwritten : kUnread);
  if (span > 0 || chance(0.5)) buffer.view.data = buffer.image.data() + lead;
  return buffer;
}

void Draw::fill(Buffer& buffer, const Source& source) {
  Values values(count_elements(buffer.view));
  for (double& value : values) value = source(random());
  buffer.write(values, buffer.image);
}

fastattn_tensor Draw::input(const char* name, fastattn_dtype dtype, const Extents& shape,
                            const Source& source) {
  Buffer& buffer = add(name, Role::kInput, dtype, shape);
  fill(buffer, source);
  return buffer.view;
}

fastattn_tensor Draw::bits(const char* name, fastattn_dtype dtype, const Extents& shape) {
  Buffer& buffer = add(name, Role::kInput, dtype, shape);
  for (uint8_t& byte : buffer.image) byte = static_cast<uint8_t>(random().bits());
  return buffer.view;
}

fastattn_tensor Draw::output(const char* name, fastattn_dtype dtype, const Extents& shape,
                             const Tolerance& tolerance) {
  Buffer& buffer = add(name, Role::kOutput, dtype, shape);
  buffer.tolerance = tolerance;
  return buffer.view;
}

fastattn_tensor Draw::updated(const char* name, fastattn_dtype dtype, const Extents& shape,
                              const Tolerance& tolerance, const Source& source) {
  Buffer& buffer = add(name, Role::kUpdated, dtype, shape);
  buffer.tolerance = tolerance;
  fill(buffer, source);
  return buffer.view;
}

fastattn_tensor Draw::output_or_in_place(const char* name, const fastattn_tensor& input,
                                         const Tolerance& tolerance) {
  const int at = call.buffer_at(input.data);
  const bool repeats = input.rank > 0 && input.strides[0] == 0;
  if (at < 0 || repeats || !chance(0.25)) {
    return output(name, input.dtype, shape_of(input), tolerance);
  }
  call.buffers[at].role = Role::kUpdated;
  call.buffers[at].tolerance = tolerance;
  return input;
}

fastattn_tensor Draw::indices(const char* name, const Extents& shape, const Values& values,
                              int64_t bad_index, fastattn_dtype dtype) {
  Buffer& buffer = add(name, Role::kIndices, dtype, shape);
  buffer.bad_index = bad_index;
  buffer.write(values, buffer.image);
  return buffer.view;
}

fastattn_tensor Draw::slots(int64_t count, int64_t pool, fastattn_dtype dtype) {
  Values rows(std::max(count, pool), -1);
  std::iota(rows.begin(), rows.begin() + pool, 0);
  for (int i = 0; i < count; ++i) {
    std::swap(rows[i], rows[random().between(i, static_cast<int>(rows.size()) - 1)]);
    if (random().chance(0.15)) rows[i] = -1;
  }
  const fastattn_tensor view = indices("slots", {count}, rows, pool, dtype);
  call.buffers.back().distinct = true;
  return view;
}

fastattn_tensor Draw::on_host(const fastattn_tensor& view) {
  call.buffers.back().on_host = true;
  return view;
}

Tokens Draw::tokens(const char* table_name, bool ragged, bool with_lengths, int batch, int most) {
  Tokens axis{ragged, batch, ragged ? 0 : length(most)};
  Values table;
  if (ragged) table.push_back(chance(0.15) ? between(1, 3) : 0);
  for (int b = 0; b < batch; ++b) {
    int64_t own = axis.extent;
    if (ragged) own = chance(0.08) ? 0 : length(most);
    if (!ragged && with_lengths && chance(0.7)) own = between(0, static_cast<int>(own));
    axis.counts.push_back(own);
    axis.longest = std::max(axis.longest, own);
    table.push_back(static_cast<double>(own) + (ragged ? table.back() : 0));
  }
  if (ragged) {
    axis.extent = static_cast<int64_t>(table.back()) + (chance(0.2) ? between(1, 3) : 0);
    axis.offsets = indices(table_name, {batch + 1}, table, axis.extent + 1);
  } else if (with_lengths) {
    axis.lengths = indices(table_name, {batch}, table, axis.extent + 1);
  }
  return axis;
}

void Draw::hold(void* object, void (*release)(void*), size_t size, const Fields& fields,
                bool versioned) {
  call.structs.push_back({{object, release}, size, &fields, versioned});
}

}  // namespace fastattn::test::calls
