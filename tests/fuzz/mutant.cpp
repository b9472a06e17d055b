#include "fuzz/mutant.h"

#include <algorithm>

#include "fuzz/wild.h"

namespace fastattn::test::fuzz {
namespace {

using calls::Choices;
using calls::Field;

int known_axes(const fastattn_tensor& tensor) {
  return std::clamp(tensor.rank, 0, FASTATTN_MAX_RANK);
}

// Row-major, in arithmetic that wraps round as a careless caller's would.
void repack(fastattn_tensor& tensor) {
  uint64_t stride = 1;
  for (int axis = known_axes(tensor) - 1; axis >= 0; --axis) {
    tensor.strides[axis] = static_cast<int64_t>(stride);
    stride *= std::max<uint64_t>(tensor.shape[axis], 1);
  }
}

}  // namespace

Mutant::Mutant(const calls::Call& call) : call_(call) {
  for (const calls::Struct& original : call.structs) {
    const int owner = static_cast<int>(structs.size());
    void* object = structs.emplace_back(original.size / sizeof(uint64_t)).data();
    std::memcpy(object, original.object.get(), original.size);
    for (const Field& field : *original.fields) {
      if (field.kind != Field::kTensor && field.kind != Field::kPointer) continue;
      const int buffer = call.buffer_at(Field{Field::kPointer, field.offset, 8}.pointer_in(object));
      if (field.kind == Field::kTensor) {
        tensors.push_back({owner, &field, buffer});
      } else if (buffer >= 0) {
        words.push_back({owner, &field, buffer});
      }
    }
  }
}

void Mutant::mutate(Choices& choices) {
  const int way = choices.between(0, 15);
  if (way < 3) return change_field(choices);
  if (way < 8) return change_description(choices);
  if (way < 12) return change_extent_everywhere(choices);
  if (way < 13) return change_type_everywhere(choices);
  if (way < 15) return change_data(choices);
  change_struct_size(choices);
}

// Usually one that is given.
Reference& Mutant::pick_tensor(Choices& choices) {
  size_t index = choices.index(tensors.size());
  for (int tries = 0; tries < 2 && tensors[index].buffer < 0; ++tries) {
    index = choices.index(tensors.size());
  }
  return tensors[index];
}

void Mutant::change_field(Choices& choices) {
  const size_t owner = choices.index(structs.size());
  const calls::Fields& fields = *call_.structs[owner].fields;
  std::vector<const Field*> candidates;
  for (const Field& field : fields) {
    if (field.kind != Field::kTensor && field.offset > 0) candidates.push_back(&field);
  }
  if (candidates.empty()) return;
  const Field& field = *candidates[choices.index(candidates.size())];
  void* object = structs[owner].data();
  if (field.kind == Field::kInt32) field.in<int32_t>(object) = wild_int32(choices);
  if (field.kind == Field::kInt64) field.in<int64_t>(object) = wild_integer(choices);
  if (field.kind == Field::kDouble) field.in<double>(object) = wild_double(choices);
  if (field.kind == Field::kPointer) field.set_pointer(object, nullptr);
}

void Mutant::change_description(Choices& choices) {
  fastattn_tensor& own = tensor(pick_tensor(choices));
  const size_t axis = choices.index(std::max(known_axes(own), 1));
  switch (choices.between(0, 11)) {
    case 0:
      own.dtype = choices.chance(0.8) ? choices.between(0, kFloat8 + 1) : wild_int32(choices);
      break;
    case 1:
      own.rank = choices.chance(0.8) ? choices.between(0, 7) : wild_int32(choices);
      break;
    case 2:
      (choices.chance(0.5) ? own.device_kind : own.device_ordinal) = wild_int32(choices);
      break;
    case 3:
      (choices.chance(0.5) ? own.reserved : own.shape[FASTATTN_MAX_RANK - 1]) =
          wild_integer(choices);
      break;
    case 4:
    case 5:
    case 6:
      own.shape[axis] = wild_integer(choices);
      if (choices.chance(0.5)) repack(own);
      break;
    case 7:
      std::swap(own.strides[axis], own.strides[choices.index(FASTATTN_MAX_RANK)]);
      break;
    case 8:
      own.strides[axis] = 0;
      break;
    default:
      own.strides[axis] = wild_integer(choices);
  }
}

// Tensors still fit each other afterwards, so the call gets past the checks of their shapes.
void Mutant::change_extent_everywhere(Choices& choices) {
  const fastattn_tensor& model = tensor(pick_tensor(choices));
  const int64_t before = model.shape[choices.index(std::max(known_axes(model), 1))];
  const int64_t after = choices.chance(0.3) ? 0 : wild_integer(choices);
  // Axes of one extent may have other meanings, so some are left out by their position.
  const int from_first = choices.chance(0.5) ? 63 : choices.between(1, 63);
  const int from_last = choices.chance(0.7) ? 63 : choices.between(1, 63);
  const bool repeat_inputs = choices.chance(0.3);
  for (const Reference& reference : tensors) {
    fastattn_tensor& own = tensor(reference);
    const int axes = known_axes(own);
    for (int axis = 0; axis < axes; ++axis) {
      if (own.shape[axis] != before || (from_first >> axis & 1) == 0 ||
          (from_last >> (axes - 1 - axis) & 1) == 0) {
        continue;
      }
      own.shape[axis] = after;
      repack(own);
      if (repeat_inputs && reference.buffer >= 0 && !call_.buffers[reference.buffer].is_written()) {
        own.strides[axis] = 0;
      }
    }
  }
}

void Mutant::change_type_everywhere(Choices& choices) {
  const fastattn_dtype before = tensor(pick_tensor(choices)).dtype;
  const fastattn_dtype after = choices.between(1, choices.chance(0.6) ? kDouble : kFloat8);
  if (before == FASTATTN_DTYPE_ABSENT) return;
  for (const Reference& reference : tensors) {
    if (tensor(reference).dtype == before) tensor(reference).dtype = after;
  }
  // A plan's type comes straight after struct_size.
  const int desc = call_.struct_at(call_.desc);
  if (desc < 0 || (*call_.structs[desc].fields)[1].kind != Field::kInt32) return;
  auto& planned = (*call_.structs[desc].fields)[1].in<int32_t>(structs[desc].data());
  if (planned == before) planned = after;
}

void Mutant::change_data(Choices& choices) {
  if (!words.empty() && choices.chance(0.3)) {
    words[choices.index(words.size())].shift = choices.between(1, 8);
    return;
  }
  Reference& own = tensors[choices.index(tensors.size())];
  const Reference other = pick_tensor(choices);
  const int way = choices.between(0, 5);
  if (way == 0) own.buffer = -1;
  if (way == 1) own.shift = choices.between(1, 8);
  if (way == 2) {
    tensor(own) = {};
    own.buffer = -1;
  }
  if (way < 3) return;
  aliased = true;
  own.buffer = other.buffer;
  own.shift = choices.pick({0, 0, 2, 4, 8, 64});
  if (way > 3) tensor(own) = tensor(other);
}

void Mutant::change_struct_size(Choices& choices) {
  const size_t owner = choices.index(structs.size());
  if (!call_.structs[owner].versioned) return;
  const int count = static_cast<int>(structs[owner].size());
  structs[owner][0] = choices.chance(0.3)   ? wild_integer(choices)
                      : choices.chance(0.5) ? 8 * (count + choices.between(-4, 4))
                                            : 8 * choices.between(1, count);
}

void Mutant::truncate() {
  for (size_t owner = 0; owner < structs.size(); ++owner) {
    std::vector<uint64_t>& own = structs[owner];
    if (!call_.structs[owner].versioned || own[0] / 8 >= own.size()) continue;
    std::fill(own.begin() + std::max<int64_t>(static_cast<int64_t>(own[0] / 8), 1), own.end(), 0);
  }
}

std::string Mutant::describe() {
  std::string lines;
  for (const Reference& reference : tensors) {
    const fastattn_tensor& own = tensor(reference);
    if (own.dtype == FASTATTN_DTYPE_ABSENT && reference.buffer < 0) continue;
    lines += text("  struct ", reference.owner, " byte ", reference.field->offset, ": ",
                  reference.buffer >= 0 ? call_.buffers[reference.buffer].name : "NULL", " + ",
                  reference.shift, ", dtype ", own.dtype, ", rank ", own.rank, ',');
    for (int axis = 0; axis < known_axes(own); ++axis) {
      lines += text(' ', own.shape[axis], " by ", own.strides[axis], ',');
    }
    lines.back() = '\n';
  }
  for (size_t owner = 0; owner < structs.size(); ++owner) {
    lines += text("  struct ", owner, ":",
                  calls::numbers_text(*call_.structs[owner].fields, structs[owner].data()), '\n');
  }
  return lines;
}

}  // namespace fastattn::test::fuzz
