// Runs any operation of the C ABI as one of XLA's custom calls. While JAX traces, Python packs the
// operation's structs and leaves their addresses open. The call's attributes are then:
//
//   operation     the C function's name
//   family, desc  the plan's
//   backend       the cap on a GPU's backend
//   args          the argument struct, followed by any struct that it points to
//   links         a kind, an offset in `args` and a target for each address to fill in
//
// They name no device and hold no address, so a compiled program can be cached and run anywhere.
#include <cfenv>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "ffi.h"
#include "library.h"

namespace fastattn::xla {
namespace {

// fastattn/jax/_handler.py has the same list. A buffer's index counts operands and then results.
enum class Link : uint8_t {
  kTensor,     // a fastattn_tensor of the target buffer
  kPointer,    // its bare address
  kSaved,      // the same, for bytes that must be aligned as a workspace is
  kStruct,     // the address of the target offset in `args`
  kWorkspace,  // the fields workspace and workspace_bytes
};

// One that XLA has made, on its way back there.
struct Raised {
  Error* error;
};

void rethrow(Error* error) {
  if (error != nullptr) throw Raised{error};
}

void require(bool condition, std::string_view subject) {
  if (condition) return;
  throw Failure(FASTATTN_ERROR_INVALID_ARGUMENT,
                "the call's " + std::string(subject) + " is not what fastattn.jax writes");
}

const void* attribute(const Frame& frame, std::string_view name, int32_t kind) {
  const Attributes& all = frame.attributes;
  int64_t index = 0;
  while (index < all.count &&
         name != std::string_view(all.names[index]->data, all.names[index]->size)) {
    ++index;
  }
  require(index < all.count && all.kinds[index] == kind, name);
  return all.items[index];
}

std::string_view text_attribute(const Frame& frame, std::string_view name) {
  const auto* text = static_cast<const Text*>(attribute(frame, name, kStringAttribute));
  return {text->data, text->size};
}

std::span<const int64_t> words_attribute(const Frame& frame, std::string_view name) {
  const auto* array = static_cast<const Array*>(attribute(frame, name, kArrayAttribute));
  require(array->dtype == kInt64 && array->size > 0, name);
  return {static_cast<const int64_t*>(array->data), array->size};
}

uintptr_t misalignment(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % FASTATTN_WORKSPACE_ALIGNMENT;
}

// Aligned memory for one call. A GPU's comes from XLA, which reuses it in stream order.
class Scratch {
 public:
  Scratch(const Frame& frame, const Device& device, size_t bytes)
      : api_(*frame.api),
        block_{.invocation = frame.invocation, .size = bytes + FASTATTN_WORKSPACE_ALIGNMENT} {
    if (device.kind == FASTATTN_DEVICE_CPU) {
      host_ = std::make_unique_for_overwrite<char[]>(block_.size);
      block_.data = host_.get();
      return;
    }
    MemoryRequest request{.invocation = frame.invocation, .size = block_.size};
    rethrow(api_.allocate(&request));
    block_.data = request.data;
  }

  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  ~Scratch() {
    if (host_) return;
    ErrorRelease failed{.error = api_.release(&block_)};
    if (failed.error != nullptr) api_.destroy_error(&failed);
  }

  [[nodiscard]] void* data() const {
    return static_cast<char*>(block_.data) + FASTATTN_WORKSPACE_ALIGNMENT -
           misalignment(block_.data);
  }

 private:
  const Api& api_;
  MemoryRelease block_;
  std::unique_ptr<char[]> host_;
};

class Call {
 public:
  Call(const Frame& frame, const Device& device, void* native_stream)
      : frame_(frame), device_(device), stream_(stream_for(device, native_stream)) {
    const auto args = words_attribute(frame, "args"), links = words_attribute(frame, "links");
    args_.assign(args.begin(), args.end());
    require(links.size() % 3 == 0, "links");
    for (size_t at = 0; at < links.size(); at += 3) {
      fill(static_cast<Link>(links[at]), links[at + 1], links[at + 2]);
    }
  }

  void run() {
    const Operation operation = operation_named(text_attribute(frame_, "operation"));
    fastattn_plan plan =
        plan_for(device_, text_attribute(frame_, "family"), words_attribute(frame_, "desc"));
    std::optional<Scratch> workspace;
    if (device_.kind == FASTATTN_DEVICE_CUDA && workspace_offset_) {
      uint64_t bytes = 0;
      check(operation.workspace_size(plan, args_.data(), &bytes));
      if (bytes > 0) {
        store(*workspace_offset_, workspace.emplace(frame_, device_, bytes).data());
        store(*workspace_offset_ + 8, bytes);
      }
    }
    check(operation.run(plan, stream_, args_.data()));
    if (saved_result_ != nullptr) {
      copy_bytes(device_, stream_, saved_result_->data, saved_->data(), saved_result_->extents[0]);
    }
  }

 private:
  char* place(int64_t offset, size_t bytes) {
    require(offset >= 0 && static_cast<size_t>(offset) + bytes <= args_.size() * 8, "links");
    return reinterpret_cast<char*>(args_.data()) + offset;
  }

  template <class Value>
  void store(int64_t offset, Value value) {
    std::memcpy(place(offset, sizeof value), static_cast<const void*>(&value), sizeof value);
  }

  [[nodiscard]] const Buffer& buffer(int64_t index) const {
    const int64_t operands = frame_.operands.count;
    require(index >= 0 && index < operands + frame_.results.count, "links");
    return *(index < operands ? frame_.operands.items[index]
                              : frame_.results.items[index - operands]);
  }

  // The buffer's address, or that of a stand-in if XLA has aligned it less than the library needs.
  void* aligned(int64_t index) {
    const Buffer& given = buffer(index);
    require(given.rank == 1 && !saved_, "links");
    if (misalignment(given.data) == 0) return given.data;
    saved_ = std::make_unique<Scratch>(frame_, device_, given.extents[0]);
    if (index < frame_.operands.count) {
      copy_bytes(device_, stream_, saved_->data(), given.data, given.extents[0]);
    } else {
      saved_result_ = &given;
    }
    return saved_->data();
  }

  void fill(Link kind, int64_t offset, int64_t target) {
    switch (kind) {
      case Link::kTensor:
        store(offset + int64_t{offsetof(fastattn_tensor, device_kind)}, device_.kind);
        store(offset + int64_t{offsetof(fastattn_tensor, device_ordinal)}, device_.ordinal);
        return store(offset, buffer(target).data);
      case Link::kPointer:
        return store(offset, buffer(target).data);
      case Link::kSaved:
        return store(offset, aligned(target));
      case Link::kStruct:
        return store(offset, place(target, sizeof(uint64_t)));
      case Link::kWorkspace:
        workspace_offset_ = offset;
        return;
    }
    require(false, "links");
  }

  const Frame& frame_;
  Device device_;
  fastattn_stream stream_;
  std::vector<int64_t> args_;
  std::optional<int64_t> workspace_offset_;
  std::unique_ptr<Scratch> saved_;
  const Buffer* saved_result_ = nullptr;
};

// XLA's threads flush subnormal numbers to zero, which the library's own threads would inherit.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&before_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;
  ~DefaultArithmetic() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
};

void run_on_cpu(const Frame& frame) {
  const DefaultArithmetic arithmetic;
  Call(frame, cpu_device(), nullptr).run();
}

void run_on_gpu(const Frame& frame) {
  Query<int32_t> ordinal{.invocation = frame.invocation};
  Query<void*> stream{.invocation = frame.invocation};
  rethrow(frame.api->get_device_ordinal(&ordinal));
  rethrow(frame.api->get_stream(&stream));
  const auto backend = static_cast<fastattn_backend>(words_attribute(frame, "backend")[0]);
  Call(frame, {FASTATTN_DEVICE_CUDA, ordinal.value, backend}, stream.value).run();
}

Error* new_error(const Frame& frame, int32_t code, const char* message) {
  ErrorRequest request{.message = message, .code = code};
  return frame.api->create_error(&request);
}

int32_t code_of(fastattn_status status) {
  if (status == FASTATTN_ERROR_OUT_OF_MEMORY) return kResourceExhausted;
  const bool blames_caller = status == FASTATTN_ERROR_INVALID_ARGUMENT ||
                             status == FASTATTN_ERROR_UNSUPPORTED ||
                             status == FASTATTN_ERROR_BAD_DATA;
  return blames_caller ? kInvalidArgument : kInternal;
}

Error* handle(const Frame& frame, void (*run)(const Frame&)) noexcept {
  // XLA first asks which version of its interface the handler speaks.
  if (frame.extensions != nullptr && frame.extensions->type == kMetadataExtension) {
    Metadata& metadata = *reinterpret_cast<MetadataExtension*>(frame.extensions)->metadata;
    metadata.version = {};
    metadata.traits = 0;
    metadata.state_type = 0;
    return nullptr;
  }
  try {
    require(frame.stage == kExecuteStage, "stage");
    run(frame);
    return nullptr;
  } catch (const Raised& raised) {
    return raised.error;
  } catch (const Failure& failure) {
    return new_error(frame, code_of(failure.status), failure.what());
  } catch (const std::exception& error) {
    return new_error(frame, kResourceExhausted, error.what());
  }
}

}  // namespace

extern "C" {

FASTATTN_API Error* fastattn_xla_cpu(const Frame* frame) { return handle(*frame, run_on_cpu); }

FASTATTN_API Error* fastattn_xla_cuda(const Frame* frame) { return handle(*frame, run_on_gpu); }
}

}  // namespace fastattn::xla
