/* Starting weights. Each rank reads or makes only its own parts, a chunk at a time. */
#include "runtime/trainer/run.h"

static void check_weight(arena *a, const stored_tensor *stored, const file_tensor *t) {
  box wanted = box_whole(&t->whole);
  const box *found = &stored->whole;
  bool same_shape = box_equal(found, &wanted) || /* a number may have the shape [] or [1] */
                    (found->rank + wanted.rank == 1 && box_count(found) == 1 && box_count(&wanted) == 1);
  if (same_shape && encoding_converts(stored->encoding, t->whole.dtype) &&
      (stored->encoding->kind == 'f') == dtype_is_float(t->whole.dtype))
    return;
  bool transposed = !same_shape && found->rank == 2 && wanted.rank == 2 &&
                    found->shape[0] == wanted.shape[1] && found->shape[1] == wanted.shape[0];
  fail(a->context, PS_ERROR_INPUT, "%s: %s is %s, but the program's parameter is %s%s", stored->source->name,
       t->name, describe_stored(a, stored), describe_type(a, &t->whole),
       transposed ? "; transpose it, since `linear` takes [out, in]" : "");
}

void check_weights(arena *a, const run_setup *setup) {
  const tensor_set *weights = setup->weights;
  const file_tensors *files = files_of_call(a, setup);
  const file_tensor *missing = NULL;
  int missing_count = 0;
  for (const file_tensor *t = files->items; t != files->items + files->count; t++) {
    const stored_tensor *stored = tensor_set_find(weights, t->name);
    if (stored) check_weight(a, stored, t);
    if (!stored && is_chosen(setup, t->name) && !setup->rates[files->pieces[t->pieces[0]].parameter] &&
        !missing_count++)
      missing = t;
  }
  const char *others = tensor_set_others(a, weights, &files->by_name);
  if (missing)
    fail(a->context, PS_ERROR_INPUT, "%s has no tensor for the parameter %%%s (%s)%s%s%s", weights->name,
         missing->name, describe_type(a, &missing->whole),
         missing_count > 1 ? arena_format(a, ", nor for %d more", missing_count - 1) : "",
         others ? "; these of its names match no parameter: " : "", others ? others : "");
  if (others)
    notify(a->context, PS_WARNING, (location){0}, "%s: ignoring %s, for which the program has no parameter",
           weights->name, others);
}

/* A parameter has several pieces only along its first axis, so each is one stretch of the chunk. */
static void read_chunk(const rank_run *run, const file_tensors *files, int index, const box *chunk,
                       char *out) {
  for (int i = files->first_piece[index]; i < files->first_piece[index + 1]; i++) {
    const file_piece *piece = &files->pieces[i];
    const file_tensor *t = &files->items[piece->tensor];
    const stored_tensor *stored = tensor_set_find(run->setup->weights, t->name);
    box shared;
    if (!box_intersect(&piece->in_parameter, chunk, &shared)) continue;
    box part = moved_box(&shared, &piece->in_parameter, &piece->in_tensor);
    char *place = out + box_locate(chunk, &shared, 0) * dtype_size(t->whole.dtype);
    if (!stored || type_count(&t->whole) == 1)
      stored_read(run->arena->context, stored ? stored : run->setup->rates[index], 0, 1, t->whole.dtype,
                  place);
    else
      stored_read_box(run->arena->context, stored, &part, t->whole.dtype, place);
  }
}

static void make_chunk(const run_setup *setup, int index, const box *chunk, char *out) {
  const held_tensor *t = &setup->catalog->parameters.items[index];
  box whole = box_whole(&t->whole);
  box_runs runs = box_runs_in(&whole, chunk);
  for (int64_t i = 0; i < runs.count; i++)
    fill_elements(&setup->inits[index], (uint64_t)box_locate(&whole, chunk, i * runs.length), runs.length,
                  out + i * runs.length * dtype_size(t->whole.dtype));
}

void load_weights(rank_run *run) {
  const held_tensors *parameters = &run->setup->catalog->parameters;
  arena *scratch = arena_new(run->arena);
  const file_tensors *files = files_of_call(scratch, run->setup);
  char *host = arena_resize(scratch, NULL, 0, CHUNK_BYTES);
  for (int i = 0; i < parameters->count; i++) {
    const holding *mine = holding_of(&parameters->items[i], run->view.rank);
    if (!is_chosen(run->setup, parameters->items[i].name)) continue;
    int size = dtype_size(parameters->items[i].whole.dtype);
    for (int64_t k = 0; mine && k < box_chunk_count(&mine->part, CHUNK_BYTES / size); k++) {
      group_at(run->self->world, "loading weights", 0, -1, -1);
      box chunk = box_chunk(&mine->part, CHUNK_BYTES / size, k);
      if (run->setup->weights)
        read_chunk(run, files, i, &chunk, host);
      else
        make_chunk(run->setup, i, &chunk, host);
      char *place = (char *)run->buffers[i] + box_locate(&mine->part, &chunk, 0) * size;
      run->device->table->copy_in(run->device, place, host, (size_t)(box_count(&chunk) * size));
    }
  }
  arena_free(scratch);
}
