// The parts of a call that are alike in every family: workspace, rng, queries and refusals.
#pragma once

#include <initializer_list>
#include <string>

#include "support/fixture.h"
#include "support/tensor.h"

namespace fastattn::test {

// Gives `args` the workspace that `query` asks for.
template <class Query, class Args>
Tensor give_workspace(Device& device, Query query, const OwnedPlan& plan, Args& args) {
  uint64_t bytes = 0;
  require(query(plan.get(), &args, &bytes));
  Tensor workspace = make_workspace(device, bytes);
  args.workspace = workspace.data();
  args.workspace_bytes = bytes;
  return workspace;
}

template <class Query, class Args>
std::string kernel_name(Query query, const OwnedPlan& plan, const Args& args) {
  const char* name = nullptr;
  require(query(plan.get(), &args, &name));
  return name;
}

// With `words`, INT64 [2], these parts of the seed and offset go by value and the rest through it.
inline constexpr uint64_t kSeedPart = 1, kOffsetPart = 3;

inline fastattn_rng rng_argument(const Tensor& words, uint64_t seed, uint64_t offset) {
  if (!words) return {seed, offset};
  const auto* pointer = static_cast<const uint64_t*>(words.data());
  return {kSeedPart, kOffsetPart, pointer, pointer + 1};
}

inline void write_rng(const Tensor& words, uint64_t seed, uint64_t offset) {
  const auto word = [](uint64_t bits) { return static_cast<double>(static_cast<int64_t>(bits)); };
  if (words) words.write({word(seed - kSeedPart), word(offset - kOffsetPart)});
}

// A change to valid arguments, and the refusal that it earns.
template <class Args>
struct Mistake {
  const char* words;
  void (*make)(Args&);
  fastattn_status status = FASTATTN_ERROR_INVALID_ARGUMENT;
};

inline void shift(fastattn_tensor& tensor, int bytes) {
  tensor.data = static_cast<char*>(tensor.data) + bytes;
}

template <class Operation, class Args>
void expect_refusals(Operation operation, const OwnedPlan& plan, fastattn_stream stream,
                     const Args& valid, std::initializer_list<Mistake<Args>> mistakes) {
  for (const auto& [words, make, status] : mistakes) {
    Args args = valid;
    make(args);
    EXPECT_TRUE(fails(operation(plan.get(), stream, &args), status, words));
  }
}

}  // namespace fastattn::test
