/* Passes structs as a program with an older or a newer header would. */
#include <stdlib.h>
#include <string.h>

#include "client.h"

/* LONG_WORDS is past the end of any release's struct. */
enum { WORD = sizeof(uint64_t), LONG_WORDS = 1024, MOST_COPIES = 256 };

static struct copy {
  uint64_t* words; /* the first is struct_size */
  size_t count;
} copies[MOST_COPIES];
static int copy_count, first_of_call, step;

const void* resized(const void* value, size_t size) {
  uint64_t* words = calloc(LONG_WORDS, WORD);
  if (words == NULL || copy_count == MOST_COPIES) abort();
  memcpy(words, value, size);
  size_t count = session.form == FORM_LONGER ? LONG_WORDS : size / WORD;
  while (session.form == FORM_SHORTEST && count > 1 && words[count - 1] == 0) --count;
  words[0] = count * WORD;
  /* A library that reads past the end finds no valid field there. */
  memset(words + count, 0xA5, (LONG_WORDS - count) * WORD);
  copies[copy_count++] = (struct copy){words, count};
  return words;
}

void forget_structs(void) {
  while (copy_count > 0) free(copies[--copy_count].words);
  first_of_call = 0;
}

void finish_call(void) { first_of_call = copy_count; }

static void set_spoiled(struct copy copy, int spoiled) {
  if (session.form == FORM_LONGER) {
    copy.words[copy.count - 1] = spoiled;
  } else {
    const uint64_t wrong = session.form == FORM_EXACT ? 0 : copy.count * WORD - 1;
    copy.words[0] = spoiled ? wrong : copy.count * WORD;
  }
}

fastattn_status spoil_next(void) {
  const int next = first_of_call + step;
  if (step > 0) set_spoiled(copies[next - 1], 0);
  if (next == copy_count) {
    step = 0;
    return FASTATTN_SUCCESS;
  }
  ++step;
  set_spoiled(copies[next], 1);
  return session.form == FORM_LONGER ? FASTATTN_ERROR_UNSUPPORTED : FASTATTN_ERROR_INVALID_ARGUMENT;
}
