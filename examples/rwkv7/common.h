/* Stopping with a message, and memory that cannot be NULL. */
#ifndef FASTATTN_EXAMPLE_RWKV7_COMMON_H
#define FASTATTN_EXAMPLE_RWKV7_COMMON_H

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((noreturn, format(printf, 1, 2))) static inline void die(const char* format, ...) {
  va_list values;
  va_start(values, format);
  fputs("generate: ", stderr);
  vfprintf(stderr, format, values);
  fputc('\n', stderr);
  va_end(values);
  exit(EXIT_FAILURE);
}

/* Zeroed. */
static inline void* allocate(size_t count, size_t size) {
  void* data = calloc(count > 0 ? count : 1, size);
  if (data == NULL) die("out of memory for %zu elements of %zu bytes", count, size);
  return data;
}

static inline FILE* open_file(const char* path, size_t* size) {
  FILE* file = fopen(path, "rb");
  /* Reading is what fails for a directory. */
  if (file == NULL || (fgetc(file) == EOF && ferror(file)) || fseek(file, 0, SEEK_END) != 0) {
    die("cannot read %s: %s", path, strerror(errno));
  }
  *size = (size_t)ftell(file);
  if (*size == 0) die("%s is empty", path);
  return file;
}

/* The bytes, and a zero after them. The caller frees them. */
static inline char* read_bytes(FILE* file, const char* path, size_t start, size_t count) {
  char* bytes = allocate(count + 1, 1);
  if (fseek(file, (long)start, SEEK_SET) != 0 || fread(bytes, 1, count, file) != count) {
    die("cannot read %zu bytes at offset %zu of %s", count, start, path);
  }
  return bytes;
}

static inline int starts_with(const char* text, const char* start) {
  return strncmp(text, start, strlen(start)) == 0;
}

#endif
