/* Files of tensors and tokens, and checkpoints. A mutation seldom keeps a length or a checksum right, so most
 * trials have those filled in. */
#include <cjson/cJSON.h>
#include <string.h>

#include "runtime/checkpoint/index.h"
#include "runtime/data/token_file.h"
#include "runtime/tensors/weight_files.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_DATA_BYTES = 1 << 16 };

static const char program[] =
    "%tokens = input : i64[1, 2]\n"
    "%labels = input : i64[1, 2]\n"
    "%table = param {shard = 0} : f32[128, 2]\n"
    "%x = embedding(%table, %tokens)\n"
    "%logits = linear(%x, %table)\n"
    "%total, %count = cross_entropy(%logits, %labels) {ignore_index = 97}\n"
    "minimize(%total, %count) {optimizer = \"sgd\", lr = 0.1}\n";

static bool run_program(trial *t, ps_run_options options) {
  const ps_module *m = parse_program(t, (bytes){program, strlen(program)});
  return run_if_small(t, compile_program(t, m, (ps_layout){.micro_batches = 2}), options);
}

/* In every type that it can become. A value may not fit. */
static void read_as_each_type(trial *t, const stored_tensor *tensor) {
  for (dtype to = 0; to < DTYPE_OTHER; to++) {
    if (!encoding_converts(tensor->encoding, to)) continue;
    trap attempt;
    if (TRAP(t->context, &attempt))
      stored_read_box(
          t->context, tensor, &tensor->whole, to,
          arena_alloc(&attempt.scratch, (size_t)box_count(&tensor->whole), (size_t)dtype_size(to)));
    trap_close(&attempt);
  }
}

static size_t last_offset(bytes header) {
  cJSON *root = cJSON_ParseWithLength(header.start, header.length), *entry;
  size_t last = 0;
  cJSON_ArrayForEach(entry, root) {
    double end = cJSON_GetNumberValue(cJSON_GetArrayItem(cJSON_GetObjectItem(entry, "data_offsets"), 1));
    if (end > (double)last && end <= MOST_DATA_BYTES) last = (size_t)end;
  }
  cJSON_Delete(root);
  return last;
}

/* The header's length, the header, and the rest repeated for as long as the header says. */
static bytes complete_safetensors(trial *t) {
  bytes header = next_file(t), data = next_file(t);
  writer out = {.arena = t->arena};
  write_bytes(&out, (const char *)&(uint64_t){header.length}, sizeof(uint64_t));
  write_bytes(&out, header.start, header.length);
  for (size_t i = 0, end = last_offset(header); i < end; i++)
    write_bytes(&out, data.length ? &data.start[i % data.length] : "", 1);
  return (bytes){out.bytes, out.length};
}

bool fuzz_safetensors(trial *t) {
  bool whole = choose(t, 2), indexed = !whole && choose(t, 2);
  const char *path = put_file(t, "a.safetensors", whole ? t->files : complete_safetensors(t));
  if (indexed) path = put_file(t, "a.safetensors.index.json", t->files);
  const tensor_set *set = weight_files_open(t->arena, path);
  for (int i = 0; i < set->count; i++) read_as_each_type(t, &set->items[i]);
  return run_program(t, choose(t, 2) ? (ps_run_options){.data = path} : (ps_run_options){.weights = path});
}

static bytes complete_npy(trial *t, int version) {
  bytes header = next_file(t);
  writer out = {.arena = t->arena};
  write_bytes(&out, (const char[]){'\x93', 'N', 'U', 'M', 'P', 'Y', (char)version, 0}, 8);
  write_bytes(&out, (const char *)&(uint32_t){(uint32_t)header.length}, version == 1 ? 2 : 4);
  write_bytes(&out, header.start, header.length);
  write_bytes(&out, t->files.start, t->files.length);
  return (bytes){out.bytes, out.length};
}

bool fuzz_npy(trial *t) {
  int version = choose(t, 4);
  const char *path =
      put_file(t, choose(t, 2) ? "tokens.txt" : "tokens.npy", version ? complete_npy(t, version) : t->files);
  read_as_each_type(t, token_file_open(t->arena, path, NULL));
  return run_program(t, (ps_run_options){.tokens = path});
}

/* The linker gives the reader this one, so that 0 is the right checksum of every index. */
uint64_t real_checksum(arena *a, const checkpoint *c) __asm__("__real_checkpoint_checksum");
uint64_t zero_checksum(arena *a, const checkpoint *c) __asm__("__wrap_checkpoint_checksum");
uint64_t zero_checksum(arena *a, const checkpoint *c) { return 0 * real_checksum(a, c); }

bool fuzz_checkpoint_index(trial *t) {
  static const char *const beside[] = {"rank-00000.safetensors", "rank-00001.safetensors",
                                       "rank-00002.safetensors"};
  static bool copied;
  for (size_t i = 0; !copied && i < sizeof beside / sizeof *beside; i++)
    put_file(t, beside[i],
             get_file(t->arena, arena_format(t->arena, TESTS_FOLDER "/checkpoint/version-1/step-00000003/%s",
                                             beside[i])));
  copied = true;
  put_file(t, INDEX_NAME, t->files);
  const char *folder = scratch_path(t, ".");
  const checkpoint *c = checkpoint_read(t->arena, folder);
  int use = choose(t, 3);
  if (use == 2) {
    ps_reshard_options options = {sizeof options, folder, scratch_path(t, "whole.safetensors"),
                                  .with_optimizer_state = choose(t, 2)};
    return ps_checkpoint_reshard(t->context, &options) == PS_OK;
  }
  ps_layout layout = {0};
  layout.pp = choose(t, 3);
  layout.tp = choose(t, 3);
  const ps_module *m = parse_program(t, get_file(t->arena, TESTS_FOLDER "/checkpoint/model.pir"));
  return run_if_small(
      t, compile_program(t, m, layout),
      use ? (ps_run_options){.weights = folder} : (ps_run_options){.resume = folder, .steps = c->step + 1});
}
