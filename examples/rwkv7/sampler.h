/* Choosing a token in a few passes that a compiler can vectorise, since the GPU waits meanwhile. */
#ifndef FASTATTN_EXAMPLE_RWKV7_SAMPLER_H
#define FASTATTN_EXAMPLE_RWKV7_SAMPLER_H

#include <stdint.h>

/* Both pass over NaN, and return -1 if no token can be chosen. */

/* The first of the largest. */
int likeliest(const float* logits, int count);
/* Draws from the likeliest tokens whose probabilities reach top_p, and advances `random`. */
int draw_top_p(const float* probabilities, int count, double top_p, uint64_t* random);

#endif
