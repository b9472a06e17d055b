#include "calls/placed.h"

#include <algorithm>
#include <cstring>

namespace fastattn::test::calls {
namespace {

constexpr size_t kGuard = FASTATTN_WORKSPACE_ALIGNMENT;

// Memory that may be large, and so is not kept for reuse.
std::shared_ptr<uint8_t> allocate_scratch(Device& device, uint64_t bytes) {
  if (bytes <= uint64_t{64} << 20) return device.allocate(static_cast<int64_t>(bytes));
  return device.allocate_once(bytes);
}

}  // namespace

Placed::Placed(const Call& call, Device& device, const Adjust& adjust, fastattn_context context)
    : call_(call), device_(device) {
  place_buffers();
  place_structs(adjust);
  if (call.desc != nullptr) {
    fastattn_plan plan = nullptr;
    require(call.create_plan(context != nullptr ? context : device.context(), {call.desc}, &plan));
    plan_.reset(plan);
  }
  for (const Step& step : call.steps) {
    give_scratch(step.saved_size, copy_of(step.args), step.saved_offset);
    if (!call.pooled) give_scratch(step.workspace_size, copy_of(step.args), step.workspace_offset);
  }
  reset();
}

// One allocation holds all the buffers, so that one copy moves them, unless each needs its own.
void Placed::place_buffers() {
  size_t end = kGuard;
  for (const Buffer& buffer : call_.buffers) {
    starts_.push_back(end);
    end += (buffer.image.size() / kGuard + 2) * kGuard;
  }
  arena_.assign(end, kUnread);
  if (!Device::exact_allocations()) memory_.push_back(device_.allocate(std::ssize(arena_)));
  for (size_t i = 0; i < starts_.size(); ++i) {
    const Bytes& image = call_.buffers[i].image;
    std::memcpy(&arena_[starts_[i]], image.data(), image.size());
    if (Device::exact_allocations()) memory_.push_back(device_.allocate(std::ssize(image)));
    places_.push_back(memory_.back().get() + (Device::exact_allocations() ? 0 : starts_[i]));
  }
}

void Placed::place_structs(const Adjust& adjust) {
  for (const Struct& original : call_.structs) {
    structs_.push_back(std::make_unique<uint64_t[]>(original.size / sizeof(uint64_t)));
    std::memcpy(structs_.back().get(), original.object.get(), original.size);
  }
  for (size_t i = 0; i < structs_.size(); ++i) {
    void* object = structs_[i].get();
    for (const Field& field : *call_.structs[i].fields) {
      if (field.kind == Field::kPointer) {
        const void* target = field.pointer_in(object);
        const int buffer = call_.buffer_at(target);
        if (target == nullptr) continue;
        field.set_pointer(object, buffer >= 0 ? view(buffer).data : copy_of(target));
      } else if (field.kind == Field::kTensor) {
        auto& tensor = field.in<fastattn_tensor>(object);
        const int buffer = call_.buffer_at(tensor.data);
        if (tensor.dtype != FASTATTN_DTYPE_ABSENT) tensor.device_kind = device_.kind();
        if (buffer < 0) continue;
        tensor.data = view(buffer).data;
        if (adjust) adjust(buffer, tensor);
      }
    }
  }
}

void Placed::give_scratch(Step::SizeQuery query, void* args, size_t offset) {
  if (query == nullptr) return;
  uint64_t bytes = 0;
  require(query(plan_.get(), {args}, &bytes));
  if (bytes == 0) return;
  const void* data = memory_.emplace_back(allocate_scratch(device_, bytes)).get();
  Field{Field::kPointer, offset, sizeof data}.set_pointer(args, data);
  Field{Field::kInt64, offset + sizeof data}.in<uint64_t>(args) = bytes;
}

void* Placed::copy_of(const void* object) const {
  return structs_.at(call_.struct_at(object)).get();
}

fastattn_tensor Placed::view(int buffer) const {
  fastattn_tensor placed = call_.buffers[buffer].view;
  placed.data = places_[buffer] + call_.buffers[buffer].lead();
  placed.device_kind = device_.kind();
  return placed;
}

std::string Placed::kernels() const {
  std::string names;
  for (const Step& step : call_.steps) {
    const char* name = device_.is_gpu() ? "general" : "cpu";
    if (step.kernel_name != nullptr) {
      require(step.kernel_name(plan_.get(), {copy_of(step.args)}, &name));
    }
    names += text(names.empty() ? "" : " + ", name);
  }
  return names;
}

void Placed::reset() const {
  if (!Device::exact_allocations()) {
    return device_.upload(memory_.front().get(), arena_.data(), std::ssize(arena_));
  }
  for (size_t i = 0; i < places_.size(); ++i) {
    device_.upload(places_[i], &arena_[starts_[i]], std::ssize(call_.buffers[i].image));
  }
}

fastattn_status Placed::launch(size_t step, fastattn_stream stream) const {
  return call_.steps[step].run(plan_.get(), stream, {copy_of(call_.steps[step].args)});
}

fastattn_status Placed::launch(fastattn_stream stream) const {
  for (size_t step = 0; step < call_.steps.size(); ++step) {
    if (const fastattn_status status = launch(step, stream)) return status;
  }
  return FASTATTN_SUCCESS;
}

std::vector<fastattn_status> Placed::run(fastattn_stream stream, std::string& errors) const {
  std::vector<fastattn_status> statuses;
  for (size_t step = 0; step < call_.steps.size(); ++step) {
    const char* name = call_.steps[step].name;
    fastattn_status status = launch(step, stream);
    if (status == FASTATTN_SUCCESS) status = fastattn_stream_synchronize(stream);
    const std::string message = status != FASTATTN_SUCCESS ? fastattn_last_error() : name;
    if ((status != FASTATTN_SUCCESS && status != FASTATTN_ERROR_BAD_DATA) ||
        message.find(name) == std::string::npos) {
      errors += text("  ", name, " gave ", fastattn_status_name(status), ": ", message, '\n');
    }
    const fastattn_status again = fastattn_stream_synchronize(stream);
    if (again == FASTATTN_ERROR_CUDA) require(again);
    if (again != FASTATTN_SUCCESS) errors += text("  ", name, " reported its fault twice\n");
    statuses.push_back(status);
  }
  return statuses;
}

Outcome Placed::read() const {
  Outcome outcome{std::vector<fastattn_status>(call_.steps.size(), FASTATTN_SUCCESS)};
  Bytes arena(arena_.size(), kUnread);
  if (!Device::exact_allocations()) {
    device_.download(arena.data(), memory_.front().get(), std::ssize(arena));
  }
  for (size_t i = 0; i < places_.size(); ++i) {
    const int64_t size = std::ssize(call_.buffers[i].image);
    uint8_t* first = &arena[starts_[i]];
    if (Device::exact_allocations()) device_.download(first, places_[i], size);
    outcome.images.emplace_back(first, first + size);
    const auto is_guard = [](const uint8_t* bytes) {
      return std::count(bytes, bytes + kGuard, kUnread) == kGuard;
    };
    if (!is_guard(first - kGuard) || !is_guard(first + size)) {
      outcome.errors += text("  a stray write next to ", call_.buffers[i].name, '\n');
    }
  }
  return outcome;
}

Outcome Placed::run_and_read(fastattn_stream stream) const {
  std::string errors;
  std::vector<fastattn_status> statuses = run(stream, errors);
  Outcome outcome = read();
  outcome.statuses = std::move(statuses);
  outcome.errors += errors;
  return outcome;
}

Outcome reference_outcome(const Call& call) {
  // Never destroyed, like the devices.
  static auto* const context = create_context(FASTATTN_BACKEND_CPU, 1).release();
  return Placed(call, Device::cpu(), {}, context).run_and_read(create_stream(context).get());
}

}  // namespace fastattn::test::calls
