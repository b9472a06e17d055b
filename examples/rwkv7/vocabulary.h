/* RWKV's World vocabulary. A line is a token, its text or bytes as a Python literal, and the count
 * of those bytes. */
#ifndef FASTATTN_EXAMPLE_RWKV7_VOCABULARY_H
#define FASTATTN_EXAMPLE_RWKV7_VOCABULARY_H

#include <stddef.h>

typedef struct Piece {
  const char* bytes;
  size_t length;
  int token;
} Piece;

typedef struct Vocabulary {
  char* text;      /* the pieces' bytes lie in it */
  Piece* sorted;   /* [count], by their bytes */
  Piece* by_token; /* [model_size]; the end of a text and the embedding's padding have no bytes */
  size_t count, longest;
} Vocabulary;

/* Stops the program if the file is damaged, or does not fit a model of that many tokens. */
Vocabulary read_vocabulary(const char* path, int model_size);
void free_vocabulary(const Vocabulary* vocabulary);

/* Takes the longest match again and again. `tokens` has room for one a byte. Returns the count. */
size_t encode(const Vocabulary* vocabulary, const char* text, int* tokens);

#endif
