// Batches and lists of cases that the joint, the loss and the fused step share.
#pragma once

#include "transducer/call.h"

namespace fastattn::test::transducer {

// Has T_b = 0, T_b = 1, U_b = 0 and U_b > T_b.
inline const Utterances kUneven = utterances({7, 0, 1, 5, 3, 1}, {3, 2, 4, 0, 6, 0}, 1);

Cases padded_and_packed(Cases cases);
Cases in_every_storage(Case c);
// In every type that holds the offset.
Cases at_large_offsets(Case c);
Cases empty_cases();
// Utterance 1 is at fault, or else the last ones do not fit.
Cases faulty_cases(Operation operation);
// Each has at most four nodes.
Case many_utterances(int size);

Utterances draw_batch(Random& random, int size, int most_frames, int most_labels);
Case draw_case(Operation operation, uint64_t seed);

}  // namespace fastattn::test::transducer
