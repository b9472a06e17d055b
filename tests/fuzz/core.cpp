// Random sequences of the calls of core.h, with handles that are live, dead or of another kind.
#include <algorithm>
#include <cstring>
#include <vector>

#include "fuzz/target.h"
#include "fuzz/wild.h"

namespace fastattn::test::fuzz {
namespace {

using calls::Choices;

// The layout of DLPack's DLTensor.
struct DlTensor {
  void* data;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  const void* shape;
  const void* strides;
  uint64_t byte_offset;
};

class Session {
 public:
  Session(Choices& choices, Monitor& monitor) : choices_(choices), monitor_(monitor) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    for (const Handle& handle : handles_) {
      if (handle.kind == kContext) fastattn_context_destroy(handle);
      if (handle.kind == kStream) fastattn_stream_destroy(handle);
    }
  }

  // Steps alone seldom come to a live stream.
  void open() {
    create_context();
    create_stream();
  }

  void step() {
    constexpr std::array kWays{&Session::create_context,  &Session::create_context,
                               &Session::create_stream,   &Session::ask_context,
                               &Session::use_stream,      &Session::destroy,
                               &Session::use_memory,      &Session::describe_contiguous,
                               &Session::describe_dlpack, &Session::ask_library,
                               &Session::use_graph};
    (this->*kWays.at(choices_.index(kWays.size())))();
  }

 private:
  enum Kind : uint8_t { kNone, kContext, kStream };

  struct Handle {
    void* value;
    Kind kind;

    template <class T>
    operator T*() const {
      return static_cast<T*>(value);
    }
  };

  // Usually a recent one.
  Handle& pick() {
    const size_t among =
        choices_.chance(0.7) ? std::min<size_t>(handles_.size(), 2) : handles_.size();
    return handles_[handles_.size() - 1 - choices_.index(among)];
  }

  // Where a call is to put its result: now and then NULL.
  template <class T>
  T* result(T& value) {
    return choices_.chance(0.1) ? nullptr : &value;
  }

  int32_t usually(int32_t value) { return choices_.chance(0.15) ? wild_int32(choices_) : value; }

  void create_context() {
    fastattn_context_desc desc{sizeof desc, usually(FASTATTN_DEVICE_CPU), usually(0),
                               usually(FASTATTN_BACKEND_CPU), usually(1)};
    if (choices_.chance(0.2)) desc.struct_size = wild_integer(choices_);
    // A GPU takes too long to start, so none is asked for where there is one.
    int32_t gpus = 0;
    monitor_.expect(true, {"cuda_device_count"}, fastattn_cuda_device_count(&gpus));
    if (gpus > 0 && (desc.device_kind != FASTATTN_DEVICE_CPU || desc.struct_size == 8)) return;
    const size_t size = desc.struct_size >= 8 && desc.struct_size <= 65536 ? desc.struct_size : 8;
    const Block block = allocate_exactly(size);
    std::memset(block.get(), 0, size);
    std::memcpy(block.get(), &desc, std::min(size, sizeof desc));
    fastattn_context context = nullptr;
    const auto* given = reinterpret_cast<const fastattn_context_desc*>(block.get());
    const bool accepted =
        monitor_.accepts({"context_create"}, fastattn_context_create(given, result(context)));
    demand(accepted == (context != nullptr), {"context_create"}, "disagrees with its handle");
    if (accepted) handles_.push_back({context, kContext});
  }

  void create_stream() {
    const Handle context = pick();
    fastattn_stream stream = nullptr;
    fastattn_stream* out = result(stream);
    void* native = choices_.chance(0.2) ? this : nullptr;
    const bool valid = context.kind == kContext && out != nullptr;
    if (choices_.chance(0.5)) {
      monitor_.expect(valid, {"stream_create"}, fastattn_stream_create(context, out));
    } else {
      monitor_.expect(valid && native == nullptr, {"stream_wrap"},
                      fastattn_stream_wrap(context, native, out));
    }
    if (stream != nullptr) handles_.push_back({stream, kStream});
  }

  void ask_context() {
    const Handle context = pick();
    const bool live = context.kind == kContext;
    int32_t kind = -1, ordinal = -1;
    int32_t *first = result(kind), *second = result(ordinal);
    if (!monitor_.expect(live && first != nullptr && second != nullptr, {"context_device"},
                         fastattn_context_device(context, first, second))) {
      demand(kind == -1 && ordinal == -1, {"context_device"}, "was refused, but wrote something");
    }
    monitor_.expect(live && first != nullptr, {"context_backend"},
                    fastattn_context_backend(context, first));
    const char* name = nullptr;
    const char** out = result(name);
    monitor_.expect(live && out != nullptr, {"context_device_name"},
                    fastattn_context_device_name(context, out));
  }

  void use_stream() {
    const Handle stream = pick();
    const bool live = stream.kind == kStream;
    void* native = nullptr;
    void** out = result(native);
    monitor_.expect(live && out != nullptr, {"stream_native"}, fastattn_stream_native(stream, out));
    monitor_.expect(live, {"stream_check"}, fastattn_stream_check(stream));
    monitor_.expect(live, {"stream_synchronize"}, fastattn_stream_synchronize(stream));
  }

  // A capture of one copy, between uploads.
  void use_graph() {
    const Handle stream = pick(), other = pick();
    const bool live = stream.kind == kStream;
    float value = 0;
    const fastattn_tensor host{&value, FASTATTN_DTYPE_FLOAT32, FASTATTN_DEVICE_CPU};
    fastattn_tensor uploaded{};
    monitor_.accepts({"upload"},
                     fastattn_upload(stream, result(host), usually(0), result(uploaded)));
    monitor_.expect(live, {"stream_begin_capture"}, fastattn_stream_begin_capture(stream));
    monitor_.accepts({"copy"}, fastattn_copy(stream, &uploaded, &host));
    monitor_.expect(false, {"stream_begin_capture"}, fastattn_stream_begin_capture(stream));
    fastattn_graph graph = nullptr;
    fastattn_graph* out = result(graph);
    const bool made = monitor_.expect(live && out != nullptr, {"stream_end_capture"},
                                      fastattn_stream_end_capture(stream, out));
    monitor_.expect(made, {"graph_launch"}, fastattn_graph_launch(graph));
    monitor_.expect(false, {"graph_launch"}, fastattn_graph_launch(other));
    monitor_.expect(true, {"graph_destroy"}, fastattn_graph_destroy(graph));
  }

  void destroy() {
    Handle& handle = pick();
    const bool null = handle.value == nullptr;
    monitor_.expect(null, {"plan_destroy"}, fastattn_plan_destroy(handle));
    if (choices_.chance(0.5) ? monitor_.expect(null || handle.kind == kContext, {"context_destroy"},
                                               fastattn_context_destroy(handle))
                             : monitor_.expect(null || handle.kind == kStream, {"stream_destroy"},
                                               fastattn_stream_destroy(handle))) {
      handle.kind = kNone;
    }
  }

  // Sizes between these two ranges are valid, and would really be allocated.
  void use_memory() {
    const Handle context = pick(), other = pick();
    const bool huge = choices_.chance(0.2);
    const uint64_t bytes = huge ? ~uint64_t{0} >> choices_.between(0, 1) : choices_.between(0, 255);
    void* data = nullptr;
    void** out = result(data);
    if (!monitor_.expect(context.kind == kContext && out != nullptr && !huge, {"allocate"},
                         fastattn_allocate(context, bytes, out))) {
      return demand(data == nullptr, {"allocate"}, "was refused, but wrote something");
    }
    if (bytes == 0) return;
    std::memset(data, 0, bytes);
    monitor_.expect(false, {"free"}, fastattn_free(context, static_cast<char*>(data) + 1));
    const bool owner = other.value == context.value;
    monitor_.expect(owner, {"free"}, fastattn_free(other, data));
    if (choices_.chance(0.7)) monitor_.expect(!owner, {"free"}, fastattn_free(context, data));
  }

  // As many numbers as a valid rank has, and otherwise none.
  Block draw_axes(int32_t rank) {
    const size_t count = rank >= 0 && rank <= FASTATTN_MAX_RANK ? rank : 0;
    Block block = allocate_exactly(count * sizeof(int64_t));
    for (size_t axis = 0; axis < count; ++axis) {
      const int64_t value = choices_.chance(0.3) ? wild_integer(choices_) : choices_.between(0, 4);
      std::memcpy(block.get() + axis * sizeof value, &value, sizeof value);
    }
    if (choices_.chance(0.2)) block.reset();
    return block;
  }

  void judge_description(const EntryPoint& function, fastattn_status status,
                         const fastattn_tensor& tensor) {
    const bool accepted = monitor_.accepts(function, status);
    demand(accepted == (fastattn_dtype_size(tensor.dtype) > 0), function,
           "disagrees with its result");
    demand(tensor.rank >= 0 && tensor.rank <= FASTATTN_MAX_RANK &&
               std::all_of(tensor.shape, tensor.shape + tensor.rank,
                           [](int64_t extent) { return extent >= 0; }),
           function, "gave a malformed tensor");
  }

  void describe_contiguous() {
    const int32_t rank = usually(choices_.between(0, FASTATTN_MAX_RANK));
    const int32_t dtype = usually(choices_.between(1, kFloat8)),
                  kind = usually(choices_.between(1, 2));
    const int32_t ordinal = usually(0);
    const Block shape = draw_axes(rank);
    fastattn_tensor tensor{};
    judge_description(
        {"tensor_contiguous"},
        fastattn_tensor_contiguous(this, dtype, kind, ordinal, rank,
                                   reinterpret_cast<const int64_t*>(shape.get()), result(tensor)),
        tensor);
  }

  void describe_dlpack() {
    const int32_t rank = usually(choices_.between(0, FASTATTN_MAX_RANK));
    const Block shape = draw_axes(rank), strides = draw_axes(rank);
    DlTensor source{result(*this),
                    usually(choices_.pick({1, 2, 3, 13})),
                    usually(0),
                    rank,
                    static_cast<uint8_t>(usually(choices_.pick({0, 1, 2, 4, 6, 10}))),
                    static_cast<uint8_t>(usually(8 << choices_.between(0, 3))),
                    static_cast<uint16_t>(usually(1)),
                    shape.get(),
                    strides.get(),
                    static_cast<uint64_t>(choices_.chance(0.3) ? wild_integer(choices_) : 0)};
    const DlTensor* given = result(source);
    fastattn_tensor tensor{};
    judge_description({"tensor_from_dlpack"}, fastattn_tensor_from_dlpack(given, result(tensor)),
                      tensor);
  }

  // These cannot fail.
  void ask_library() {
    const int32_t value = wild_int32(choices_);
    const auto holds = [&](const char* name, bool right) {
      monitor_.accepts({name}, FASTATTN_SUCCESS);
      demand(right, {name}, "gave a wrong answer");
    };
    holds("version", fastattn_version() / 10000 == FASTATTN_VERSION_MAJOR);
    holds("status_name", std::strlen(fastattn_status_name(value)) > 0);
    holds("last_error", std::strlen(fastattn_last_error()) < 1024);
    holds("dtype_size", (fastattn_dtype_size(value) > 0) == (value > 0 && value <= kFloat8));
    monitor_.expect(false, {"cuda_device_count"}, fastattn_cuda_device_count(nullptr));
  }

  Choices& choices_;
  Monitor& monitor_;
  std::vector<Handle> handles_{{nullptr, kNone}, {this, kNone}};
};

}  // namespace

void call_core(Choices& choices, Monitor& monitor) {
  Session session(choices, monitor);
  if (choices.chance(0.5)) session.open();
  for (int step = 0; step < 12; ++step) session.step();
}

}  // namespace fastattn::test::fuzz
