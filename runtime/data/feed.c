#include "runtime/data/feed.h"

#include <inttypes.h>
#include <string.h>

#include "grammar/read.h"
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
             f->stored->start ? "" : "; text is read as bytes, which need a vocabulary of 256");
  }
}

static void fill_tokens(ps_context *context, const feed *f, uint64_t first_row, char *out) {
  uint64_t sequences = (uint64_t)((f->stored->whole.shape[0] - 1) / f->length);
  uint64_t at = first_row * (uint64_t)f->row_size;
  for (int64_t left = f->rows * f->row_size, part; left; left -= part, at += (uint64_t)part) {
    int64_t sequence = (int64_t)(at / (uint64_t)f->taken % sequences),
            within = (int64_t)(at % (uint64_t)f->taken);
    int64_t first = sequence * f->length + f->skipped + within;
    part = smaller(left, f->taken - within);
    if (f->vocabulary && first + part > TOKENS_CHECKED_FIRST) check_tokens(context, f, first, part);
    stored_read(context, f->stored, first, part, f->type->dtype, out);
    out += part * dtype_size(f->type->dtype);
  }
}

static int64_t stored_rows(const stored_tensor *t) { return t->whole.rank ? t->whole.shape[0] : 1; }

static void fill_rows(ps_context *context, const feed *f, uint64_t first_row, char *out) {
  int64_t held = stored_rows(f->stored), row = (int64_t)(first_row % (uint64_t)held);
  for (int64_t left = f->rows, part; left; left -= part, row = 0) {
    part = smaller(left, held - row);
    stored_read(context, f->stored, row * f->row_size, part * f->row_size, f->type->dtype, out);
    out += part * f->row_size * dtype_size(f->type->dtype);
  }
}

void feed_fill(ps_context *context, const feed *f, uint64_t first_row, void *out) {
  if (!f->rows || !f->row_size) return;
  switch (f->kind) {
    case FEED_ROWS: fill_rows(context, f, first_row, out); break;
    case FEED_TOKENS: fill_tokens(context, f, first_row, out); break;
    case FEED_RANDOM:
      fill_elements(&f->random, first_row * (uint64_t)f->row_size, f->rows * f->row_size, out);
      break;
  }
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
    if (f->kind != FEED_ROWS || !f->rows || stored_rows(f->stored) == f->rows) continue;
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
  const char *others = data ? tensor_set_others(a, data, inputs) : NULL;
  if (others)
    notify(a->context, PS_WARNING, (location){0}, "%s: ignoring %s, for which the program has no input",
           data->name, others);
}

static const module *whole_program(arena *a, const ps_plan *plan) {
  if (plan->kind != PLAN_OF_PROGRAM) return NULL;
  if (plan->source_module) return plan->source_module;
  return plan->source_text ? read_program(a, plan->source_text) : NULL;
}

const feed *feeds_open(arena *a, const ps_plan *plan, const held_tensors *inputs,
                       const feed_sources *sources) {
  arena *scratch = arena_new(a);
  const id_limits *limits = find_id_limits(scratch, plan, whole_program(scratch, plan));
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
