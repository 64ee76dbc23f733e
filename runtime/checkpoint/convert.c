/* ps_checkpoint_reshard. It walks each whole tensor in chunks. A chunk's share of any box is the next stretch
 * of that box, so every shard, old or new, is read or written straight through, with its checksum on the way.
 */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "grammar/read.h"
#include "pipesplit/checkpoint.h"
#include "runtime/checkpoint/shard_reader.h"
#include "runtime/checkpoint/shard_writer.h"
#include "runtime/checkpoint/shelf.h"
#include "runtime/data/file_tensors.h"
#include "runtime/tensors/folder.h"
#include "runtime/tensors/safetensors.h"

enum {
  STREAM_BYTES = 1 << 18, /* a chunk stays in the cache from its reading to its writing */
  WRITE_BACK_BYTES = 16 << 20
};

typedef struct converter {
  arena *arena;
  ps_reshard_options options;
  const checkpoint *from;
  char *chunk, *piece;
  int64_t done_bytes, all_bytes;
} converter;

/* Where a box of the tensor goes. */
typedef struct sink {
  box part;
  output_file *file;
  checksum *sum; /* NULL where none is needed */
  int64_t fresh_bytes;
} sink;

static void gather(const converter *c, shard_reader *readers, const sharded_tensor *t, const box *chunk,
                   char *out) {
  for (int i = 0; i < t->shard_count; i++) {
    box shared;
    if (!box_intersect(&t->shards[i].part, chunk, &shared)) continue;
    bool is_all = box_equal(&shared, chunk);
    shard_read(&readers[i], is_all ? out : c->piece, box_count(&shared));
    if (!is_all) box_copy(out, chunk, c->piece, &shared, &shared, dtype_size(t->whole.dtype));
  }
}

static void pour(const converter *c, sink *to, const box *chunk, int size) {
  box shared;
  if (!box_intersect(&to->part, chunk, &shared)) return;
  char *dense = box_equal(&shared, chunk) ? c->chunk : c->piece;
  if (dense != c->chunk) box_copy(dense, &shared, c->chunk, chunk, &shared, size);
  int64_t bytes = box_count(&shared) * size;
  if (to->sum) checksum_add(to->sum, dense, bytes);
  output_write(to->file, dense, (size_t)bytes);
  to->fresh_bytes += bytes;
  if (to->fresh_bytes < WRITE_BACK_BYTES) return;
  start_writing_back(to->file);
  to->fresh_bytes = 0;
}

static shard_reader *open_readers(const converter *c, arena *a, const sharded_tensor *t) {
  shard_reader *readers = arena_alloc(a, (size_t)t->shard_count, sizeof *readers);
  for (int i = 0; i < t->shard_count; i++) readers[i] = shard_reader_open(a, c->from, t, &t->shards[i]);
  return readers;
}

static void pour_chunk(converter *c, sink *sinks, int sink_count, const box *chunk, int size) {
  if (c->options.interrupt && *c->options.interrupt) fail(c->arena->context, PS_ERROR_RUN, "interrupted");
  for (int i = 0; i < sink_count; i++) pour(c, &sinks[i], chunk, size);
  c->done_bytes += box_count(chunk) * size;
  if (c->options.on_progress) c->options.on_progress(c->options.user, c->done_bytes, c->all_bytes);
}

static void stream_tensor(converter *c, arena *a, const sharded_tensor *t, sink *sinks, int sink_count) {
  shard_reader *readers = open_readers(c, a, t);
  box whole = box_whole(&t->whole);
  int size = dtype_size(t->whole.dtype);
  for (int64_t k = 0; k < box_chunk_count(&whole, STREAM_BYTES / size); k++) {
    box chunk = box_chunk(&whole, STREAM_BYTES / size, k);
    gather(c, readers, t, &chunk, c->chunk);
    pour_chunk(c, sinks, sink_count, &chunk, size);
  }
  for (int i = 0; i < sink_count; i++) start_writing_back(sinks[i].file);
}

static int compare_names(const void *a, const void *b) {
  return strcmp(((const held_tensor *)a)->name, ((const held_tensor *)b)->name);
}

/* Gives the tensors their `param`s, where the kept program says that files hold any in another form. */
static void find_declarations(const converter *c, held_tensor *tensors, int count) {
  const char *path = path_join(c->arena, c->from->folder, PROGRAM_NAME);
  const source *text = access(path, F_OK) == 0 ? source_read(c->arena, path) : NULL;
  const module *m = text && strstr(text->text, "stored_in = ") ? read_program(c->arena, text) : NULL;
  for (int v = 0; m && v < m->value_count; v++) {
    if (value_op(m, v)->kind != OP_PARAM) continue;
    held_tensor *t = bsearch(&(held_tensor){.name = m->values[v].name}, tensors, (size_t)count,
                             sizeof *tensors, compare_names);
    if (t) t->op = value_op(m, v);
  }
}

typedef struct exporter {
  converter *converter;
  arena *open; /* holds the readers */
  const held_tensor *tensors;
  shard_reader **readers; /* for each tensor, once it is read */
  char *spare;
} exporter;

static void fetch_part(void *user, int index, const box *part, char *out) {
  exporter *e = user;
  const sharded_tensor *t = checkpoint_tensor(e->converter->from, e->tensors[index].name);
  if (!e->readers[index]) e->readers[index] = open_readers(e->converter, e->open, t);
  gather(e->converter, e->readers[index], t, part, out);
}

static void export_tensor(exporter *e, const file_tensors *files, const file_tensor *t, output_file *file) {
  sink all = {.part = box_whole(&t->whole), .file = file};
  int size = dtype_size(t->whole.dtype), piece = t->pieces[0];
  for (int64_t k = 0; k < box_chunk_count(&all.part, STREAM_BYTES / size); k++) {
    box chunk = box_chunk(&all.part, STREAM_BYTES / size, k);
    assemble_chunk(files, t, &chunk, e->converter->chunk, e->spare, fetch_part, e);
    pour_chunk(e->converter, &all, 1, &chunk, size);
  }
  start_writing_back(file);
  bool stack_goes_on = piece + 1 < files->first_piece[files->pieces[piece].parameter + 1];
  if (!stack_goes_on) arena_clear(e->open);
}

static void refuse_own_file(const converter *c, const output_file *file) {
  char resolved[PATH_MAX];
  for (int i = 0; file->final_path && i < c->from->file_count; i++)
    if (realpath(path_join(c->arena, c->from->folder, c->from->files[i].name), resolved) &&
        strcmp(resolved, file->final_path) == 0)
      fail(c->arena->context, PS_ERROR_USAGE, "%s is one of the checkpoint's own files; name another",
           file->path);
}

static void convert_to_file(converter *c) {
  arena *a = c->arena;
  held_tensor *tensors = arena_alloc(a, (size_t)c->from->tensor_count, sizeof *tensors);
  int count = 0;
  for (const sharded_tensor *t = c->from->tensors; t != c->from->tensors + c->from->tensor_count; t++)
    if (!t->is_state || c->options.with_optimizer_state)
      tensors[count++] = (held_tensor){.name = t->name, .whole = t->whole};
  qsort(tensors, (size_t)count, sizeof *tensors, compare_names);
  find_declarations(c, tensors, count);
  const file_tensors *files = file_tensors_of(a, tensors, count, false);
  safetensors_layout layout = file_tensors_lay_out(a, files);
  c->all_bytes = layout.file_bytes - layout.header_bytes;
  output_file *file = open_with_room(a, c->options.to, layout.file_bytes);
  refuse_own_file(c, file);
  output_write(file, layout.header, (size_t)layout.header_bytes);
  exporter e = {c, arena_new(a), tensors, arena_alloc(a, (size_t)count, sizeof *e.readers),
                arena_resize(a, NULL, 0, STREAM_BYTES)};
  for (int i = 0; i < files->count; i++) export_tensor(&e, files, &files->items[i], file);
  output_commit(file);
}

static const shard *shard_with_box(const sharded_tensor *t, const box *part) {
  for (int i = 0; i < t->shard_count; i++)
    if (box_equal(&t->shards[i].part, part)) return &t->shards[i];
  return NULL;
}

/* A shard that keeps its box keeps its checksum, which reading confirms. */
static void convert_tensor(converter *c, const checkpoint *to, sharded_tensor *t, const char *draft) {
  arena *a = arena_new(c->arena);
  const sharded_tensor *old = checkpoint_tensor(c->from, t->name);
  sink *sinks = arena_alloc(a, (size_t)t->shard_count, sizeof *sinks);
  for (int i = 0; i < t->shard_count; i++) {
    const shard *same = shard_with_box(old, &t->shards[i].part);
    if (same) t->shards[i].checksum = same->checksum;
    sinks[i] = (sink){t->shards[i].part, shard_file_append(a, draft, &to->files[t->shards[i].file]),
                      same ? NULL : checksum_new(a), 0};
  }
  stream_tensor(c, a, old, sinks, t->shard_count);
  for (int i = 0; i < t->shard_count; i++)
    if (sinks[i].sum) t->shards[i].checksum = checksum_value(sinks[i].sum);
  arena_free(a);
}

static void destroy_plan(void *plan) { ps_plan_destroy(plan); }

static const ps_plan *compile_kept_program(converter *c) {
  arena *a = c->arena;
  const char *path = path_join(a, c->from->folder, PROGRAM_NAME);
  if (access(path, F_OK) != 0)
    fail(a->context, PS_ERROR_INPUT, "%s does not keep its program; name the program or plan to cut it for",
         c->from->folder);
  ps_plan *plan = NULL;
  fail_unless_ok(a->context,
                 ps_plan_compile(read_program(a, source_read(a, path)), c->options.layout, &plan));
  arena_defer(a, destroy_plan, plan);
  return plan;
}

static void convert_to_checkpoint(converter *c) {
  arena *a = c->arena;
  const char *shelf = c->options.to;
  const ps_plan *plan = c->options.plan ? c->options.plan : compile_kept_program(c);
  const catalog *wanted = catalog_of(a, plan);
  checkpoint_check_fits(a, c->from, wanted, true);
  checkpoint *to = checkpoint_lay_out(a, wanted, rank_view_count(plan));
  to->step = c->from->step;
  to->seed = c->from->seed;
  to->positions = c->from->positions;
  to->position_count = c->from->position_count;
  for (int i = 0; i < to->tensor_count; i++) c->all_bytes += type_bytes(&to->tensors[i].whole);
  int64_t newest = shelf_claim(a, shelf);
  if (newest >= to->step)
    fail(a->context, PS_ERROR_INPUT, "%s already holds a checkpoint of step %" PRId64 "; name another folder",
         shelf, newest);
  const char *draft = shelf_begin(a, shelf, to->step);
  for (int i = 0; i < to->file_count; i++) shard_file_create(a, draft, &to->files[i]);
  for (int i = 0; i < to->tensor_count; i++) convert_tensor(c, to, &to->tensors[i], draft);
  for (int i = 0; i < to->file_count; i++) sync_path(a, path_join(a, draft, to->files[i].name));
  checkpoint_write_index(a, to, program_to_keep(a, plan), draft);
  shelf_publish(a, shelf, to->step);
}

static void convert(arena *a, const ps_reshard_options *options) {
  converter c = {.arena = a};
  const ps_reshard_options *o = &c.options;
  read_options(a->context, &c.options, sizeof c.options, options);
  if (!o->from || !o->to || !o->to[0]) fail(a->context, PS_ERROR_USAGE, "resharding needs `from` and `to`");
  bool to_file = has_ending(o->to, ".safetensors");
  if (to_file && (o->plan || o->layout))
    fail(a->context, PS_ERROR_USAGE, "one .safetensors file has no layout; leave that out, or name a folder");
  c.from = checkpoint_read(a, need_checkpoint(a, o->from));
  c.chunk = arena_resize(a, NULL, 0, STREAM_BYTES);
  c.piece = arena_resize(a, NULL, 0, STREAM_BYTES);
  if (to_file)
    convert_to_file(&c);
  else
    convert_to_checkpoint(&c);
}

ps_status ps_checkpoint_reshard(ps_context *context, const ps_reshard_options *options) {
  trap t;
  if (TRAP(context, &t)) convert(&t.scratch, options);
  return trap_close(&t);
}
