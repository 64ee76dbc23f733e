/* A step's loss comes before its update, so only this keeps a ruined update from replacing good files. */
#include <inttypes.h>

#include "runtime/tensors/finite.h"
#include "runtime/trainer/run.h"

static const held_tensor *tensor_at(const catalog *c, int index) {
  return index < c->parameters.count ? &c->parameters.items[index]
                                     : &c->states.items[index - c->parameters.count];
}

/* `host` has room for a chunk. */
static int64_t count_in_buffer(const rank_run *run, int index, char *host) {
  const held_tensor *t = tensor_at(run->setup->catalog, index);
  const holding *mine = holding_of(t, run->view.rank);
  int64_t bytes = mine && mine->primary ? box_count(&mine->part) * dtype_size(t->whole.dtype) : 0, count = 0;
  for (int64_t done = 0; done < bytes; done += CHUNK_BYTES) {
    int64_t part = bytes - done < CHUNK_BYTES ? bytes - done : CHUNK_BYTES;
    const char *chunk = (const char *)run->buffers[index] + done;
    group_at(run->self->world, "checking the weights", 0, -1, -1);
    if (run->device->stream) run->device->table->copy_out(run->device, host, chunk, (size_t)part);
    count += count_not_finite(run->device->stream ? host : chunk, part, t->whole.dtype);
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
