#include "safetensors.h"

#include "../helpers.h"
#include "common.h"

/* ---- The header's JSON ---- */

typedef struct Parser {
  const Checkpoint* checkpoint;
  char* at;
} Parser;

__attribute__((noreturn)) static void expected(const Parser* parser, const char* what) {
  die("%s has a damaged header: expected %s at byte %td", parser->checkpoint->path, what,
      8 + (parser->at - parser->checkpoint->header));
}

static void skip_space(Parser* parser) { parser->at += strspn(parser->at, " \t\r\n"); }

static int accept(Parser* parser, const char* text) {
  skip_space(parser);
  if (!starts_with(parser->at, text)) return 0;
  parser->at += strlen(text);
  return 1;
}

static void expect(Parser* parser, const char* text) {
  if (!accept(parser, text)) expected(parser, text);
}

/* Whether another item precedes `closing`. The first has no comma before it. */
static int has_item(Parser* parser, const char* closing, size_t index) {
  if (accept(parser, closing)) return 0;
  if (index > 0) expect(parser, ",");
  return 1;
}

/* Ends the string in place. Escapes stay as they are, since no name that is used has one. */
static char* parse_string(Parser* parser) {
  expect(parser, "\"");
  char* text = parser->at;
  for (; *parser->at != '"'; ++parser->at) {
    if (*parser->at == '\\') ++parser->at;
    if (*parser->at == '\0') expected(parser, "the end of a string");
  }
  *parser->at++ = '\0';
  return text;
}

static char* parse_key(Parser* parser) {
  char* key = parse_string(parser);
  expect(parser, ":");
  return key;
}

static int32_t parse_numbers(Parser* parser, int64_t* numbers, int32_t most) {
  int32_t count = 0;
  expect(parser, "[");
  for (; has_item(parser, "]", count); ++count) {
    skip_space(parser);
    const size_t digits = strspn(parser->at, "0123456789");
    if (digits == 0 || digits > 18) expected(parser, "a size");
    if (count == most) expected(parser, "a shorter list");
    numbers[count] = strtoll(parser->at, &parser->at, 10);
  }
  return count;
}

static void skip_metadata(Parser* parser) {
  if (accept(parser, "null")) return;
  expect(parser, "{");
  for (size_t index = 0; has_item(parser, "}", index); ++index) {
    parse_key(parser);
    parse_string(parser);
  }
}

static const char* without_prefixes(const char* name) {
  while (starts_with(name, "module.") || starts_with(name, "_orig_mod.") ||
         starts_with(name, "_forward_module.") || starts_with(name, "model.")) {
    name = strchr(name, '.') + 1;
  }
  return name;
}

static Entry parse_entry(Parser* parser, const char* name) {
  Entry entry = {.name = without_prefixes(name), .rank = -1};
  int64_t offsets[2] = {0};
  int32_t offset_count = 0;
  expect(parser, "{");
  for (size_t index = 0; has_item(parser, "}", index); ++index) {
    const char* key = parse_key(parser);
    if (strcmp(key, "dtype") == 0) {
      entry.type = parse_string(parser);
    } else if (strcmp(key, "shape") == 0) {
      entry.rank = parse_numbers(parser, entry.shape, FASTATTN_MAX_RANK);
    } else if (strcmp(key, "data_offsets") == 0) {
      offset_count = parse_numbers(parser, offsets, 2);
    } else {
      expected(parser, "dtype, shape or data_offsets");
    }
  }
  if (entry.type == NULL || entry.rank < 0 || offset_count != 2 || offsets[0] > offsets[1]) {
    expected(parser, "a tensor's dtype, shape and two rising data_offsets");
  }
  entry.start = (size_t)offsets[0];
  entry.end = (size_t)offsets[1];
  return entry;
}

static void parse_header(Checkpoint* checkpoint) {
  Parser parser = {checkpoint, checkpoint->header};
  size_t braces = 0;
  for (const char* at = parser.at; *at != '\0'; ++at) braces += *at == '{';
  checkpoint->entries = allocate(braces, sizeof(Entry));
  expect(&parser, "{");
  for (size_t index = 0; has_item(&parser, "}", index); ++index) {
    const char* name = parse_key(&parser);
    if (strcmp(name, "__metadata__") == 0) {
      skip_metadata(&parser);
      continue;
    }
    const Entry entry = parse_entry(&parser, name);
    if (find_entry(checkpoint, entry.name)) die("%s has %s twice", checkpoint->path, entry.name);
    checkpoint->entries[checkpoint->count++] = entry;
  }
}

/* ---- The file ---- */

/* What a file is, going by its first bytes, if it is not .safetensors. */
static const char* foreign_kind(const char* start) {
  if (starts_with(start, "PK\3\4")) return "a zip archive, as .pth and .npz files are";
  if (starts_with(start, "\x80\2")) return "a pickle, as old .pth files are";
  if (starts_with(start, "GGUF")) return "a GGUF file";
  if (starts_with(start, "version ")) return "a Git LFS pointer: run `git lfs pull`";
  if (starts_with(start, "<")) return "a web page";
  return "of another format, with no JSON header after its first 8 bytes";
}

static size_t read_header_size(FILE* file, const char* path, size_t file_size) {
  if (file_size < 9) die("%s is truncated: it has only %zu bytes", path, file_size);
  char* start = read_bytes(file, path, 0, 9);
  uint64_t size = 0;
  for (int byte = 7; byte >= 0; --byte) size = size << 8 | (unsigned char)start[byte];
  /* The format limits a header to 100 MB. */
  if (start[8] != '{' || size > 100000000) {
    die("%s is not a .safetensors file, but %s", path, foreign_kind(start));
  }
  if (8 + size > file_size) {
    die("%s is truncated: it has %zu bytes, but its header alone needs %zu", path, file_size,
        8 + (size_t)size);
  }
  free(start);
  return size;
}

Checkpoint open_checkpoint(const char* path) {
  size_t size = 0, needed = 0;
  Checkpoint checkpoint = {.path = path, .file = open_file(path, &size)};
  const size_t header_size = read_header_size(checkpoint.file, path, size);
  checkpoint.header = read_bytes(checkpoint.file, path, 8, header_size);
  checkpoint.data_start = 8 + header_size;
  parse_header(&checkpoint);
  for (size_t i = 0; i < checkpoint.count; ++i) {
    const size_t end = checkpoint.data_start + checkpoint.entries[i].end;
    needed = end > needed ? end : needed;
  }
  if (needed > size) {
    die("%s is truncated: it has %zu bytes, but its tensors need %zu", path, size, needed);
  }
  return checkpoint;
}

void close_checkpoint(const Checkpoint* checkpoint) {
  fclose(checkpoint->file);
  free(checkpoint->header);
  free(checkpoint->entries);
}

Entry* find_entry(const Checkpoint* checkpoint, const char* name) {
  for (size_t i = 0; i < checkpoint->count; ++i) {
    if (strcmp(checkpoint->entries[i].name, name) == 0) return &checkpoint->entries[i];
  }
  return NULL;
}

static fastattn_dtype dtype_of(const Entry* entry) {
  if (strcmp(entry->type, "F16") == 0) return FASTATTN_DTYPE_FLOAT16;
  if (strcmp(entry->type, "BF16") == 0) return FASTATTN_DTYPE_BFLOAT16;
  if (strcmp(entry->type, "F32") == 0) return FASTATTN_DTYPE_FLOAT32;
  if (strcmp(entry->type, "F64") == 0) return FASTATTN_DTYPE_FLOAT64;
  return FASTATTN_DTYPE_ABSENT;
}

int is_floating(const Entry* entry) { return dtype_of(entry) != FASTATTN_DTYPE_ABSENT; }

fastattn_tensor read_entry(const Checkpoint* checkpoint, const Entry* entry) {
  if (!is_floating(entry)) {
    die("%s has type %s, but must be F16, BF16, F32 or F64", entry->name, entry->type);
  }
  const size_t stored = entry->end - entry->start;
  double bytes = fastattn_dtype_size(dtype_of(entry)); /* which cannot overflow */
  for (int axis = 0; axis < entry->rank; ++axis) bytes *= (double)entry->shape[axis];
  if (bytes != (double)stored) {
    die("%s has a damaged header: %s has %zu bytes, but its shape needs %.0f", checkpoint->path,
        entry->name, stored, bytes);
  }
  const size_t start = checkpoint->data_start + entry->start;
  return on_host(read_bytes(checkpoint->file, checkpoint->path, start, stored), dtype_of(entry),
                 entry->rank, entry->shape);
}
