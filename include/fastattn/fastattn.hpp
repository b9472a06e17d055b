// C++17 over the C interface: handles that release themselves, and errors as exceptions.
// Descriptors and arguments are the C structs, which the C headers document.
#ifndef FASTATTN_FASTATTN_HPP
#define FASTATTN_FASTATTN_HPP

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "fastattn.h"

namespace fastattn {
// Keeps these symbols apart from the library's own classes of the same names.
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(fastattn_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  [[nodiscard]] fastattn_status status() const { return status_; }

 private:
  fastattn_status status_;
};

// Throws the failure of the C call that this thread has just made.
inline void check(fastattn_status status) {
  if (status != FASTATTN_SUCCESS) throw Error(status, fastattn_last_error());
}

// The struct with its struct_size filled in. Only one that another struct points to needs this.
template <class Struct>
[[nodiscard]] Struct sized(Struct fields = {}) {
  fields.struct_size = sizeof fields;
  return fields;
}

namespace detail {

// Calls a C function that answers through its last parameter.
template <class Answer, class Function, class... Arguments>
Answer query(Function function, Arguments... arguments) {
  Answer answer{};
  check(function(arguments..., &answer));
  return answer;
}

template <class T>
constexpr fastattn_dtype dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "give the dtype of this element type");
  constexpr bool kSigned = std::is_signed_v<T>;
  if (std::is_same_v<T, bool>) return FASTATTN_DTYPE_BOOL;
  if (std::is_same_v<T, float>) return FASTATTN_DTYPE_FLOAT32;
  if (std::is_same_v<T, double>) return FASTATTN_DTYPE_FLOAT64;
  static_assert(std::is_integral_v<T> || sizeof(T) >= 4, "give the dtype of a 16-bit number");
  if (sizeof(T) == 1) return kSigned ? FASTATTN_DTYPE_INT8 : FASTATTN_DTYPE_UINT8;
  if (sizeof(T) == 2) return kSigned ? FASTATTN_DTYPE_INT16 : FASTATTN_DTYPE_UINT16;
  if (sizeof(T) == 4) return kSigned ? FASTATTN_DTYPE_INT32 : FASTATTN_DTYPE_UINT32;
  return kSigned ? FASTATTN_DTYPE_INT64 : FASTATTN_DTYPE_UINT64;
}

// Keeps a parameter out of deduction, so that it may be a braced list.
template <class T>
using Given = std::common_type_t<T>;

}  // namespace detail

struct Device {
  fastattn_device_kind kind = FASTATTN_DEVICE_CPU;
  int32_t ordinal = 0;
};

// A row-major view.
[[nodiscard]] inline fastattn_tensor tensor(const void* data, fastattn_dtype dtype,
                                            std::initializer_list<int64_t> shape,
                                            Device device = {}) {
  return detail::query<fastattn_tensor>(fastattn_tensor_contiguous, const_cast<void*>(data), dtype,
                                        device.kind, device.ordinal,
                                        static_cast<int32_t>(shape.size()), shape.begin());
}

template <class T>
[[nodiscard]] fastattn_tensor tensor(const T* data, std::initializer_list<int64_t> shape,
                                     Device device = {}) {
  return tensor(data, detail::dtype_of<T>(), shape, device);
}

// Copies of a context, a stream, a plan or a graph share one C handle.
class Context {
 public:
  // By default a GPU if one is usable, and otherwise the CPU.
  explicit Context(fastattn_context_desc desc = {}) {
    desc = sized(desc);
    handle_.reset(detail::query<fastattn_context>(fastattn_context_create, &desc),
                  fastattn_context_destroy);
  }

  [[nodiscard]] static Context on(Device device) {
    fastattn_context_desc desc{};
    desc.device_kind = device.kind;
    desc.device_ordinal = device.ordinal;
    return Context(desc);
  }

  [[nodiscard]] fastattn_context get() const { return handle_.get(); }
  [[nodiscard]] Device device() const {
    Device result;
    check(fastattn_context_device(get(), &result.kind, &result.ordinal));
    return result;
  }
  [[nodiscard]] std::string device_name() const {
    return detail::query<const char*>(fastattn_context_device_name, get());
  }
  [[nodiscard]] fastattn_backend backend() const {
    return detail::query<fastattn_backend>(fastattn_context_backend, get());
  }

 private:
  std::shared_ptr<fastattn_context_opaque> handle_;
};

class Stream {
 public:
  explicit Stream(const Context& context)
      : handle_(detail::query<fastattn_stream>(fastattn_stream_create, context.get()),
                fastattn_stream_destroy) {}
  // Wraps the caller's cudaStream_t.
  Stream(const Context& context, void* native)
      : handle_(detail::query<fastattn_stream>(fastattn_stream_wrap, context.get(), native),
                fastattn_stream_destroy) {}

  [[nodiscard]] fastattn_stream get() const { return handle_.get(); }
  [[nodiscard]] void* native() const { return detail::query<void*>(fastattn_stream_native, get()); }

  // Both throw a fault that a kernel has recorded; only the first waits.
  void synchronize() const { v1::check(fastattn_stream_synchronize(get())); }
  void check() const { v1::check(fastattn_stream_check(get())); }

  // A host destination is valid after synchronize().
  void copy(const fastattn_tensor& destination, const fastattn_tensor& source) const {
    v1::check(fastattn_copy(get(), &destination, &source));
  }

 private:
  std::shared_ptr<fastattn_stream_opaque> handle_;
};

// A plan of any family. Each method takes a C function, which decides the type of the struct.
class Plan {
 public:
  template <class Desc>
  Plan(fastattn_status (*create)(fastattn_context, const Desc*, fastattn_plan*),
       const Context& context, const detail::Given<Desc>& desc) {
    const Desc whole = sized(desc);
    handle_.reset(detail::query<fastattn_plan>(create, context.get(), &whole),
                  fastattn_plan_destroy);
  }

  [[nodiscard]] fastattn_plan get() const { return handle_.get(); }

  template <class Args>
  void run(fastattn_status (*operation)(fastattn_plan, fastattn_stream, const Args*),
           const Stream& stream, const detail::Given<Args>& args) const {
    const Args whole = sized(args);
    check(operation(get(), stream.get(), &whole));
  }

  // For <op>_workspace_size, <op>_saved_size and <op>_kernel_name.
  template <class Args, class Answer>
  [[nodiscard]] Answer query(fastattn_status (*function)(fastattn_plan, const Args*, Answer*),
                             const detail::Given<Args>& args) const {
    const Args whole = sized(args);
    return detail::query<Answer>(function, get(), &whole);
  }

 private:
  std::shared_ptr<fastattn_plan_opaque> handle_;
};

// Captured calls of a stream. Their tensors and workspaces must outlive it.
class Graph {
 public:
  // Captures what calls() gives to the stream. If that throws, the capture ends without a graph.
  template <class Calls>
  Graph(const Stream& stream, const Calls& calls) {
    check(fastattn_stream_begin_capture(stream.get()));
    try {
      calls();
    } catch (...) {
      fastattn_graph unfinished = nullptr;
      fastattn_stream_end_capture(stream.get(), &unfinished);
      fastattn_graph_destroy(unfinished);
      throw;
    }
    handle_.reset(detail::query<fastattn_graph>(fastattn_stream_end_capture, stream.get()),
                  fastattn_graph_destroy);
  }

  [[nodiscard]] fastattn_graph get() const { return handle_.get(); }
  void launch() const { check(fastattn_graph_launch(get())); }

 private:
  std::shared_ptr<fastattn_graph_opaque> handle_;
};

// A row-major tensor on a context's device. Destroying it waits for the device.
class Buffer {
 public:
  // Uninitialised.
  Buffer(const Context& context, fastattn_dtype dtype, std::initializer_list<int64_t> shape)
      // The library checks the extents first, so that their product cannot overflow.
      : layout_(v1::tensor(&kPlaceholder, dtype, shape, context.device())),
        data_(nullptr, Release{context}) {
    data_.reset(detail::query<void*>(fastattn_allocate, context.get(), bytes()));
  }
  // A copy of source, through a stream of that context, converted to dtype if that is given.
  Buffer(const Context& context, const Stream& stream, const fastattn_tensor& source,
         fastattn_dtype dtype = FASTATTN_DTYPE_ABSENT)
      : layout_(detail::query<fastattn_tensor>(fastattn_upload, stream.get(), &source, dtype)),
        data_(layout_.data, Release{context}) {}

  [[nodiscard]] void* data() const { return data_.get(); }
  [[nodiscard]] uint64_t bytes() const {
    auto result = static_cast<uint64_t>(fastattn_dtype_size(layout_.dtype));
    for (int axis = 0; axis < layout_.rank; ++axis) {
      result *= static_cast<uint64_t>(layout_.shape[axis]);
    }
    return result;
  }
  [[nodiscard]] fastattn_tensor tensor() const& {
    fastattn_tensor view = layout_;
    view.data = data();
    return view;
  }
  // The view would outlive the memory.
  fastattn_tensor tensor() const&& = delete;

 private:
  struct Release {
    Context context;
    void operator()(void* memory) const { fastattn_free(context.get(), memory); }
  };
  static constexpr uint64_t kPlaceholder = 0;

  fastattn_tensor layout_;
  std::unique_ptr<void, Release> data_;
};

}  // namespace v1
}  // namespace fastattn

#endif
