// What the recurrences' calls share: RWKV's plan, and how a call takes and gives its recurrent
// state.
#pragma once

#include <fastattn/rwkv.h>

#include "calls/catalogue.h"

namespace fastattn::test::calls {

inline fastattn_dtype draw_rwkv_plan(Draw& d) {
  const fastattn_dtype dtype = d.type();
  d.plan<fastattn_rwkv_plan_create>(fastattn_rwkv_desc{0, dtype});
  return dtype;
}

// From almost 1 down to 0.
inline double log_decay(Random& random) {
  return random.chance(0.005) ? -kInfinity : -std::exp(1.3 * random.normal() - 1.5);
}

class States {
 public:
  // A backward step needs the input state to outlast the forward one.
  States(Draw& d, int64_t batch, bool for_backward)
      : d_(d),
        lasting_(for_backward),
        pooled_(!for_backward && d.chance(0.35)),
        with_input_(!pooled_ && d.chance(0.7)),
        with_output_(d.chance(0.8)),
        rows_(pooled_ ? d.count(static_cast<int>(batch) + 2) : batch),
        slots_(pooled_ ? d.slots(batch, rows_) : kAbsent) {}

  [[nodiscard]] const fastattn_tensor& slots() const { return slots_; }

  // One tensor of the state, before and after. `shape` is that of one sequence's.
  void add(const char* name, fastattn_dtype dtype, Extents shape, const Source& source,
           const Tolerance& tolerance, fastattn_tensor& before, fastattn_tensor& after) const {
    shape.insert(shape.begin(), rows_);
    if (with_input_) before = d_.input(name, dtype, shape, source);
    if (pooled_) {
      after = d_.updated(name, dtype, shape, tolerance, source);
    } else if (with_output_) {
      after = with_input_ && !lasting_ ? d_.output_or_in_place(name, before, tolerance)
                                       : d_.output(name, dtype, shape, tolerance);
    }
  }

 private:
  Draw& d_;
  bool lasting_, pooled_, with_input_, with_output_;
  int64_t rows_;
  fastattn_tensor slots_;
};

// Perhaps gives a backward call dstate_out, and perhaps dstate.
template <class Args>
void draw_state_gradients(Draw& d, Args& args, fastattn_dtype dtype, const Extents& shape,
                          const Tolerance& tolerance) {
  const bool taken = d.chance(0.5);
  if (taken) args.dstate_out = d.input("dstate_out", dtype, shape);
  if (!d.chance(0.6)) return;
  args.dstate = taken ? d.output_or_in_place("dstate", args.dstate_out, tolerance)
                      : d.output("dstate", dtype, shape, tolerance);
}

}  // namespace fastattn::test::calls
