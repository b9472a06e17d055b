// Warp specialisation on Hopper.
#pragma once

#include "cuda/warp.cuh"

namespace fastattn::cuda {

// A block of one producer warp and kConsumers warpgroups, of which kResident share an SM.
template <int kConsumers, int kResident, int kLeastProducerRegisters = 24>
struct Roles {
  // A lone consumer has registers enough. Otherwise the producer's whole warpgroup is launched, to
  // give its registers up.
  static constexpr bool kShiftsRegisters = kConsumers > 1;
  static constexpr int kConsumerWarps = 4 * kConsumers;
  static constexpr int kThreads = 32 * (kConsumerWarps + (kShiftsRegisters ? 4 : 1));
  static constexpr int kBlockRegisters =
      512 / kResident / (kConsumers + 1) / 8 * 8 * (kConsumers + 1);
  static constexpr int kConsumerRegisters =
      (kBlockRegisters - kLeastProducerRegisters) / kConsumers / 8 * 8;
  static constexpr int kProducerRegisters = kBlockRegisters - kConsumers * kConsumerRegisters;

  // Calls produce() in one warp and consume(warp) in the consumers' warps.
  // With kShiftsRegisters, three spare warps call assist(0) to assist(2), if that is given.
  template <class Produce, class Consume, class... Assist>
  static __device__ __forceinline__ void run(const Produce& produce, const Consume& consume,
                                             const Assist&... assist) {
    const int warp = warp_index();
    if (warp >= kConsumerWarps) {
      if constexpr (kShiftsRegisters) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
      }
      if (warp == kConsumerWarps) produce();
      if (kShiftsRegisters && warp > kConsumerWarps) (assist(warp - kConsumerWarps - 1), ...);
    } else {
      if constexpr (kShiftsRegisters) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
      }
      consume(warp);
    }
  }
};

}  // namespace fastattn::cuda
