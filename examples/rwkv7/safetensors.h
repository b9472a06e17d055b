/* Reading a .safetensors file: the length of a JSON header, that header, and the tensors' bytes. */
#ifndef FASTATTN_EXAMPLE_RWKV7_SAFETENSORS_H
#define FASTATTN_EXAMPLE_RWKV7_SAFETENSORS_H

#include <fastattn/core.h>
#include <stdio.h>

typedef struct Entry {
  const char* name; /* without a trainer's prefixes, such as "module." */
  const char* type; /* as the file spells it, such as "BF16" */
  int32_t rank;
  int64_t shape[FASTATTN_MAX_RANK];
  size_t start, end; /* bytes from the end of the header */
  int used;          /* the reader's to set */
} Entry;

typedef struct Checkpoint {
  const char* path;
  FILE* file;
  char* header; /* the entries' strings lie in it */
  size_t data_start;
  Entry* entries;
  size_t count;
} Checkpoint;

/* Stops the program if the file is truncated, damaged or of another format. */
Checkpoint open_checkpoint(const char* path);
void close_checkpoint(const Checkpoint* checkpoint);

/* NULL if there is none. */
Entry* find_entry(const Checkpoint* checkpoint, const char* name);
int is_floating(const Entry* entry);
/* A floating tensor on the host. The caller frees its data. */
fastattn_tensor read_entry(const Checkpoint* checkpoint, const Entry* entry);

#endif
