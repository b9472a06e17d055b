#include "calls/call.h"

#include <algorithm>

namespace fastattn::test::calls {
namespace {

template <class T>
std::string list_text(std::span<const T> items) {
  constexpr size_t kMost = 24;
  std::string result;
  for (const T item : items.first(std::min(items.size(), kMost))) {
    result += text(result.empty() ? "" : ",", static_cast<int64_t>(item));
  }
  return text('[', result, items.size() > kMost ? ",...]" : "]");
}

double garbage_for(const Buffer& buffer, Random& random) {
  const auto bad = static_cast<double>(buffer.bad_index);
  if (!buffer.distinct && random.chance(0.25)) return random.between(0, static_cast<int>(bad));
  if (buffer.view.dtype == FASTATTN_DTYPE_INT64 && random.chance(0.5)) {
    return random.pick({0x1p32, 0x1p62, -0x1p63});
  }
  return random.pick<double>({-1, -2, -0x1p31, bad, bad + 1, bad + 65536, 0x1p29, 0x1p30,
                              0x1p31 - 1, -1.0 - random.between(0, 1 << 30),
                              bad + random.between(0, 1 << 30)});
}

}  // namespace

int64_t count_elements(const fastattn_tensor& view) {
  int64_t count = 1;
  for (int axis = 0; axis < view.rank; ++axis) count *= view.shape[axis];
  return count;
}

int64_t span_bytes(const fastattn_tensor& view) {
  if (count_elements(view) == 0) return 0;
  int64_t last = 0;
  for (int axis = 0; axis < view.rank; ++axis) last += (view.shape[axis] - 1) * view.strides[axis];
  return (last + 1) * fastattn_dtype_size(view.dtype);
}

void for_each_run(const fastattn_tensor& view,
                  const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  if (view.rank == 0) return visit(0, 1, 1);
  const int last = view.rank - 1;
  const int64_t count = count_elements(view), length = view.shape[last];
  for (int64_t run = 0; run * length < count; ++run) {
    int64_t offset = 0, rest = run;
    for (int axis = last - 1; axis >= 0; --axis) {
      offset += rest % view.shape[axis] * view.strides[axis];
      rest /= view.shape[axis];
    }
    visit(offset, length, view.strides[last]);
  }
}

int64_t Buffer::lead() const {
  return view.data != nullptr ? static_cast<const uint8_t*>(view.data) - image.data() : 0;
}

Values Buffer::read(const Bytes& bytes) const {
  Values values(count_elements(view));
  double* next = values.data();
  const int64_t size = fastattn_dtype_size(view.dtype);
  for_each_run(view, [&](int64_t offset, int64_t count, int64_t stride) {
    decode(view.dtype, bytes.data() + lead() + offset * size, count, stride, next);
    next += count;
  });
  return values;
}

void Buffer::write(const Values& values, Bytes& bytes) const {
  const double* next = values.data();
  const int64_t size = fastattn_dtype_size(view.dtype);
  for_each_run(view, [&](int64_t offset, int64_t count, int64_t stride) {
    encode(view.dtype, next, count, stride, bytes.data() + lead() + offset * size);
    next += count;
  });
}

int Call::buffer_at(const void* data) const {
  for (size_t i = 0; i < buffers.size() && data != nullptr; ++i) {
    if (buffers[i].view.data == data) return static_cast<int>(i);
  }
  return -1;
}

int Call::struct_at(const void* object) const {
  for (size_t i = 0; i < structs.size(); ++i) {
    if (structs[i].object.get() == object) return static_cast<int>(i);
  }
  return -1;
}

bool Call::has_indices() const {
  return std::ranges::any_of(buffers, [](const Buffer& buffer) {
    return buffer.role == Role::kIndices && count_elements(buffer.view) > 0;
  });
}

void Call::spoil_indices(Random& random) {
  for (bool spoiled = !has_indices(); !spoiled;) {
    for (Buffer& buffer : buffers) {
      if (buffer.role != Role::kIndices || random.chance(0.5)) continue;
      Values values = buffer.read(buffer.image);
      const double share = random.pick({0.1, 0.3, 1.0});
      for (double& value : values) {
        if (!random.chance(share)) continue;
        value = garbage_for(buffer, random);
        spoiled = true;
      }
      buffer.write(values, buffer.image);
    }
  }
}

std::string Call::describe() const {
  std::string result;
  for (const Buffer& buffer : buffers) {
    const fastattn_tensor& view = buffer.view;
    const auto rank = static_cast<size_t>(view.rank);
    result += text("    ", buffer.name, buffer.role == Role::kUpdated ? " (in place) " : " ",
                   type_name(view.dtype), list_text<int64_t>({view.shape, rank}), " strides ",
                   list_text<int64_t>({view.strides, rank}), " at byte ", buffer.lead());
    if (buffer.role == Role::kIndices)
      result += " = " + list_text<double>(buffer.read(buffer.image));
    result += '\n';
  }
  for (const Struct& each : structs) {
    result += text("    numbers:", numbers_text(*each.fields, each.object.get()), '\n');
  }
  return result;
}

std::string numbers_text(const Fields& fields, void* object) {
  std::string result;
  for (const Field& field : fields) {
    if (field.kind == Field::kInt32) result += text(' ', field.in<int32_t>(object));
    if (field.kind == Field::kInt64) result += text(' ', field.in<int64_t>(object));
    if (field.kind == Field::kDouble) result += text(' ', field.in<double>(object));
  }
  return result;
}

}  // namespace fastattn::test::calls
