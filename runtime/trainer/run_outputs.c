/* The values of output(...). A rank keeps one step's, and rank 0 puts each in its place in the file. */
#include <inttypes.h>
#include <string.h>

#include "runtime/tensors/folder.h"
#include "runtime/tensors/memory_tensors.h"
#include "runtime/tensors/safetensors.h"
#include "runtime/trainer/run.h"

typedef struct output_stream {
  char **kept;       /* for each output of which this rank is a primary holder: a step's values */
  char *arrived;     /* on rank 0: one value from another rank */
  output_file *file; /* on rank 0, or NULL */
  const safetensors_entry **entries; /* for each output, in that file */
} output_stream;

static bool is_users(const run_setup *setup, const held_tensor *t) {
  return !setup->options.evaluate || t->name[0] != '@';
}
static int64_t rows_of(const held_tensor *t) { return t->whole.rank ? t->whole.dims[0] : 1; }

/* The last micro-batch of a pass holds some examples twice. Their rows are left out, so they must be known.
 */
void check_outputs(arena *a, const run_setup *setup) {
  const held_tensors *outputs = &setup->catalog->outputs;
  const single_pass *pass = setup->pass;
  const module *m = setup->whole;
  int count = 0;
  for (int i = 0; i < outputs->count; i++) count += is_users(setup, &outputs->items[i]);
  if (setup->options.output && !count)
    fail(a->context, PS_ERROR_INPUT, "there is nothing to write to %s: add output(...) to the program",
         setup->options.output);
  if (!pass || !pass->last_count || (!setup->options.output && !setup->options.on_output)) return;
  const bool *by_example = m ? find_rows_by_example(a, pass, m, &setup->catalog->inputs) : NULL;
  name_map values = {.arena = a};
  for (int v = 0; m && v < m->value_count; v++) name_map_add(&values, m->values[v].name, v);
  for (const held_tensor *t = outputs->items; t < outputs->items + outputs->count; t++) {
    int v = name_map_get(&values, t->name);
    if (is_users(setup, t) && (by_example && v >= 0 ? !by_example[v] : rows_of(t) % pass->per_batch != 0))
      fail(a->context, PS_ERROR_INPUT,
           "the output %%%s (%s) does not have its examples along axis 0, and the data leaves %" PRId64
           " over from micro-batches of %" PRId64 "; move that axis first, or give data that fills them",
           t->name, describe_type(a, &t->whole), pass->last[0].examples, pass->per_batch);
  }
}

/* INT64_MAX, which laying out refuses, for too many. */
static int64_t rows_in_file(const run_setup *setup, int64_t rows) {
  const single_pass *pass = setup->pass;
  if (pass) return pass->whole_batches * rows + pass_rows(pass, pass->whole_batches, rows);
  int64_t steps = setup->last_step < setup->first_step ? 0 : setup->last_step - setup->first_step + 1;
  return __builtin_mul_overflow(rows, steps, &rows) ||
                 __builtin_mul_overflow(rows, setup->micro_batches, &rows)
             ? INT64_MAX
             : rows;
}

static void open_file(rank_run *run, output_stream *stream) {
  const run_setup *setup = run->setup;
  const held_tensors *outputs = &setup->catalog->outputs;
  safetensors_entry *entries = arena_alloc(run->arena, (size_t)outputs->count, sizeof *entries),
                    *next = entries;
  stream->entries = arena_alloc(run->arena, (size_t)outputs->count, sizeof *stream->entries);
  for (int i = 0; i < outputs->count; i++) {
    if (!is_users(setup, &outputs->items[i])) continue;
    type all = outputs->items[i].whole;
    all.rank += !all.rank;
    all.dims[0] = rows_in_file(setup, rows_of(&outputs->items[i]));
    *next = (safetensors_entry){outputs->items[i].name, all, 0};
    stream->entries[i] = next++;
  }
  safetensors_layout layout = safetensors_lay_out(run->arena, entries, (int)(next - entries));
  stream->file = open_with_room(run->arena, setup->options.output, layout.file_bytes);
  if (!output_can_seek(stream->file))
    fail(run->arena->context, PS_ERROR_IO, "cannot write %s: outputs need a file, not a pipe or a log",
         setup->options.output);
  output_write(stream->file, layout.header, (size_t)layout.header_bytes);
  stream->file->may_be_lost = setup->trains;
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
  if (!run->outputs) return;
  const rank_tensor *t = &interpreter_outputs(run->interpreter).items[index];
  char *kept = run->outputs->kept[name_map_get(&run->setup->catalog->outputs.by_name, t->name)];
  size_t bytes = (size_t)type_bytes(t->type);
  if (kept) memcpy(kept + (size_t)micro_batch * bytes, host, bytes);
}

static void hand_over(rank_run *run, int index, int64_t step, int64_t micro_batch, const void *data) {
  const run_setup *setup = run->setup;
  const held_tensor *t = &setup->catalog->outputs.items[index];
  int64_t batch = (step - setup->first_step) * setup->micro_batches + micro_batch;
  if (tally_output(run, t, batch, data)) return;
  type kept = t->whole;
  if (setup->pass && !pass_rows(setup->pass, batch, setup->pass->per_batch)) return;
  if (setup->pass && kept.rank) kept.dims[0] = pass_rows(setup->pass, batch, kept.dims[0]);
  output_file *file = run->outputs->file;
  if (file) {
    output_seek(file, run->outputs->entries[index]->start + batch * type_bytes(&t->whole));
    output_write(file, data, (size_t)type_bytes(&kept));
  }
  ps_named_tensor value = memory_tensor_of(t->name, &kept, data);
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
