// The description of one problem of WKV-5, 6 or 7, and the inputs that follow from it.
#pragma once

#include <optional>

#include "support/batch.h"

namespace fastattn::test::wkv {

// The floating-point tensors of forward and backward: first the inputs, then from kY the outputs.
enum Name : uint8_t {
  kR,
  kK,
  kV,
  kDecay,
  kA,
  kB,
  kU,
  kState,
  kDy,
  kDstateOut,
  kY,
  kStateOut,
  kDr,
  kDk,
  kDv,
  kDdecay,
  kDa,
  kDb,
  kDu,
  kDstate,
};
inline constexpr std::array kInputs{kR, kK, kV, kDecay, kA, kB, kU, kState, kDy, kDstateOut};
inline constexpr std::array kOutputs{kY, kStateOut, kDr, kDk, kDv, kDdecay, kDa, kDb, kDu, kDstate};

template <class T>
using ByName = std::array<T, kInputs.size() + kOutputs.size()>;

const char* label(Name name);
bool is_state(Name name);
inline bool only_in_backward(Name name) { return name == kDy || name == kDstateOut || name >= kDr; }

enum class Decay : uint8_t {
  kModel,       // the range of the version's own models
  kMild,        // RWKV-7's range in any version
  kLevel,       // every log_decay is within a tenth of Case::level
  kRare,        // mild, but now and then a channel forgets nearly or exactly everything
  kPerChannel,  // this and the next two mix every range, from d = 1 to d = 0
  kPerToken,
  kPerElement,
};

// Which states a call has. Their gradients are arranged likewise.
enum class Carry : uint8_t { kBoth, kInPlace, kFresh, kInputOnly, kNone };

// How the streams lie in memory.
enum class Storage : uint8_t {
  kContiguous,
  kHeadMajor,
  kSequenceMajor,
  kPacked,      // the inputs share one buffer, and the outputs another
  kUnlike,      // aligned, but no two have the same strides
  kMisaligned,  // this and the next are beyond the tuned kernels
  kStrided,     // channels are not adjacent
};

enum class StateStorage : uint8_t {
  kContiguous,
  kTransposed,
  kUnlike,  // misaligned, and no two have the same strides
};

// One key throughout, which each token erases with b = -erase * a and writes with k along b.
struct KeyRun {
  enum Repeats : uint8_t { kKeys, kTokens, kTokensAndDy };
  Repeats repeats;
  double erase;
  double noise = 0;  // relative, of what repeats
};

// What lies beyond float16's range in the first head, while its streams' results do not.
enum class Huge : uint8_t { kNothing, kState, kGradient, kWrites };

// A positive log_decay, in the last channel. WKV-5's applies to every sequence.
struct Growth {
  int sequence, token, head;
  double value = 0.5;
};

struct Case {
  int version = 7;
  fastattn_dtype dtype = kBfloat;
  int size = 64;
  std::optional<int> heads;  // by default enough for a root mean square to be steady
  Batch batch;               // only its queries count
  Lengths slots;             // with these, only forward runs, on a pool of B + 2 rows
  Carry carry = Carry::kBoth;
  Decay decay = Decay::kModel;
  double level = 0;
  bool float_decay = false, float_u = false;  // stored as float32 in any plan
  bool repeated = false;                      // runs of tokens have nearly the same kappa
  // The state is huge, and unseen until this token of each sequence erases it with d = 0.
  std::optional<int> erase_at;
  std::optional<KeyRun> run;
  Huge huge = Huge::kNothing;
  std::vector<Growth> growths;
  uint64_t seed = 1;

  Storage storage = Storage::kContiguous;
  std::optional<Name> misaligned;  // this stream alone
  StateStorage state_storage = StateStorage::kContiguous;
  bool pooled = false;  // no workspace is given

  [[nodiscard]] int head_count() const { return heads ? *heads : (127 + size) / size; }
  [[nodiscard]] int state_rows() const { return batch.size + (slots.empty() ? 0 : 2); }
  [[nodiscard]] bool has(Name name) const;
  [[nodiscard]] bool is_stream(Name name) const;
  [[nodiscard]] fastattn_dtype type(Name name) const;
  [[nodiscard]] Shape shape(Name name) const;
  [[nodiscard]] std::string describe() const;
};

inline Batch full(int size, int tokens) { return padded(size, tokens, tokens); }
inline Batch with_lengths(int tokens, const Lengths& lengths) {
  return padded(tokens, tokens, lengths, lengths);
}
inline Batch with_margin(const Lengths& lengths) { return ragged(lengths, lengths, 3); }
inline Batch with_offsets(int tokens, const Lengths& offsets) {
  return from_offsets(tokens, tokens, offsets, offsets);
}

struct Sequence {
  Span span;      // its length is 0 if it is faulty or has no slot
  int state_row;  // -1: none
  bool faulty;
};

std::vector<Sequence> sequences(const Case& c);

// Streams hold NaN wherever no token is, and a state that the case lacks holds zeros.
ByName<Values> draw_inputs(const Case& c);

}  // namespace fastattn::test::wkv
