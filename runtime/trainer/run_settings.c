/* What all processes of a run must have been given alike. */
#include <inttypes.h>
#include <string.h>

#include "runtime/tensors/checksum.h"
#include "runtime/trainer/run.h"

/* How much of each tensor the ranks compare: 256 MiB of data, which may be terabytes, and all of the weights.
 */
enum { PIECE_BYTES = 64 << 10, PIECES_OF_DATA = 4096, PIECES_OF_WEIGHTS = INT32_MAX };

/* Of all its bytes if they fit in `pieces`; else of that many, spread from its start to its end. */
static uint64_t hash_tensor(arena *a, const stored_tensor *t, int pieces, char *piece) {
  int64_t bytes = box_count(&t->whole) * t->encoding->bits / 8;
  int64_t skipped = bytes - (int64_t)pieces * PIECE_BYTES;
  int64_t gap = skipped > 0 && pieces > 1 ? skipped / (pieces - 1) : 0;
  checksum *sum = checksum_new(a);
  checksum_add(sum, t->name, (int64_t)strlen(t->name));
  checksum_add(sum, t->whole.shape, t->whole.rank * (int64_t)sizeof *t->whole.shape);
  for (int64_t i = 0; i < pieces && i * PIECE_BYTES < bytes; i++) {
    int64_t at = skipped > 0 && i == pieces - 1 ? bytes - PIECE_BYTES : i * (PIECE_BYTES + gap);
    int64_t length = bytes - at < PIECE_BYTES ? bytes - at : PIECE_BYTES;
    byte_source_read(a->context, t->source, t->start + at, piece, length);
    checksum_add(sum, piece, length);
  }
  return checksum_value(sum) ^ (uint64_t)bytes;
}

/* Hosts may keep one file under different paths, so ranks compare sizes and contents instead. */
static const char *fingerprint(arena *a, const stored_tensor *tensors, int count, int pieces) {
  if (!count) return "none";
  arena *scratch = arena_new(a);
  char *piece = arena_resize(scratch, NULL, 0, PIECE_BYTES);
  uint64_t hash = 0;
  for (int i = 0; i < count; i++) hash += hash_tensor(scratch, &tensors[i], pieces, piece);
  arena_free(scratch);
  return arena_format(a, "contents %016" PRIx64, hash);
}

static const char *fingerprint_set(arena *a, const tensor_set *set, int pieces) {
  return fingerprint(a, set ? set->items : NULL, set ? set->count : 0, pieces);
}

static const char *fingerprint_checkpoint(arena *a, const checkpoint *c) {
  if (!c) return "none";
  uint64_t hash = 0;
  for (int i = 0; i < c->tensor_count; i++)
    for (int k = 0; k < c->tensors[i].shard_count; k++) hash = 3 * hash + c->tensors[i].shards[k].checksum;
  return arena_format(a, "step %" PRId64 ", contents %016" PRIx64, c->step, hash);
}

static const char *presence(bool given) { return given ? "given" : "none"; }

void list_run_settings(arena *a, const run_setup *setup, const feed_sources *sources,
                       launch_request *request) {
  const ps_run_options *o = &setup->options;
  if (!o->transport || strcmp(o->transport, "threads") == 0) return; /* there is one process */
  const launch_setting settings[] = {
      {"--steps", arena_format(a, "%" PRId64, setup->last_step)},
      {"--seed", arena_format(a, "%" PRIu64, setup->seed)},
      {"--device", setup->device->name},
      {"--weights", fingerprint_set(a, setup->weights, PIECES_OF_WEIGHTS)},
      {"--data", arena_format(a, "%s%s", fingerprint_set(a, sources->data, PIECES_OF_DATA),
                              sources->random ? ", random" : "")},
      {"--tokens", fingerprint(a, sources->tokens, sources->tokens != NULL, PIECES_OF_DATA)},
      {"--save", presence(o->save || o->on_parameter)},
      {"--output", presence(o->output || o->on_output)},
      {"--trace", presence(o->trace)},
      {"--checkpoint", presence(o->checkpoint)},
      {"--every", arena_format(a, "%" PRId64, o->every)},
      {"--resume", presence(setup->resumes)},
      {"--evaluate", presence(o->evaluate)},
      {"--token-type", sources->tokens ? sources->tokens->encoding->name : "none"},
      {"--data-position", o->data_position ? o->data_position : "none"},
      {"the checkpoint to load", fingerprint_checkpoint(a, setup->stored)},
      {"--reshard-method", setup->reshard_method->name},
      {"--reshard-batch", arena_format(a, "%d", o->reshard_batch)},
  };
  request->setting_count = sizeof settings / sizeof *settings;
  request->settings = arena_copy(a, settings, 1, sizeof settings);
}
