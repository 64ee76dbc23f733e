/* Parameters after the last step. They stream through rank 0 a chunk at a time, so no rank holds another's
 * weights and the ranks need no shared disk. */
#include "runtime/tensors/folder.h"
#include "runtime/tensors/memory_tensors.h"
#include "runtime/tensors/safetensors.h"
#include "runtime/trainer/run.h"

static safetensors_layout lay_out(arena *a, const held_tensors *parameters) {
  safetensors_entry *entries = arena_alloc(a, (size_t)parameters->count, sizeof *entries);
  for (int i = 0; i < parameters->count; i++)
    entries[i] = (safetensors_entry){parameters->items[i].name, parameters->items[i].whole, 0};
  return safetensors_lay_out(a, entries, parameters->count);
}

/* A trial only, since a run that is killed may leave a temporary file. But closing a pipe would end it. */
void prepare_save(rank_run *run) {
  arena *trial = arena_new(run->arena);
  int64_t bytes = lay_out(trial, &run->setup->catalog->parameters).file_bytes;
  output_file *file = open_with_room(trial, run->setup->options.save, bytes);
  if (file->temporary_path)
    arena_free(trial);
  else
    run->save = file;
}

/* On rank 0, `out` gets the chunk. A chunk's share of any holding is one stretch of that holding. */
static void gather_chunk(rank_run *run, int index, const box *chunk, char *piece, char *out) {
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

static void save_parameter(rank_run *run, int index, char *piece, char *gathered) {
  const ps_run_options *o = &run->setup->options;
  const held_tensor *t = &run->setup->catalog->parameters.items[index];
  arena *scratch = arena_new(run->arena);
  bool is_wanted_whole = run->view.rank == 0 && o->on_parameter;
  char *all = is_wanted_whole ? arena_resize(scratch, NULL, 0, (size_t)type_bytes(&t->whole)) : NULL;
  box whole = box_whole(&t->whole);
  int size = dtype_size(t->whole.dtype);
  for (int64_t k = 0; k < box_chunk_count(&whole, CHUNK_BYTES / size); k++) {
    group_at(run->self->world, "saving", 0, -1, -1);
    box chunk = box_chunk(&whole, CHUNK_BYTES / size, k);
    char *out = all ? all + box_locate(&whole, &chunk, 0) * size : gathered;
    gather_chunk(run, index, &chunk, piece, out);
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
    safetensors_layout layout = lay_out(run->arena, parameters);
    if (!run->save) run->save = output_open(run->arena, run->setup->options.save);
    output_write(run->save, layout.header, (size_t)layout.header_bytes);
  }
  char *piece = arena_resize(run->arena, NULL, 0, CHUNK_BYTES);
  char *gathered = arena_resize(run->arena, NULL, 0, CHUNK_BYTES);
  for (int i = 0; i < parameters->count; i++)
    if (is_chosen(run->setup, parameters->items[i].name)) save_parameter(run, i, piece, gathered);
  if (run->save) output_commit(run->save);
}
