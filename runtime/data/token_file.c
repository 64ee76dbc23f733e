#include "runtime/data/token_file.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "runtime/data/npy_file.h"
#include "runtime/tensors/folder.h"

enum { LLM_C_HEADER = 1024, INDEX_HEADER = 34, BLOCK = 1 << 16, SEARCHED_FOR_NUL = 1 << 26 };

typedef struct token_reader {
  arena *arena;
  stored_tensor *tokens;
  const byte_source *file;
  char head[LLM_C_HEADER]; /* the file's first bytes, then zeros */
} token_reader;

static noreturn void refuse(const token_reader *r, const char *cause) {
  fail(r->arena->context, PS_ERROR_INPUT, "%s %s", r->file->name, cause);
}

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static bool has_at(const token_reader *r, int offset, const char *bytes) {
  return memcmp(r->head + offset, bytes, strlen(bytes)) == 0;
}

static void require_bytes(const token_reader *r, int64_t wanted, const char *witness) {
  if (r->file->size != wanted)
    refuse(r, arena_format(r->arena, "%s: it has %" PRId64 " bytes, and %s says %" PRId64,
                           r->file->size < wanted ? "is cut short" : "has bytes after its tokens",
                           r->file->size, witness, wanted));
}

/* 256 int32s, of which the first are a magic number, a version and the count; then the ids. False for another
 * kind of file. */
static bool read_llm_c(const token_reader *r) {
  static const struct { int32_t magic, version, bytes; } forms[] = {{20240520, 1, 2}, {20240801, 7, 4}};
  int32_t header[3];
  memcpy(header, r->head, sizeof header);
  if (header[0] == 20240522) refuse(r, "is one of llm.c's files of multiple-choice questions, not of tokens");
  for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
    if (header[0] != forms[i].magic) continue;
    if (header[1] != forms[i].version)
      refuse(r, arena_format(r->arena, "has llm.c's header in version %d, and only version %d is known",
                             header[1], forms[i].version));
    require_bytes(r, LLM_C_HEADER + (int64_t)(uint32_t)header[2] * forms[i].bytes, "its header");
    r->tokens->encoding = encoding_of_kind('u', forms[i].bytes);
    r->tokens->start = LLM_C_HEADER;
    return true;
  }
  return false;
}

const char *token_index_path(arena *a, const char *path) {
  if (!has_ending(path, ".bin")) return NULL;
  int stem = (int)strlen(path) - 3;
  return arena_format(a, "%.*s%s", stem, path, path[stem] == 'B' ? "IDX" : "idx");
}

/* "MMIDIDX\0\0", u64 version, u8 type, u64 sequences, u64 documents; then each sequence's i32 length, and
 * then its i64 offset in the .bin, where the sequences follow each other. */
static void read_megatron(const token_reader *r, const char *index_path) {
  static const char *const types[] = {NULL, "U8", "I8", "I16", "I32", "I64", NULL, NULL, "U16"};
  ps_context *context = r->arena->context;
  token_reader index = {.arena = r->arena, .file = byte_source_open(r->arena, index_path)};
  byte_source_read(context, index.file, 0, index.head, smaller(index.file->size, INDEX_HEADER));
  if (memcmp(index.head, "MMIDIDX\0\0\1\0\0\0\0\0\0\0", 17) != 0)
    refuse(&index, "is not version 1 of Megatron's index; if the tokens beside it have none, move it away");
  size_t code = (unsigned char)index.head[17];
  if (code >= sizeof types / sizeof *types || !types[code])
    refuse(&index, arena_format(r->arena, "has the type code %zu, but token ids are integers", code));
  r->tokens->encoding = encoding_named(types[code]);
  int64_t sequences, offset = 0;
  int32_t length = 0;
  memcpy(&sequences, index.head + 18, sizeof sequences);
  if (index.file->size < INDEX_HEADER || sequences < 0 || sequences > (index.file->size - INDEX_HEADER) / 12)
    refuse(&index, "is cut short");
  if (sequences) {
    byte_source_read(context, index.file, INDEX_HEADER + 4 * (sequences - 1), &length, sizeof length);
    byte_source_read(context, index.file, INDEX_HEADER + 12 * sequences - 8, &offset, sizeof offset);
  }
  if (length < 0 || offset < 0 || offset > MAX_TENSOR_BYTES) refuse(&index, "is damaged");
  require_bytes(r, offset + (int64_t)length * r->tokens->encoding->bits / 8, index_path);
}

/* Read as bytes, any of these would train without complaint, on nonsense. */
static void refuse_other_formats(const token_reader *r) {
  static const char *const compressed[] = {"\x1f\x8b\x08",     "\x28\xb5\x2f\xfd", "\xfd\x37zXZ",
                                           "\x04\x22\x4d\x18", "PK\x03\x04",       "7z\xbc\xaf\x27\x1c",
                                           "Rar!\x1a\x07"};
  static const char *const endings[] = {".gz", ".bz2", ".xz", ".zst", ".lz4", ".lzma", ".br", ".zip", ".Z"};
  const char *path = r->file->name;
  if (has_ending(path, ".npy") || has_ending(path, ".npz") || has_ending(path, ".safetensors") ||
      has_ending(path, ".pt") || has_ending(path, ".parquet") || has_ending(path, ".arrow"))
    refuse(r, "is neither text nor a .npy array; write the ids with numpy.save");
  bool is_compressed = has_at(r, 0, "BZh") && has_at(r, 4, "1AY&SY");
  for (size_t i = 0; i < sizeof compressed / sizeof *compressed; i++)
    is_compressed |= has_at(r, 0, compressed[i]);
  for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) is_compressed |= has_ending(path, endings[i]);
  if (is_compressed) refuse(r, "is compressed; unpack it first");
  if (has_at(r, 0, "MMIDIDX")) refuse(r, "is Megatron's index; name the .bin file beside it");
}

static bool holds_nul(const token_reader *r) {
  char *block = arena_alloc(r->arena, BLOCK, 1);
  for (int64_t at = 0; at < smaller(r->file->size, SEARCHED_FOR_NUL); at += BLOCK) {
    int64_t length = smaller(r->file->size - at, BLOCK);
    byte_source_read(r->arena->context, r->file, at, block, length);
    if (memchr(block, 0, (size_t)length)) return true;
  }
  return false;
}

static void read_headerless(const token_reader *r, const encoding *given) {
  refuse_other_formats(r);
  if (!given && (has_ending(r->file->name, ".bin") || holds_nul(r)))
    refuse(r,
           "does not look like text, and has no header to say what its ids are; give --token-type u16, "
           "u32 or bytes");
  r->tokens->encoding = given ? given : encoding_of(DTYPE_U8);
  if (r->file->size % (r->tokens->encoding->bits / 8))
    refuse(r, arena_format(r->arena,
                           "has %" PRId64 " bytes, which is no whole number of %s ids; check --token-type",
                           r->file->size, r->tokens->encoding->name));
}

static const encoding *encoding_given(arena *a, const char *token_type) {
  if (!token_type) return NULL;
  if (strcasecmp(token_type, "u16") == 0) return encoding_named("U16");
  if (strcasecmp(token_type, "u32") == 0) return encoding_named("U32");
  if (strcasecmp(token_type, "bytes") == 0) return encoding_named("U8");
  fail(a->context, PS_ERROR_USAGE, "--token-type is u16, u32 or bytes, not '%.100s'", token_type);
}

const stored_tensor *token_file_open(arena *a, const char *path, const char *token_type) {
  const encoding *given = encoding_given(a, token_type);
  token_reader r = {
      .arena = a, .tokens = arena_alloc(a, 1, sizeof *r.tokens), .file = byte_source_open(a, path)};
  *r.tokens = (stored_tensor){.name = "the tokens", .source = r.file};
  byte_source_read(a->context, r.file, 0, r.head, smaller(r.file->size, sizeof r.head));
  const char *index = token_index_path(a, path);
  if (has_at(&r, 0, "\x93NUMPY"))
    read_npy(a, r.tokens, r.head);
  else if (index && access(index, F_OK) == 0)
    read_megatron(&r, index);
  else if (!read_llm_c(&r))
    read_headerless(&r, given);
  const encoding *found = r.tokens->encoding;
  if (given && given->bits != found->bits)
    refuse(&r,
           arena_format(a, "says that its ids are %s; leave out --token-type %s", found->name, token_type));
  int64_t count = (r.file->size - r.tokens->start) / (found->bits / 8);
  stored_set_shape(r.tokens, &count, 1);
  return r.tokens;
}
