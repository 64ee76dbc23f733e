#include "runtime/data/feed.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/data/id_limits.h"

/* So many tokens are checked before the first step, and the others as they are read. */
enum { TOKENS_CHECKED_FIRST = 1 << 22, TOKEN_BLOCK = 1024 };

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static void check_tokens(ps_context *context, const feed *f, int64_t first, int64_t count) {
  int64_t ids[TOKEN_BLOCK];
  for (int64_t done = 0; done < count; done += TOKEN_BLOCK) {
    int64_t part = smaller(count - done, TOKEN_BLOCK);
    stored_read(context, f->stored, first + done, part, DTYPE_I64, ids);
    for (int64_t i = 0; i < part; i++)
      if (ids[i] < 0 || ids[i] >= f->vocabulary)
        fail(context, PS_ERROR_INPUT,
             "%s: token %" PRId64 " has the id %" PRId64 ", outside the program's vocabulary of %" PRId64
             "%s",
             f->stored->source->name, first + done + i, ids[i], f->vocabulary,
             f->stored->encoding->bits > 8 ? "" : "; text is read as bytes, which need a vocabulary of 256");
  }
}

static int64_t stored_rows(const stored_tensor *t) { return t->whole.rank ? t->whole.shape[0] : 1; }
int64_t feed_source_size(const feed *f) { return stored_rows(f->stored); }
bool feed_is_constant(const feed *f) { return f->kind == FEED_ROWS && stored_rows(f->stored) == f->rows; }
bool is_learning_rate(const char *name) { return strncmp(name, "learning_rate", 13) == 0; }

/* The sequences from the start come first. Each later round is from token 0. */
static int64_t start_of_sequence(const feed *f, uint64_t sequence) {
  int64_t usable = feed_source_size(f) - f->beyond;
  uint64_t at_first = f->start < usable ? (uint64_t)((usable - f->start) / f->length) : 0;
  if (sequence < at_first) return f->start + (int64_t)sequence * f->length;
  return (int64_t)((sequence - at_first) % (uint64_t)(usable / f->length)) * f->length;
}

static void read_tokens(ps_context *context, const feed *f, uint64_t at, int64_t count, char *out) {
  for (int64_t left = count, part; left; left -= part, at += (uint64_t)part) {
    int64_t within = (int64_t)(at % (uint64_t)f->taken);
    int64_t first = start_of_sequence(f, at / (uint64_t)f->taken) + f->skipped + within;
    part = smaller(left, f->taken - within);
    if (f->vocabulary && first + part > TOKENS_CHECKED_FIRST) check_tokens(context, f, first, part);
    stored_read(context, f->stored, first, part, f->type->dtype, out);
    out += part * dtype_size(f->type->dtype);
  }
}

static void read_rows(ps_context *context, const feed *f, uint64_t first, int64_t count, char *out) {
  int64_t held = box_count(&f->stored->whole), at = (int64_t)(first % (uint64_t)held);
  for (int64_t left = count, part; left; left -= part, at = 0) {
    part = smaller(left, held - at);
    stored_read(context, f->stored, at, part, f->type->dtype, out);
    out += part * dtype_size(f->type->dtype);
  }
}

void feed_read(ps_context *context, const feed *f, uint64_t first, int64_t count, void *out) {
  if (!count) return;
  uint64_t from_start = (uint64_t)f->start * (uint64_t)f->row_size + first;
  switch (f->kind) {
    case FEED_ROWS: read_rows(context, f, from_start, count, out); break;
    case FEED_TOKENS: read_tokens(context, f, first, count, out); break;
    case FEED_RANDOM: fill_elements(&f->random, from_start, count, out); break;
  }
}

int64_t feed_place_after(const feed *f, uint64_t rows) {
  if (!rows) return f->start;
  if (f->kind == FEED_TOKENS)
    return start_of_sequence(f, rows * (uint64_t)f->row_size / (uint64_t)f->taken - 1) + f->length;
  uint64_t last = (uint64_t)f->start + rows - 1;
  return (int64_t)(f->kind == FEED_ROWS ? last % (uint64_t)stored_rows(f->stored) : last) + 1;
}

static bool has_rows_of(const stored_tensor *t, const type *input) {
  if (!input->rank) return t->whole.rank <= 1;
  return t->whole.rank == input->rank &&
         !memcmp(t->whole.shape + 1, input->dims + 1, (size_t)(input->rank - 1) * sizeof *input->dims);
}

static void take_rows(arena *a, feed *f, const stored_tensor *t) {
  const char *fault = NULL;
  if (!has_rows_of(t, f->type))
    fault = f->type->rank ? "they may differ only along axis 0" : "give it one value for each micro-batch";
  else if (!encoding_converts(t->encoding, f->type->dtype))
    fault = "convert it to that type";
  else if (!stored_rows(t) && f->rows)
    fault = "it needs at least one row";
  if (fault)
    fail(a->context, PS_ERROR_INPUT, "%s: %s is %s, but the program's input is %s; %s", t->source->name,
         t->name, describe_stored(a, t), describe_type(a, f->type), fault);
  f->kind = FEED_ROWS;
  f->stored = t;
}

static void take_tokens(arena *a, feed *f, const type *tokens, const stored_tensor *file) {
  int64_t count = type_count(tokens), mine = type_count(f->type);
  if (!tokens->rank || !count || dtype_is_float(f->type->dtype) || f->type->dtype == DTYPE_BOOL)
    fail(a->context, PS_ERROR_INPUT, "tokens need integer inputs such as i64[batch, time], but %%%s is %s",
         f->name, describe_type(a, f->type));
  f->kind = FEED_TOKENS;
  f->stored = file;
  f->beyond = 1;
  f->length = tokens->dims[tokens->rank - 1];
  f->taken = mine == count ? f->length : 1;
  f->skipped = f->type == tokens ? 0 : f->length + 1 - f->taken;
  if (mine != count && mine != count / f->length)
    fail(a->context, PS_ERROR_INPUT,
         "%%tokens is %s and %%labels is %s; there must be one label for each token, or for each sequence",
         describe_type(a, tokens), describe_type(a, f->type));
  if (file->whole.shape[0] <= f->length)
    fail(a->context, PS_ERROR_INPUT,
         "%s has %" PRId64 " tokens, but one sequence with its labels takes %" PRId64, file->source->name,
         file->whole.shape[0], f->length + 1);
  if (f->vocabulary) check_tokens(a->context, f, 0, smaller(file->whole.shape[0], TOKENS_CHECKED_FIRST));
}

static void take_random(arena *a, feed *f, id_limit limit, uint64_t seed) {
  bool whole_numbers = limit.safe || !dtype_is_float(f->type->dtype);
  f->kind = FEED_RANDOM;
  f->random = fill_rule_new(a->context, whole_numbers ? FILL_BELOW : FILL_UNIFORM,
                            limit.safe ? (double)limit.safe : 2, f->type->dtype, seed, f->name);
}

static noreturn void fail_for_no_source(arena *a, const feed *f, const feed_sources *sources) {
  const char *wanted = describe_type(a, f->type);
  if (!sources->data)
    fail(a->context, sources->tokens ? PS_ERROR_INPUT : PS_ERROR_USAGE,
         "the input %%%s (%s) has no data; give --data FILE%s or --data random", f->name, wanted,
         sources->tokens ? "" : ", --tokens FILE");
  const char *held = tensor_set_others(a, sources->data, NULL);
  fail(a->context, PS_ERROR_INPUT, "%s has no tensor for the input %%%s (%s); it holds %s",
       sources->data->name, f->name, wanted, held ? held : "none");
}

/* Tensors that wrap round at different times would pair rows with the wrong labels. One that holds exactly a
 * micro-batch, such as a mask, is the same every time. */
static void check_rows_stay_paired(arena *a, const feed *feeds, int count) {
  const feed *first = NULL;
  for (const feed *f = feeds; f != feeds + count; f++) {
    if (f->kind != FEED_ROWS || !f->rows || feed_is_constant(f)) continue;
    if (!first) first = f;
    if ((double)stored_rows(f->stored) / (double)f->rows !=
        (double)stored_rows(first->stored) / (double)first->rows)
      fail(a->context, PS_ERROR_INPUT,
           "%s: %s has %" PRId64 " rows and %s has %" PRId64 ", and a micro-batch takes %" PRId64
           " and %" PRId64 ", so they would fall out of step; give both the same number of examples",
           f->stored->source->name, first->name, stored_rows(first->stored), f->name, stored_rows(f->stored),
           first->rows, f->rows);
  }
}

static void warn_of_unused_data(arena *a, const tensor_set *data, const name_map *inputs) {
  name_map known = {.arena = a};
  for (int i = 0; data && i < data->count; i++)
    if (is_learning_rate(data->items[i].name) || name_map_get(inputs, data->items[i].name) >= 0)
      name_map_add(&known, data->items[i].name, 0);
  const char *others = data ? tensor_set_others(a, data, &known) : NULL;
  if (others)
    notify(a->context, PS_WARNING, (location){0}, "%s: ignoring %s, for which the program has no input",
           data->name, others);
}

feed *feeds_open(arena *a, const ps_plan *plan, const module *whole, const held_tensors *inputs,
                 const feed_sources *sources) {
  arena *scratch = arena_new(a);
  const id_limits *limits = find_id_limits(scratch, plan, whole);
  const held_tensor *tokens = held_tensor_named(inputs, "tokens");
  if (sources->tokens && !tokens)
    fail(a->context, PS_ERROR_INPUT,
         "tokens go to the inputs %%tokens and %%labels, but the program uses no %%tokens; rename its input, "
         "or "
         "give --data");
  feed *feeds = arena_alloc(a, (size_t)inputs->count, sizeof *feeds);
  for (int i = 0; i < inputs->count; i++) {
    const type *t = &inputs->items[i].whole;
    feed *f = &feeds[i];
    *f = (feed){.name = inputs->items[i].name, .type = t, .rows = t->rank ? t->dims[0] : 1};
    f->row_size = type_extent(t, 1, t->rank);
    f->vocabulary = id_limit_of(limits, f->name).valid;
    const stored_tensor *stored = tensor_set_find(sources->data, f->name);
    if (sources->tokens && (t == &tokens->whole || strcmp(f->name, "labels") == 0))
      take_tokens(a, f, &tokens->whole, sources->tokens);
    else if (stored)
      take_rows(a, f, stored);
    else if (sources->random)
      take_random(a, f, id_limit_of(limits, f->name), sources->seed);
    else
      fail_for_no_source(a, f, sources);
  }
  check_rows_stay_paired(a, feeds, inputs->count);
  warn_of_unused_data(scratch, sources->data, &limits->by_name);
  arena_free(scratch);
  return feeds;
}
