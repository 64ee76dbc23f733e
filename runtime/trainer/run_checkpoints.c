/* A run's checkpoints. Rank 0 makes the draft folder; each rank writes and syncs its own file there and sends
 * rank 0 the checksums; rank 0 then writes the index and publishes the folder. */
#include <inttypes.h>
#include <unistd.h>

#include "runtime/checkpoint/shard_writer.h"
#include "runtime/checkpoint/shelf.h"
#include "runtime/restore/restore.h"
#include "runtime/tensors/checksum.h"
#include "runtime/tensors/folder.h"
#include "runtime/trainer/run.h"

enum { DEFAULT_BATCH = 10 };

typedef struct checkpoint_writer {
  checkpoint *next; /* its tensors are the catalog's parameters, then its states */
  int my_file;      /* or -1 */
  int64_t newest;   /* the step of the newest checkpoint in the folder */
} checkpoint_writer;

void restore_tensors(rank_run *run) {
  const run_setup *setup = run->setup;
  const ps_run_options *o = &setup->options;
  const catalog *c = setup->catalog;
  int count = c->parameters.count + (setup->resumes ? c->states.count : 0);
  const held_tensor **wanted = arena_alloc(run->arena, (size_t)count, sizeof *wanted);
  for (int i = 0; i < count; i++)
    wanted[i] = i < c->parameters.count ? &c->parameters.items[i] : &c->states.items[i - c->parameters.count];
  restore_request request = {
      .read = {setup->stored, wanted, count, run->self->size, CHUNK_BYTES,
               o->reshard_batch ? o->reshard_batch : DEFAULT_BATCH},
      .method = setup->reshard_method,
      .groups = setup->reshard_groups,
      .device = run->device,
      .buffers = run->buffers,
  };
  checkpoint_restore(run->self, &request);
}

/* Unless this run continues the folder's newest checkpoint, those there may be another run's: they would be
 * taken for this run's own, or be removed by --keep. */
static void refuse_other_checkpoints(const rank_run *run, int64_t newest) {
  const ps_run_options *o = &run->setup->options;
  if (newest == NO_CHECKPOINT || run->setup->owns_checkpoints) return;
  if (run->setup->resumes &&
      is_same_path(run->arena, run->setup->stored->folder, need_checkpoint(run->arena, o->checkpoint)))
    return;
  fail(run->arena->context, PS_ERROR_INPUT,
       "%s already holds a checkpoint of step %" PRId64
       "; continue from it with --resume %s, move it away, or name another folder",
       o->checkpoint, newest, o->checkpoint);
}

/* All ranks call it. The draft is removed when rank 0's `a` is freed, unless it has been published. */
static const char *begin_draft(rank_run *run, arena *a, int64_t step) {
  const char *shelf = run->setup->options.checkpoint, *draft = shelf_draft_path(a, shelf, step);
  if (run->view.rank == 0) shelf_begin(a, shelf, step);
  group_barrier(run->self->world);
  if (access(draft, W_OK) != 0)
    fail(a->context, PS_ERROR_IO,
         "rank %d cannot write in %s; checkpoints need a folder that all ranks share", run->view.rank, draft);
  /* Rank 0 waits for no rank that has nothing to write, and could rename the draft before that one looks. */
  group_barrier(run->self->world);
  return draft;
}

void open_checkpoints(rank_run *run) {
  const run_setup *setup = run->setup;
  checkpoint_writer *w = run->checkpoints = arena_alloc(run->arena, 1, sizeof *w);
  *w =
      (checkpoint_writer){checkpoint_lay_out(run->arena, setup->catalog, run->self->size), -1, NO_CHECKPOINT};
  for (int i = 0; i < w->next->file_count; i++)
    if (w->next->files[i].writer == run->view.rank) w->my_file = i;
  w->next->seed = setup->seed;
  w->next->position_count = setup->position_count;
  w->next->positions = arena_alloc(run->arena, (size_t)w->next->position_count, sizeof *w->next->positions);
  group_at(run->self->world, "opening the folder of checkpoints", 0, -1, -1);
  if (run->view.rank == 0) w->newest = shelf_claim(run->arena, setup->options.checkpoint);
  refuse_other_checkpoints(run, w->newest);
  link_maximum(&run->link, &w->newest, 1, "the newest checkpoint");
  /* A trial, under a step that is never saved, since other hosts may remember a folder that has gone. */
  arena *trial = arena_new(run->arena);
  begin_draft(run, trial, INT64_MAX);
  arena_free(trial);
}

static int64_t bytes_of_shard(const sharded_tensor *t, const shard *s) {
  return box_count(&s->part) * dtype_size(t->whole.dtype);
}

static uint64_t write_shard(rank_run *run, arena *a, output_file *file, int tensor, int64_t bytes,
                            char *host) {
  checksum *sum = checksum_new(a);
  for (int64_t done = 0; done < bytes; done += CHUNK_BYTES) {
    group_at(run->self->world, "saving a checkpoint", run->checkpoints->next->step, -1, -1);
    int64_t part = bytes - done < CHUNK_BYTES ? bytes - done : CHUNK_BYTES;
    run->device->table->copy_out(run->device, host, (const char *)run->buffers[tensor] + done, (size_t)part);
    checksum_add(sum, host, part);
    output_write(file, host, (size_t)part);
    if (part == CHUNK_BYTES) start_writing_back(file);
  }
  return checksum_value(sum);
}

static void write_my_file(rank_run *run, arena *a, const char *draft, uint64_t *checksums) {
  const checkpoint *c = run->checkpoints->next;
  int mine = run->checkpoints->my_file;
  shard_file_create(a, draft, &c->files[mine]);
  output_file *file = shard_file_append(a, draft, &c->files[mine]);
  char *host = arena_resize(a, NULL, 0, CHUNK_BYTES);
  for (int i = 0; i < c->tensor_count; i++)
    for (int k = 0; k < c->tensors[i].shard_count; k++) {
      const shard *s = &c->tensors[i].shards[k];
      if (s->file == mine)
        *checksums++ = write_shard(run, a, file, i, bytes_of_shard(&c->tensors[i], s), host);
    }
  if (fsync(file->descriptor) != 0) fail_for_file(a->context, "write", file->path);
}

static void write_files(rank_run *run, arena *a, const char *draft) {
  const checkpoint *c = run->checkpoints->next;
  int mine = run->checkpoints->my_file, rank = run->view.rank;
  uint64_t **checksums = arena_alloc(a, (size_t)c->file_count, sizeof *checksums);
  for (int f = 0; f < c->file_count; f++)
    checksums[f] =
        arena_alloc(a, rank == 0 || f == mine ? (size_t)c->files[f].shard_count : 0, sizeof **checksums);
  if (mine >= 0) write_my_file(run, a, draft, checksums[mine]);
  for (int f = 0; f < c->file_count; f++) {
    int64_t bytes = c->files[f].shard_count * (int64_t)sizeof **checksums;
    if (rank && f == mine) link_send(&run->link, checksums[f], bytes, 0, "checksums");
    if (!rank && f != mine) link_recv(&run->link, checksums[f], bytes, c->files[f].writer, "checksums");
  }
  for (const sharded_tensor *t = c->tensors; rank == 0 && t != c->tensors + c->tensor_count; t++)
    for (int k = 0; k < t->shard_count; k++) t->shards[k].checksum = *checksums[t->shards[k].file]++;
}

void save_checkpoint(rank_run *run, int64_t step) {
  const run_setup *setup = run->setup;
  const ps_run_options *o = &setup->options;
  checkpoint_writer *w = run->checkpoints;
  if (w->newest == step) return;
  w->next->step = w->newest = step;
  int64_t batches = (step + 1 - setup->first_step) * setup->micro_batches;
  for (int i = 0; i < setup->position_count; i++)
    w->next->positions[i] =
        batches ? position_after(&setup->feeds[i], setup->positions[i], batches) : setup->positions[i];
  require_finite(run, w->next->tensor_count, step, "no checkpoint is saved and the earlier ones are kept");
  arena *a = arena_new(run->arena);
  group_at(run->self->world, "saving a checkpoint", step, -1, -1);
  const char *draft = begin_draft(run, a, step);
  write_files(run, a, draft);
  if (run->view.rank == 0) {
    checkpoint_write_index(a, w->next, setup->program, draft);
    shelf_publish(a, o->checkpoint, step);
    if (o->keep) shelf_prune(a, o->checkpoint, o->keep);
  }
  group_barrier(run->self->world);
  arena_free(a);
}

bool checkpoint_after_step(rank_run *run, int64_t step) {
  const ps_run_options *o = &run->setup->options;
  int64_t stop = o->save_and_stop && *o->save_and_stop;
  group_at(run->self->world, "asking whether to stop", step, -1, -1);
  link_maximum(&run->link, &stop, 1, "whether to stop");
  if (stop || (o->every && step % o->every == 0)) save_checkpoint(run, step);
  if (!stop || step == run->setup->last_step) return false;
  if (run->view.rank == 0)
    notify(run->arena->context, PS_NOTE, (location){0},
           "stopped after step %" PRId64 " of %" PRId64 "%s; continue with --resume %s", step,
           run->setup->last_step, o->save || o->output ? ", with no files but its checkpoint" : "",
           o->checkpoint);
  return true;
}
