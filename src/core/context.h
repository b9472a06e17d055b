// The objects behind the handles. src/cpu and src/cuda each implement Context, Stream and Graph.
#pragma once

#include <fastattn/core.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/capabilities.h"
#include "core/handles.h"
#include "core/launch.h"
#include "core/workspace.h"

namespace fastattn {

struct Device {
  fastattn_device_kind kind;
  int32_t ordinal;
  Capabilities capabilities;  // those that max_backend allows
  int parallelism;            // threads or multiprocessors
  std::string name;
  bool overlaps = false;  // as in Launch
};

class Stream;

class Context : public Object {
 public:
  static constexpr const char* kDescription = "a context";
  [[nodiscard]] const char* description() const override { return kDescription; }

  explicit Context(Device device) : device_(std::move(device)) {}
  [[nodiscard]] const Device& device() const { return device_; }

  virtual std::shared_ptr<Stream> create_stream() = 0;
  virtual std::shared_ptr<Stream> wrap_stream(void* native) = 0;

  void* allocate(uint64_t bytes);
  void free(void* data);

 protected:
  // Memory with the means to release it, which must not depend on the subclass's members.
  virtual std::shared_ptr<void> allocate_block(uint64_t bytes) = 0;

  template <class Self>
  std::shared_ptr<Self> shared() {
    return std::static_pointer_cast<Self>(shared_from_this());
  }

 private:
  Device device_;
  std::unordered_map<void*, std::shared_ptr<void>> blocks_;
};

class ContextChild : public Object {
 public:
  explicit ContextChild(std::shared_ptr<Context> context) : context_(std::move(context)) {}
  [[nodiscard]] Context& context() const { return *context_; }
  [[nodiscard]] const Device& device() const { return context_->device(); }

 private:
  std::shared_ptr<Context> context_;
};

// A checked call, which owns what it needs to run again: its problem and its plan.
struct CapturedCall {
  const char* operation;  // a static string
  std::function<void(Stream&)> run;
};

class Graph : public Object {
 public:
  static constexpr const char* kDescription = "a graph";
  [[nodiscard]] const char* description() const override { return kDescription; }

  Graph(std::shared_ptr<Stream> stream, std::vector<CapturedCall> calls)
      : stream_(std::move(stream)), calls_(std::move(calls)) {}
  [[nodiscard]] Stream& stream() const { return *stream_; }
  virtual void launch() = 0;

 protected:
  [[nodiscard]] const std::vector<CapturedCall>& calls() const { return calls_; }

 private:
  std::shared_ptr<Stream> stream_;
  std::vector<CapturedCall> calls_;
};

class Stream : public ContextChild {
 public:
  static constexpr const char* kDescription = "a stream";
  [[nodiscard]] const char* description() const override { return kDescription; }
  using ContextChild::ContextChild;

  [[nodiscard]] virtual void* native() const = 0;
  virtual void wait() = 0;
  // Throws the fault that a kernel has recorded, and forgets it.
  virtual void check() = 0;
  // The tensors have been checked, and are not empty.
  virtual void copy(const fastattn_tensor& destination, const fastattn_tensor& source) = 0;
  // Calls `launch` with the device current. The workspace's data is null if the stream is to
  // provide the bytes. `operation` is a static string.
  virtual void run(const char* operation, Workspace workspace,
                   const std::function<void(const Launch&)>& launch) = 0;

  void begin_capture();
  std::shared_ptr<Graph> end_capture();
  // Only of a capture that begin_capture started.
  [[nodiscard]] bool is_capturing() const { return capturing_; }
  void refuse_if_capturing() const;
  // Adds the call to the capture, or runs it if another thread has just ended that.
  void capture(const CapturedCall& call);

 protected:
  virtual void start_graph() = 0;
  virtual std::shared_ptr<Graph> finish_graph(std::vector<CapturedCall> calls) = 0;

 private:
  std::atomic<bool> capturing_ = false;
  std::vector<CapturedCall> calls_;
};

class Plan : public ContextChild {
 public:
  static constexpr const char* kDescription = "a plan";
  using ContextChild::ContextChild;
};

// A plan that keeps its descriptor. The subclass's constructor refuses a bad one.
template <class Desc>
class PlanOf : public Plan {
 public:
  PlanOf(std::shared_ptr<Context> context, const Desc& desc)
      : Plan(std::move(context)), desc_(desc) {}
  [[nodiscard]] const Desc& desc() const { return desc_; }

 private:
  Desc desc_;
};

}  // namespace fastattn
