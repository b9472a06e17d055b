/* A program written against release 1.1: 1.0's client, compiled with this release's headers, and
 * calls of all that 1.1 added. Like those headers, it never changes. */
#ifndef ADDITIONS_H
#define ADDITIONS_H

#include "../include/fastattn/fastattn.h"
/* The guards of the headers above keep out 1.0's. */
#include "../../v1.0/client/client.h"

void use_graphs(void);
void use_masked_blocks(void);
void use_serving(void);
void use_deterministic_blocksparse(void);
void use_fused_transducers(void);
void use_tdt(void);
void use_recurrence(void);
void use_rwkv7(void);

/* A new tensor of another type. */
fastattn_tensor converted(fastattn_tensor source, fastattn_dtype dtype);

#define INTEGERS(...) input(I32, SHAPE(COUNT(__VA_ARGS__)), VALUES(__VA_ARGS__))

#endif
