#include "sampler.h"

#include <math.h>

/* A block is searched only once its total or maximum is the one sought. */
enum { LANES = 16, BLOCK = 1024 };

static int block_size(int start, int count) {
  return count - start < BLOCK ? count - start : BLOCK;
}

static float larger(float a, float b) { return a > b ? a : b; }

static float maximum(const float* values, int count) {
  float lanes[LANES], result = -INFINITY;
  int i = 0;
  for (int lane = 0; lane < LANES; ++lane) lanes[lane] = -INFINITY;
  for (; i + LANES <= count; i += LANES) {
    for (int lane = 0; lane < LANES; ++lane) lanes[lane] = larger(values[i + lane], lanes[lane]);
  }
  for (; i < count; ++i) result = larger(values[i], result);
  for (int lane = 0; lane < LANES; ++lane) result = larger(lanes[lane], result);
  return result;
}

int likeliest(const float* logits, int count) {
  float best = -INFINITY;
  int token = 0;
  for (int start = 0; start < count; start += BLOCK) {
    const float largest = maximum(logits + start, block_size(start, count));
    if (largest <= best) continue;
    best = largest;
    token = start;
  }
  if (!isfinite(best)) return -1;
  while (logits[token] != best) ++token;
  return token;
}

static float if_above(float value, float bound) { return value > bound ? value : 0; }

static double block_mass_above(const float* probabilities, int count, float bound) {
  float lanes[LANES] = {0};
  double mass = 0;
  int i = 0;
  for (; i + LANES <= count; i += LANES) {
    for (int lane = 0; lane < LANES; ++lane)
      lanes[lane] += if_above(probabilities[i + lane], bound);
  }
  for (; i < count; ++i) mass += if_above(probabilities[i], bound);
  for (int lane = 0; lane < LANES; ++lane) mass += lanes[lane];
  return mass;
}

static double mass_above(const float* probabilities, int count, float bound) {
  double mass = 0;
  for (int start = 0; start < count; start += BLOCK) {
    mass += block_mass_above(probabilities + start, block_size(start, count), bound);
  }
  return mass;
}

/* Among the probabilities above `bound`, the one at which their running sum passes `point`. */
static int token_at(const float* probabilities, int count, float bound, double point) {
  int start = 0, token = -1;
  for (double mass = 0; start < count; start += BLOCK, point -= mass) {
    mass = block_mass_above(probabilities + start, block_size(start, count), bound);
    if (point < mass) break;
  }
  /* Rounding may leave the point just past the last, which is then taken. */
  if (start >= count) start = 0, point = INFINITY;
  for (int i = start; i < count && point >= 0; ++i) {
    if (probabilities[i] <= bound) continue;
    point -= probabilities[i];
    token = i;
  }
  return token;
}

/* From 0 up to 1, by SplitMix64. */
static double uniform(uint64_t* state) {
  uint64_t bits = *state += 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

/* Rejection needs no sort. A token is allowed if the likelier ones sum to less than top_p. If it is
 * not, then neither is any as unlikely, so the next draw is among the likelier ones. */
int draw_top_p(const float* probabilities, int count, double top_p, uint64_t* random) {
  float bound = 0;
  const double total = mass_above(probabilities, count, bound);
  if (!(total > 0)) return -1;
  for (double mass = total;;) {
    const int token = token_at(probabilities, count, bound, uniform(random) * mass);
    if (top_p >= 1) return token;
    bound = probabilities[token];
    mass = mass_above(probabilities, count, bound);
    if (mass < top_p * total || mass == 0) return token;
  }
}
