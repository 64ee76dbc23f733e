#include "runtime/data/file_tensors.h"

#include <string.h>

enum { MOST_STACKED = 1 << 16 };

static noreturn void refuse_storage(const file_tensors *files, const char *name, const char *cause) {
  fail(files->by_name.arena->context, PS_ERROR_INPUT, "stored_in = \"%.200s\": %s", name, cause);
}

/* `t` is the type of the piece as the file has it, and `column` where it starts on the last axis. */
static void add_piece(file_tensors *files, int parameter, const char *name, box in_parameter, const type *t,
                      int64_t column) {
  arena *a = files->by_name.arena;
  int index = name_map_add(&files->by_name, name, files->count), added = files->first_piece[parameter + 1]++;
  if (index == files->count) {
    files->items = arena_grow(a, files->items, (size_t)index, sizeof *files->items);
    files->items[files->count++] = (file_tensor){.name = name, .whole = *t};
  }
  file_tensor *tensor = &files->items[index];
  file_piece piece = {parameter, index, in_parameter, box_whole(t)};
  if (t->rank) piece.in_tensor.offset[t->rank - 1] = column;
  if (tensor->piece_count) {
    type widened = *t;
    if (t->rank) widened.dims[t->rank - 1] = tensor->whole.dims[t->rank - 1];
    if (!t->rank || !type_equal(&widened, &tensor->whole))
      refuse_storage(files, name, "the parameters in one tensor may differ only along their last axis");
    tensor->whole.dims[t->rank - 1] += t->dims[t->rank - 1];
    if (type_bytes(&tensor->whole) < 0) refuse_storage(files, name, "a tensor may hold at most 2^48 bytes");
  }
  files->pieces = arena_grow(a, files->pieces, (size_t)added, sizeof piece);
  files->pieces[added] = piece;
  tensor->pieces = arena_grow(a, tensor->pieces, (size_t)tensor->piece_count, sizeof added);
  int at = tensor->piece_count++;
  for (; at && files->pieces[tensor->pieces[at - 1]].in_tensor.offset[t->rank - 1] > column; at--)
    tensor->pieces[at] = tensor->pieces[at - 1];
  tensor->pieces[at] = added;
}

static void add_stack(file_tensors *files, int parameter, const type *whole, const char *pattern) {
  if (!whole->rank || whole->dims[0] < 1 || whole->dims[0] > MOST_STACKED)
    refuse_storage(files, pattern, "the first axis counts the tensors, which must number from 1 to 65536");
  type each = {.dtype = whole->dtype, .rank = whole->rank - 1};
  for (int axis = 0; axis < each.rank; axis++) each.dims[axis] = whole->dims[axis + 1];
  box layer = box_whole(whole);
  layer.shape[0] = 1;
  const char *star = strchr(pattern, '*');
  for (int i = 0; i < whole->dims[0]; i++) {
    layer.offset[0] = i;
    const char *name =
        arena_format(files->by_name.arena, "%.*s%d%s", (int)(star - pattern), pattern, i, star + 1);
    add_piece(files, parameter, name, layer, &each, 0);
  }
}

static void check_columns(const file_tensors *files, const file_tensor *t) {
  int64_t end = 0;
  for (int i = 0, last = t->whole.rank - 1; last >= 0 && i < t->piece_count; i++) {
    const file_piece *piece = &files->pieces[t->pieces[i]];
    if (piece->in_tensor.offset[last] != end ||
        (t->piece_count > 1 && piece->in_parameter.rank != t->whole.rank))
      refuse_storage(files, t->name,
                     "by their stored_from, its parameters must lie side by side from column 0");
    end += piece->in_tensor.shape[last];
  }
}

const file_tensors *file_tensors_of(arena *a, const held_tensor *parameters, int count, bool as_declared) {
  file_tensors *files = arena_alloc(a, 1, sizeof *files);
  *files = (file_tensors){.by_name.arena = a, .first_piece = arena_ints(a, (size_t)count + 1, 0)};
  for (int i = 0; i < count; i++) {
    const held_tensor *t = &parameters[i];
    const char *stored = t->op && !as_declared ? op_string(t->op, "stored_in") : NULL;
    files->first_piece[i + 1] = files->first_piece[i];
    if (stored && strchr(stored, '*'))
      add_stack(files, i, &t->whole, stored);
    else
      add_piece(files, i, stored ? stored : t->name, box_whole(&t->whole), &t->whole,
                stored ? op_int(t->op, "stored_from") : 0);
  }
  for (int i = 0; i < files->count; i++) check_columns(files, &files->items[i]);
  return files;
}

safetensors_layout file_tensors_lay_out(arena *a, const file_tensors *files) {
  safetensors_entry *entries = arena_alloc(a, (size_t)files->count, sizeof *entries);
  for (int i = 0; i < files->count; i++)
    entries[i] = (safetensors_entry){files->items[i].name, files->items[i].whole, 0};
  return safetensors_lay_out(a, entries, files->count);
}

box moved_box(const box *part, const box *from, const box *to) {
  box moved = *to;
  for (int i = from->rank - 1, k = to->rank - 1; i >= 0 && k >= 0; i--, k--) {
    moved.offset[k] += part->offset[i] - from->offset[i];
    moved.shape[k] = part->shape[i];
  }
  return moved;
}

void assemble_chunk(const file_tensors *files, const file_tensor *t, const box *chunk, char *out, char *spare,
                    parameter_fetcher *fetch, void *user) {
  for (int i = 0; i < t->piece_count; i++) {
    const file_piece *piece = &files->pieces[t->pieces[i]];
    box shared;
    if (!box_intersect(&piece->in_tensor, chunk, &shared)) continue;
    box part = moved_box(&shared, &piece->in_tensor, &piece->in_parameter);
    bool is_all = box_equal(&shared, chunk);
    fetch(user, piece->parameter, &part, is_all ? out : spare);
    if (!is_all) box_copy(out, chunk, spare, &shared, &shared, dtype_size(t->whole.dtype));
  }
}
