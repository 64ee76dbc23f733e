/* Looking over the tensors that a rank holds: that constants are the program's own, and that updates stayed
 * finite. A step's loss comes before its update, so only this keeps a ruined one from replacing good files.
 */
#include <inttypes.h>
#include <string.h>
#include "runtime/tensors/checksum.h"

#include "runtime/tensors/finite.h"
#include "runtime/trainer/run.h"

static const held_tensor *tensor_at(const catalog *c, int index) {
  return index < c->parameters.count ? &c->parameters.items[index]
                                     : &c->states.items[index - c->parameters.count];
}

/* `host` has room for a chunk. */
static const char *chunk_on_host(const rank_run *run, int index, int64_t start, int64_t bytes, char *host) {
  const char *chunk = (const char *)run->buffers[index] + start;
  group_at(run->self->world, "checking the weights", 0, -1, -1);
  if (!run->device->stream) return chunk;
  run->device->table->copy_out(run->device, host, chunk, (size_t)bytes);
  return host;
}

static int64_t count_in_buffer(const rank_run *run, int index, char *host) {
  const held_tensor *t = tensor_at(run->setup->catalog, index);
  const holding *mine = holding_of(t, run->view.rank);
  int64_t bytes = mine && mine->primary ? box_count(&mine->part) * dtype_size(t->whole.dtype) : 0, count = 0;
  for (int64_t done = 0; done < bytes; done += CHUNK_BYTES) {
    int64_t part = bytes - done < CHUNK_BYTES ? bytes - done : CHUNK_BYTES;
    count += count_not_finite(chunk_on_host(run, index, done, part, host), part, t->whole.dtype);
  }
  return count;
}

void survey_starting_tensors(rank_run *run) {
  const catalog *c = run->setup->catalog;
  int count = c->parameters.count + c->states.count;
  run->not_finite = arena_alloc(run->arena, (size_t)count, sizeof *run->not_finite);
  arena *a = arena_new(run->arena);
  char *host = arena_resize(a, NULL, 0, CHUNK_BYTES);
  for (int i = 0; i < (run->setup->resumes ? count : c->parameters.count); i++)
    run->not_finite[i] = count_in_buffer(run, i, host);
  arena_free(a);
}

void require_finite(rank_run *run, int count, int64_t step, const char *withheld) {
  arena *a = arena_new(run->arena);
  char *host = arena_resize(a, NULL, 0, CHUNK_BYTES);
  for (int i = 0; i < count; i++)
    if (count_in_buffer(run, i, host) > run->not_finite[i])
      fail(a->context, PS_ERROR_RUN,
           "%s is not finite after step %" PRId64 ", so %s; check the data and the learning rate",
           tensor_at(run->setup->catalog, i)->name, step, withheld);
  arena_free(a);
  group_barrier(run->self->world);
}

static const char *checksum_of_buffer(arena *a, const rank_run *run, int index, int64_t bytes) {
  char *host = arena_resize(a, NULL, 0, CHUNK_BYTES);
  checksum *sum = checksum_new(a);
  for (int64_t done = 0; done < bytes; done += CHUNK_BYTES) {
    int64_t part = bytes - done < CHUNK_BYTES ? bytes - done : CHUNK_BYTES;
    checksum_add(sum, chunk_on_host(run, index, done, part, host), part);
  }
  return arena_format(a, "%016" PRIx64, checksum_value(sum));
}

void require_constants(const rank_run *run) {
  const run_setup *setup = run->setup;
  for (int i = 0; i < setup->catalog->parameters.count; i++) {
    const held_tensor *t = &setup->catalog->parameters.items[i];
    const char *wanted = t->op->kind == OP_PARAM ? op_string(t->op, "checksum") : NULL;
    const holding *mine = holding_of(t, run->view.rank);
    if (!wanted || !mine || box_count(&mine->part) != type_count(&t->whole)) continue;
    arena *a = arena_new(run->arena);
    if (strcmp(checksum_of_buffer(a, run, i, type_count(&t->whole) * dtype_size(t->whole.dtype)), wanted) !=
        0)
      fail(a->context, PS_ERROR_INPUT,
           "%s has other values for the constant %%%s than the program was made with, as when a model's "
           "buffers "
           "or settings change; load the trained weights into the model, and import it again",
           setup->stored ? setup->stored->folder : setup->weights->name, t->name);
    arena_free(a);
  }
}
