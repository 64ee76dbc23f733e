/* The values of output(...). A rank keeps one step's, and rank 0 puts each in its place in the file. */
#include <string.h>
#include <unistd.h>

#include "runtime/tensors/folder.h"
#include "runtime/tensors/memory_tensors.h"
#include "runtime/tensors/safetensors.h"
#include "runtime/trainer/run.h"

typedef struct output_stream {
  char **kept;                /* for each output of which this rank is a primary holder: a step's values */
  char *arrived;              /* on rank 0: one value from another rank */
  output_file *file;          /* on rank 0, or NULL */
  safetensors_entry *entries; /* of that file */
} output_stream;

static void open_file(rank_run *run, output_stream *stream) {
  const run_setup *setup = run->setup;
  const held_tensors *outputs = &setup->catalog->outputs;
  int64_t steps = setup->last_step < setup->first_step ? 0 : setup->last_step - setup->first_step + 1;
  stream->entries = arena_alloc(run->arena, (size_t)outputs->count, sizeof *stream->entries);
  for (int i = 0; i < outputs->count; i++) {
    type all = outputs->items[i].whole;
    if (!all.rank) all.dims[all.rank++] = 1;
    if (__builtin_mul_overflow(all.dims[0], steps, &all.dims[0]) ||
        __builtin_mul_overflow(all.dims[0], setup->micro_batches, &all.dims[0]))
      all.dims[0] = INT64_MAX; /* which laying out refuses */
    stream->entries[i] = (safetensors_entry){outputs->items[i].name, all, 0};
  }
  safetensors_layout layout = safetensors_lay_out(run->arena, stream->entries, outputs->count);
  stream->file = open_with_room(run->arena, setup->options.output, layout.file_bytes);
  if (lseek(stream->file->descriptor, 0, SEEK_SET) < 0)
    fail(run->arena->context, PS_ERROR_IO, "cannot write %s: outputs need a file, not a pipe",
         setup->options.output);
  output_write(stream->file, layout.header, (size_t)layout.header_bytes);
}

void open_outputs(rank_run *run) {
  const held_tensors *outputs = &run->setup->catalog->outputs;
  output_stream *stream = run->outputs = arena_alloc(run->arena, 1, sizeof *stream);
  stream->kept = arena_alloc(run->arena, (size_t)outputs->count, sizeof *stream->kept);
  size_t largest = 0;
  for (int i = 0; i < outputs->count; i++) {
    const holding *mine = holding_of(&outputs->items[i], run->view.rank);
    size_t bytes = (size_t)type_bytes(&outputs->items[i].whole);
    if (bytes > largest) largest = bytes;
    if (mine && mine->primary)
      stream->kept[i] = arena_alloc(run->arena, (size_t)run->setup->plan->layout.micro_batches, bytes);
  }
  if (run->view.rank) return;
  stream->arrived = arena_alloc(run->arena, 1, largest);
  if (run->setup->options.output) open_file(run, stream);
}

void keep_output(void *user, int index, int64_t step, int micro_batch, const void *host) {
  (void)step;
  const rank_run *run = user;
  const rank_tensor *t = &interpreter_outputs(run->interpreter).items[index];
  char *kept = run->outputs->kept[name_map_get(&run->setup->catalog->outputs.by_name, t->name)];
  size_t bytes = (size_t)type_bytes(t->type);
  if (kept) memcpy(kept + (size_t)micro_batch * bytes, host, bytes);
}

static void hand_over(rank_run *run, int index, int64_t step, int64_t micro_batch, const void *data) {
  const run_setup *setup = run->setup;
  const held_tensor *t = &setup->catalog->outputs.items[index];
  output_file *file = run->outputs->file;
  if (file) {
    int64_t bytes = type_bytes(&t->whole);
    int64_t earlier = (step - setup->first_step) * setup->micro_batches + micro_batch;
    if (lseek(file->descriptor, run->outputs->entries[index].start + earlier * bytes, SEEK_SET) < 0)
      fail_for_file(run->arena->context, "write", file->path);
    output_write(file, data, (size_t)bytes);
  }
  ps_named_tensor value = memory_tensor_of(t->name, &t->whole, data);
  if (setup->options.on_output)
    run_obey(run, setup->options.on_output(setup->options.user, step, micro_batch, &value));
}

static void deliver_holding(rank_run *run, int index, int holder, int64_t step) {
  const held_tensor *t = &run->setup->catalog->outputs.items[index];
  int64_t bytes = type_bytes(&t->whole), count = run->setup->plan->layout.micro_batches;
  int64_t first = rank_view_of(run->setup->plan, holder).replica * count;
  for (int64_t i = 0; i < count; i++) {
    char *data = run->view.rank == holder ? run->outputs->kept[index] + i * bytes : run->outputs->arrived;
    if (run->view.rank)
      link_send(&run->link, data, bytes, 0, t->name);
    else if (holder)
      link_recv(&run->link, data, bytes, holder, t->name);
    if (run->view.rank == 0) hand_over(run, index, step, first + i, data);
  }
}

void deliver_outputs(rank_run *run, int64_t step) {
  const held_tensors *outputs = &run->setup->catalog->outputs;
  group_at(run->self->world, "writing outputs", step, -1, -1);
  for (int i = 0; i < outputs->count; i++)
    for (int k = 0; k < outputs->items[i].holding_count; k++) {
      const holding *h = &outputs->items[i].holdings[k];
      if (h->primary && (run->view.rank == 0 || run->view.rank == h->rank))
        deliver_holding(run, i, h->rank, step);
    }
}

void close_outputs(rank_run *run) {
  if (run->outputs->file) output_commit(run->outputs->file);
}
