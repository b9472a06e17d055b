#include "vocabulary.h"

#include "common.h"

/* Rows of an embedding that are no token, and only round its size up. */
enum { MOST_PADDING = 255 };

/* Reads `count` hexadecimal digits. Returns -1 if there are fewer. */
static long parse_hex(char** at, size_t count) {
  char digits[9] = {0};
  if (strspn(*at, "0123456789abcdefABCDEF") < count) return -1;
  memcpy(digits, *at, count);
  *at += count;
  return strtol(digits, NULL, 16);
}

static char* put_utf8(char* out, long code) {
  const int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  const int lead = following == 0 ? 0 : 0xFF80 >> following & 0xFF;
  *out++ = (char)(lead | code >> 6 * following);
  for (int i = following - 1; i >= 0; --i) *out++ = (char)(0x80 | (code >> 6 * i & 0x3F));
  return out;
}

/* The value of the escape after a backslash, or -1. These are all that Python's repr writes. */
static long parse_escape(char** at, int is_bytes) {
  const char letter = *(*at)++;
  if (letter == '\\' || letter == '\'' || letter == '"') return letter;
  if (letter == 'n') return '\n';
  if (letter == 'r') return '\r';
  if (letter == 't') return '\t';
  if (letter == 'x') return parse_hex(at, 2);
  if (letter == 'u' && !is_bytes) return parse_hex(at, 4);
  if (letter == 'U' && !is_bytes) return parse_hex(at, 8);
  return -1;
}

/* Decodes in place, which never needs more room. Returns what follows the literal, or NULL. */
static char* parse_literal(char* at, Piece* piece) {
  char* out = at;
  piece->bytes = out;
  const int is_bytes = *at == 'b';
  at += is_bytes;
  const char quote = *at++;
  if (quote != '\'' && quote != '"') return NULL;
  while (*at != quote) {
    if (*at == '\0') return NULL;
    if (*at != '\\') {
      *out++ = *at++;
      continue;
    }
    ++at;
    const long code = parse_escape(&at, is_bytes);
    if (code < 0 || code > 0x10FFFF) return NULL;
    if (is_bytes) {
      *out++ = (char)code;
    } else {
      out = put_utf8(out, code);
    }
  }
  piece->length = (size_t)(out - piece->bytes);
  return at + 1;
}

static char* skip_blanks(char* at) { return at + strspn(at, " \t\r"); }

/* Returns -1 unless a number of up to nine digits is next. */
static int parse_number(char** at) {
  *at = skip_blanks(*at);
  const size_t digits = strspn(*at, "0123456789");
  return digits == 0 || digits > 9 ? -1 : (int)strtol(*at, at, 10);
}

static Piece parse_line(char* at, const char* path, size_t line) {
  Piece piece = {.token = parse_number(&at)};
  at = piece.token < 0 ? NULL : parse_literal(skip_blanks(at), &piece);
  const int length = at == NULL ? -1 : parse_number(&at);
  if (length < 0 || *skip_blanks(at) != '\0') {
    die("%s is truncated, or no World vocabulary: line %zu must be like 7 'ab' 2", path, line);
  }
  if ((size_t)length != piece.length) {
    die("%s gives the length %d in line %zu, but that text has %zu bytes: is the file UTF-8?", path,
        length, line, piece.length);
  }
  return piece;
}

static int compare_bytes(const void* first, const void* second) {
  const Piece *a = first, *b = second;
  const int order = memcmp(a->bytes, b->bytes, a->length < b->length ? a->length : b->length);
  return order != 0 ? order : (a->length > b->length) - (a->length < b->length);
}

Vocabulary read_vocabulary(const char* path, int model_size) {
  size_t size = 0;
  FILE* file = open_file(path, &size);
  Vocabulary vocabulary = {.text = read_bytes(file, path, 0, size),
                           .sorted = allocate(model_size, sizeof(Piece)),
                           .by_token = allocate(model_size, sizeof(Piece))};
  fclose(file);
  if (strlen(vocabulary.text) != size) die("%s is not UTF-8 text: it has a zero byte", path);
  char* next = vocabulary.text + (starts_with(vocabulary.text, "\xEF\xBB\xBF") ? 3 : 0);
  int tokens = 0;
  for (size_t line = 1; next != NULL; ++line) {
    char* at = next;
    next = strchr(at, '\n');
    if (next != NULL) *next++ = '\0';
    if (*skip_blanks(at) == '\0') continue;
    const Piece piece = parse_line(at, path, line);
    if (piece.token >= model_size) {
      die("%s has token %d in line %zu, but the model has only %d: it belongs to another model",
          path, piece.token, line, model_size);
    }
    if (vocabulary.by_token[piece.token].bytes != NULL) {
      die("%s has token %d again in line %zu", path, piece.token, line);
    }
    vocabulary.by_token[piece.token] = vocabulary.sorted[vocabulary.count++] = piece;
    if (piece.length > vocabulary.longest) vocabulary.longest = piece.length;
    if (piece.token >= tokens) tokens = piece.token + 1;
  }
  if (model_size - tokens > MOST_PADDING) {
    die("%s has %d tokens, but the model %d: it is truncated, or belongs to another model", path,
        tokens, model_size);
  }
  qsort(vocabulary.sorted, vocabulary.count, sizeof(Piece), compare_bytes);
  return vocabulary;
}

void free_vocabulary(const Vocabulary* vocabulary) {
  free(vocabulary->text);
  free(vocabulary->sorted);
  free(vocabulary->by_token);
}

size_t encode(const Vocabulary* vocabulary, const char* text, int* tokens) {
  size_t count = 0;
  for (size_t left = strlen(text); left > 0;) {
    Piece wanted = {text, left < vocabulary->longest ? left : vocabulary->longest, 0};
    const Piece* found = NULL;
    for (; found == NULL && wanted.length > 0; --wanted.length) {
      found = bsearch(&wanted, vocabulary->sorted, vocabulary->count, sizeof wanted, compare_bytes);
    }
    if (found == NULL) die("the vocabulary has no token for the byte 0x%02x", (unsigned char)*text);
    tokens[count++] = found->token;
    text += found->length;
    left -= found->length;
  }
  return count;
}
