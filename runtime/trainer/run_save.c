/* Parameters after the last step. They stream through rank 0 a chunk at a time, so no rank holds another's
 * weights and the ranks need no shared disk. */
#include "runtime/tensors/folder.h"
#include "runtime/tensors/memory_tensors.h"
#include "runtime/tensors/safetensors.h"
#include "runtime/trainer/run.h"

/* A trial only, since a run that is killed may leave a temporary file. But closing a pipe would end it. */
void prepare_save(rank_run *run) {
  arena *trial = arena_new(run->arena);
  int64_t bytes = file_tensors_lay_out(trial, run->setup->files).file_bytes;
  make_save_folder(run);
  output_file *file = open_with_room(trial, run->setup->options.save, bytes);
  if (file->temporary_path)
    arena_free(trial);
  else
    run->save = file;
}

typedef struct saver {
  rank_run *run;
  const file_tensors *files;
  char *piece, *spare, *gathered; /* each holds a chunk */
} saver;

/* On rank 0, `out` gets the chunk. A chunk's share of any holding is one stretch of that holding. */
static void gather_chunk(void *user, int index, const box *chunk, char *out) {
  rank_run *run = ((saver *)user)->run;
  char *piece = ((saver *)user)->piece;
  const held_tensor *t = &run->setup->catalog->parameters.items[index];
  int size = dtype_size(t->whole.dtype), rank = run->view.rank;
  for (const holding *h = t->holdings; h != t->holdings + t->holding_count; h++) {
    box shared;
    if (!h->primary || (rank && rank != h->rank) || !box_intersect(&h->part, chunk, &shared)) continue;
    int64_t bytes = box_count(&shared) * size;
    char *host = rank == 0 && box_equal(&shared, chunk) ? out : piece;
    if (rank == h->rank) {
      const char *place = (char *)run->buffers[index] + box_locate(&h->part, &shared, 0) * size;
      run->device->table->copy_out(run->device, host, place, (size_t)bytes);
    }
    if (rank)
      link_send(&run->link, host, bytes, 0, t->name);
    else if (h->rank)
      link_recv(&run->link, host, bytes, h->rank, t->name);
    if (rank == 0 && host != out) box_copy(out, chunk, host, &shared, &shared, size);
  }
}

static void save_tensor(saver *s, const file_tensor *t) {
  rank_run *run = s->run;
  const ps_run_options *o = &run->setup->options;
  arena *scratch = arena_new(run->arena);
  bool is_wanted_whole = run->view.rank == 0 && o->on_parameter;
  char *all = is_wanted_whole ? arena_resize(scratch, NULL, 0, (size_t)type_bytes(&t->whole)) : NULL;
  box whole = box_whole(&t->whole);
  int size = dtype_size(t->whole.dtype);
  for (int64_t k = 0; k < box_chunk_count(&whole, CHUNK_BYTES / size); k++) {
    group_at(run->self->world, "saving", 0, -1, -1);
    box chunk = box_chunk(&whole, CHUNK_BYTES / size, k);
    char *out = all ? all + box_locate(&whole, &chunk, 0) * size : s->gathered;
    assemble_chunk(s->files, t, &chunk, out, s->spare, gather_chunk, s);
    if (run->save) output_write(run->save, out, (size_t)(box_count(&chunk) * size));
  }
  ps_named_tensor value = memory_tensor_of(t->name, &t->whole, all);
  if (is_wanted_whole) run_obey(run, o->on_parameter(o->user, &value));
  arena_free(scratch);
}

void save_parameters(rank_run *run) {
  const held_tensors *parameters = &run->setup->catalog->parameters;
  if (!run->setup->chosen)
    require_finite(run, parameters->count, run->setup->last_step, "the weights are not saved");
  if (run->view.rank == 0 && run->setup->options.save) {
    safetensors_layout layout = file_tensors_lay_out(run->arena, run->setup->files);
    if (!run->save) run->save = output_open(run->arena, run->setup->options.save);
    output_write(run->save, layout.header, (size_t)layout.header_bytes);
  }
  char *room = arena_resize(run->arena, NULL, 0, 3 * (size_t)CHUNK_BYTES);
  saver s = {run, files_of_call(run->arena, run->setup), room, room + CHUNK_BYTES,
             room + 2 * (size_t)CHUNK_BYTES};
  for (const file_tensor *t = s.files->items; t != s.files->items + s.files->count; t++)
    if (is_chosen(run->setup, t->name)) save_tensor(&s, t);
  if (!run->save) return;
  output_commit(run->save);
  save_model_config(run);
}
