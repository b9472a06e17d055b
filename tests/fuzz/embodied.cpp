#include "fuzz/embodied.h"

#include <algorithm>

namespace fastattn::test::fuzz {
namespace {

using calls::Choices;
using calls::Field;

struct Measure {
  Scale scale = Scale::kSmall;
  size_t bytes = 0;
  bool hollow = false;  // empty, but with other extents that are large
};

// In doubles, which cannot overflow here and are exact wherever the result is small.
Measure measure(const fastattn_tensor& tensor, double most_elements) {
  // A product's work and memory grow with the extents of two tensors, so each is bounded too.
  constexpr double kMostAffordable = 1 << 15, kLongestAffordable = 513;
  const int size = fastattn_dtype_size(tensor.dtype);
  if (size == 0 || tensor.rank < 0 || tensor.rank > FASTATTN_MAX_RANK) return {};
  double elements = 1, places = 1, longest = 0, last = 0;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const auto extent = static_cast<double>(tensor.shape[axis]);
    if (extent < 0 || (extent > 1 && tensor.strides[axis] < 0)) return {};
    elements *= extent;
    longest = std::max(longest, extent);
    places *= std::max(extent, 1.0);
    last += (extent - 1) * static_cast<double>(tensor.strides[axis]);
  }
  const bool costly = places > kMostAffordable || longest > kLongestAffordable;
  if (elements == 0) return {.hollow = costly};
  const double bytes = (last + 1) * size;
  if (elements > most_elements || bytes > 0x1p62) return {Scale::kImpossible};
  if (bytes > kMostBytes || costly) return {Scale::kLarge};
  return {Scale::kSmall, static_cast<size_t>(bytes)};
}

// Plants garbage that suits indices and floating numbers alike.
void scribble(uint8_t* data, size_t size, Choices& choices) {
  for (int count = choices.between(1, 6); count > 0 && size >= 4; --count) {
    const int32_t word = choices.chance(0.7)
                             ? wild_int32(choices)
                             : choices.pick({0x7F800000, -0x800000, 0x7C00FC00, 0x7F7F7BFF, -1});
    std::memcpy(data + choices.index(size / 4) * 4, &word, sizeof word);
  }
}

}  // namespace

Embodied::Embodied(const calls::Call& call, Mutant& mutant, Choices& choices) : call_(call) {
  mutant.truncate();
  allocate_buffers(mutant, choices);
  allocate_structs(mutant, choices);
}

void Embodied::allocate_buffers(Mutant& mutant, Choices& choices) {
  std::vector<size_t> sizes(call_.buffers.size());
  bool has_hollow = false, has_effect = false;
  for (const Reference& reference : mutant.tensors) {
    const bool of_plan = reference.owner == call_.struct_at(call_.desc);
    // Only a block-sparse plan has a tensor, and its header gives this limit.
    const auto [scale, bytes, hollow] =
        measure(mutant.tensor(reference), of_plan ? 0x1p32 : 0x1p62);
    Scale& largest = of_plan ? plan_scale_ : scale_;
    // One tensor that could be accepted is enough to keep a call from running.
    if (largest != Scale::kLarge && scale != Scale::kSmall) largest = scale;
    has_hollow |= hollow;
    if (reference.buffer < 0) continue;
    const bool plain_input = call_.buffers[reference.buffer].role == calls::Role::kInput;
    has_effect |= bytes > 0 && (mutant.aliased || !plain_input);
    sizes[reference.buffer] = std::max(sizes[reference.buffer], reference.shift + bytes);
  }
  // A call with an element to write or an index to check may visit every token, even empty ones.
  if (has_hollow && has_effect) scale_ = Scale::kLarge;
  for (const Reference& word : mutant.words) {
    sizes[word.buffer] = std::max(sizes[word.buffer], word.shift + sizeof(uint64_t));
  }
  const size_t scribbled = choices.chance(0.2) ? choices.index(sizes.size()) : sizes.size();
  for (size_t i = 0; i < sizes.size(); ++i) {
    const calls::Buffer& buffer = call_.buffers[i];
    buffers_.push_back({allocate_exactly(sizes[i]), sizes[i], !buffer.is_written()});
    uint8_t* data = buffers_.back().block.get();
    const std::span image = std::span(buffer.image).subspan(buffer.lead());
    for (size_t done = 0; done < sizes[i]; done += image.size()) {
      std::memcpy(data + done, image.data(), std::min(image.size(), sizes[i] - done));
    }
    if (i == scribbled && !buffer.on_host) scribble(data, sizes[i], choices);
  }
}

void Embodied::allocate_structs(Mutant& mutant, Choices& choices) {
  for (size_t i = 0; i < call_.structs.size(); ++i) {
    const uint64_t claimed = call_.structs[i].versioned ? mutant.structs[i][0] : 0;
    const size_t size = !call_.structs[i].versioned             ? call_.structs[i].size
                        : claimed >= 8 && claimed <= kMostBytes ? claimed
                                                                : 8;
    structs_.push_back({allocate_exactly(size), size, true});
  }
  for (const auto* references : {&mutant.tensors, &mutant.words}) {
    for (const auto& [owner, field, buffer, shift] : *references) {
      const Field pointer{Field::kPointer, field->offset, sizeof(void*)};
      void* object = mutant.structs[owner].data();
      if (field->kind == Field::kPointer && pointer.pointer_in(object) == nullptr) continue;
      pointer.set_pointer(object, buffer >= 0 ? buffers_[buffer].block.get() + shift : nullptr);
    }
  }
  for (size_t i = 0; i < structs_.size(); ++i) {
    void* object = mutant.structs[i].data();
    for (const Field& field : *call_.structs[i].fields) {
      if (field.kind != Field::kPointer || call_.struct_at(field.pointer_in(object)) < 0) continue;
      field.set_pointer(object, copy_of(field.pointer_in(object)));
    }
    const auto& [block, size, input] = structs_[i];
    const size_t known = std::min(size, call_.structs[i].size);
    std::memcpy(block.get(), object, known);
    std::memset(block.get() + known, 0, size - known);
    if (size > known && choices.chance(0.3)) block.get()[size - 1] = 1;
  }
}

void* Embodied::copy_of(const void* original) const {
  return structs_.at(call_.struct_at(original)).block.get();
}

void Embodied::give_scratch(const void* original, size_t offset, uint64_t needed, bool corrupt,
                            Choices& choices) {
  if (structs_[call_.struct_at(original)].size < offset + 16) return;
  uint64_t bytes = needed;
  if (corrupt) bytes = choices.pick<uint64_t>({0, 1, needed / 2, needed, needed + 256});
  const int shift = corrupt ? choices.pick({0, 0, 0, 1, 16, 128}) : 0;
  Block block = allocate_exactly(shift + bytes, FASTATTN_WORKSPACE_ALIGNMENT);
  std::memset(block.get(), choices.pick({0, 0x7F, 0xFF}), shift + bytes);
  const void* data = block.get() + shift;
  buffers_.push_back({std::move(block), shift + bytes, false});
  if (corrupt && choices.chance(0.2)) {
    data = nullptr;
    bytes = wild_integer(choices);
  } else if (corrupt && choices.chance(0.2)) {
    Memory& other = buffers_[choices.index(buffers_.size())];
    other.input = false;
    data = other.block.get();
    bytes = other.size;
  }
  Field{Field::kPointer, offset, sizeof data}.set_pointer(copy_of(original), data);
  Field{Field::kInt64, offset + sizeof data}.in<uint64_t>(copy_of(original)) = bytes;
}

void Embodied::remember() {
  remembered_.clear();
  for (const auto* list : {&buffers_, &structs_}) {
    for (const auto& [block, size, input] : *list) {
      remembered_.insert(remembered_.end(), block.get(), block.get() + size);
    }
  }
}

bool Embodied::is_unchanged(bool inputs_only) const {
  const uint8_t* before = remembered_.data();
  for (const auto* list : {&buffers_, &structs_}) {
    for (const auto& [block, size, input] : *list) {
      if ((input || !inputs_only) && !std::equal(before, before + size, block.get())) return false;
      before += size;
    }
  }
  return true;
}

}  // namespace fastattn::test::fuzz
