#include <inttypes.h>

#include "ir/dialect.h"
#include "runtime/checkpoint/index.h"
#include "runtime/tensors/checksum.h"
#include "runtime/tensors/folder.h"
#include "runtime/tensors/safetensors.h"

static void add_tensors(arena *a, checkpoint *c, const held_tensors *held, bool is_state, int *file_of_rank) {
  for (const held_tensor *from = held->items; from != held->items + held->count; from++) {
    if (name_map_add(&c->by_name, from->name, c->tensor_count) != c->tensor_count)
      fail(a->context, PS_ERROR_INPUT, "%%%s names both a parameter and a state; rename one", from->name);
    sharded_tensor *t = &c->tensors[c->tensor_count++];
    *t = (sharded_tensor){from->name, from->whole, is_state, NULL, 0};
    for (const holding *h = from->holdings; h != from->holdings + from->holding_count; h++) {
      if (!h->primary) continue;
      if (file_of_rank[h->rank] < 0) {
        file_of_rank[h->rank] = c->file_count;
        c->files[c->file_count++] =
            (shard_file){arena_format(a, "rank-%05d.safetensors", h->rank), .writer = h->rank};
      }
      c->files[file_of_rank[h->rank]].shard_count++;
      t->shards = arena_grow(a, t->shards, (size_t)t->shard_count, sizeof *t->shards);
      t->shards[t->shard_count++] = (shard){.file = file_of_rank[h->rank], .part = h->part};
    }
  }
}

static void lay_out_files(arena *a, checkpoint *c) {
  arena *scratch = arena_new(a);
  safetensors_entry **entries = arena_alloc(scratch, (size_t)c->file_count, sizeof *entries);
  int *counts = arena_ints(scratch, (size_t)c->file_count, 0);
  for (int f = 0; f < c->file_count; f++)
    entries[f] = arena_alloc(scratch, (size_t)c->files[f].shard_count, sizeof **entries);
  for (const sharded_tensor *t = c->tensors; t != c->tensors + c->tensor_count; t++)
    for (int i = 0; i < t->shard_count; i++) {
      int f = t->shards[i].file;
      entries[f][counts[f]++] = (safetensors_entry){t->name, box_type(&t->shards[i].part, t->whole.dtype), 0};
    }
  for (int f = 0; f < c->file_count; f++) {
    safetensors_layout layout = safetensors_lay_out(a, entries[f], counts[f]);
    c->files[f].header = layout.header;
    c->files[f].header_bytes = layout.header_bytes;
    c->files[f].bytes = layout.file_bytes;
  }
  for (const sharded_tensor *t = c->tensors; t != c->tensors + c->tensor_count; t++)
    for (int i = 0; i < t->shard_count; i++) t->shards[i].start = entries[t->shards[i].file]++->start;
  arena_free(scratch);
}

checkpoint *checkpoint_lay_out(arena *a, const catalog *held, int rank_count) {
  checkpoint *c = arena_alloc(a, 1, sizeof *c);
  c->by_name.arena = a;
  c->tensors =
      arena_alloc(a, (size_t)held->parameters.count + (size_t)held->states.count, sizeof *c->tensors);
  c->files = arena_alloc(a, (size_t)rank_count, sizeof *c->files);
  int *file_of_rank = arena_ints(a, (size_t)rank_count, -1);
  add_tensors(a, c, &held->parameters, false, file_of_rank);
  add_tensors(a, c, &held->states, true, file_of_rank);
  lay_out_files(a, c);
  return c;
}

static uint64_t checksum_of_shard(arena *a, const checkpoint *c, const sharded_tensor *t, const shard *s) {
  const char *line = arena_format(a, "%s %s %s %016" PRIx64, t->is_state ? "optimizer_state" : "parameter",
                                  t->name, c->files[s->file].name, s->checksum);
  for (int axis = 0; axis < s->part.rank; axis++)
    line = arena_format(a, "%s %" PRId64, line, s->part.offset[axis]);
  return checksum_of_text(line);
}

uint64_t checkpoint_checksum(arena *a, const checkpoint *c) {
  arena *scratch = arena_new(a);
  uint64_t sum = checksum_of_text(arena_format(scratch, "step %" PRId64 " %" PRIu64, c->step, c->seed));
  for (int i = 0; i < c->position_count; i++)
    sum += checksum_of_text(
        arena_format(scratch, "input %s %" PRId64, c->positions[i].input, c->positions[i].rows));
  for (const sharded_tensor *t = c->tensors; t != c->tensors + c->tensor_count; t++)
    for (int i = 0; i < t->shard_count; i++) sum += checksum_of_shard(scratch, c, t, &t->shards[i]);
  arena_free(scratch);
  return sum;
}

uint64_t sources_checksum(arena *a, const checkpoint *c) {
  uint64_t sum = 0;
  for (const data_position *p = c->positions; p != c->positions + c->position_count; p++)
    if (p->source)
      sum += checksum_of_text(arena_format(a, "source %s %s %" PRId64 " %" PRId64 " %016" PRIx64, p->input,
                                           p->source, p->next, p->size, p->contents));
  return sum;
}

static void write_numbers(writer *out, const char *key, const int64_t *numbers, int count) {
  write_format(out, "\"%s\": [", key);
  for (int i = 0; i < count; i++) write_format(out, "%s%" PRId64, i ? ", " : "", numbers[i]);
  write_text(out, "], ");
}

static void write_key(writer *out, int index, const char *key) {
  write_text(out, index ? ",\n  " : "\n  ");
  write_json_string(out, key);
  write_text(out, ": ");
}

static void write_tensor(writer *out, const checkpoint *c, const sharded_tensor *t) {
  write_format(out, "{\"kind\": \"%s\", \"type\": \"%s\", ", t->is_state ? "optimizer_state" : "parameter",
               dtype_name(t->whole.dtype));
  write_numbers(out, "shape", t->whole.dims, t->whole.rank);
  write_text(out, "\"shards\": [");
  for (int i = 0; i < t->shard_count; i++) {
    const shard *s = &t->shards[i];
    write_format(out, "%s\n   {\"file\": \"%s\", ", i ? "," : "", c->files[s->file].name);
    write_numbers(out, "offset", s->part.offset, s->part.rank);
    write_numbers(out, "shape", s->part.shape, s->part.rank);
    write_format(out, "\"checksum\": \"%016" PRIx64 "\"}", s->checksum);
  }
  write_text(out, "]}");
}

static void write_sources(writer *out, const checkpoint *c) {
  write_format(out, " \"data_checksum\": \"%016" PRIx64 "\",\n \"data_sources\": {",
               sources_checksum(out->arena, c));
  for (int i = 0, written = 0; i < c->position_count; i++) {
    const data_position *p = &c->positions[i];
    if (!p->source) continue;
    write_key(out, written++, p->input);
    write_text(out, "{\"kind\": ");
    write_json_string(out, p->source);
    write_format(out, ", \"next\": %" PRId64 ", \"size\": %" PRId64 ", \"contents\": \"%016" PRIx64 "\"}",
                 p->next, p->size, p->contents);
  }
}

static void write_index(writer *out, const checkpoint *c, uint64_t sum) {
  write_format(out, "{\"format\": \"%s\", \"version\": %d,\n", CHECKPOINT_FORMAT, CHECKPOINT_VERSION);
  write_format(out, " \"checksum\": \"%016" PRIx64 "\",\n", sum);
  /* The seed is a string, since a JSON number holds only 53 bits. */
  write_format(out, " \"step\": %" PRId64 ", \"seed\": \"%" PRIu64 "\",\n \"data_position\": {", c->step,
               c->seed);
  for (int i = 0; i < c->position_count; i++) {
    write_key(out, i, c->positions[i].input);
    write_int(out, c->positions[i].rows);
  }
  write_text(out, "},\n");
  write_sources(out, c);
  write_text(out, "},\n \"files\": {");
  for (int i = 0; i < c->file_count; i++) {
    write_key(out, i, c->files[i].name);
    write_format(out, "{\"bytes\": %" PRId64 "}", c->files[i].bytes);
  }
  write_text(out, "},\n \"tensors\": {");
  for (int i = 0; i < c->tensor_count; i++) {
    write_key(out, i, c->tensors[i].name);
    write_tensor(out, c, &c->tensors[i]);
  }
  write_text(out, "}}\n");
}

const source *program_to_keep(arena *a, const ps_plan *plan) {
  if (plan->kind != PLAN_OF_PROGRAM) return NULL;
  if (!plan->source_module) return plan->source_text;
  writer out = {.arena = a};
  plan->source_module->dialect->print(&out, plan->source_module);
  source printed = {PROGRAM_NAME, writer_text(&out), 0};
  printed.length = out.length;
  return arena_copy(a, &printed, 1, sizeof printed);
}

void checkpoint_write_index(arena *a, const checkpoint *c, const source *program, const char *folder) {
  arena *scratch = arena_new(a);
  if (program) {
    output_file *file = output_open(scratch, path_join(scratch, folder, PROGRAM_NAME));
    output_write(file, program->text, program->length);
    output_commit(file);
  }
  ps_output output = {.path = path_join(scratch, folder, INDEX_NAME)};
  writer *out = writer_open(scratch, &output);
  write_index(out, c, checkpoint_checksum(scratch, c));
  writer_close(out);
  arena_free(scratch);
}
