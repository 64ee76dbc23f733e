/* Kernels that index by ids or labels. Each checks all of them before it uses any. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "ir/ops/geometry.h"
#include "runtime/cpu/kernels.h"
#include "runtime/device/scalars.h"

typedef struct lookup_settings {
  const char *op_name, *ids_name;
  int ids; /* which buffer */
  dtype id_type, count_type;
  bool labels;
  int64_t limit, ignored; /* only labels can be ignored */
  pieces rows;            /* one for each id */
  int64_t width;
  table_geometry table;
} lookup_settings;

static lookup_settings lookup_settings_of(cpu_device *d, const module *m, const op *o, int ids, int64_t limit,
                                          int64_t width) {
  const type *t = arg_type(m, o, ids);
  bool labels = o->kind == OP_CROSS_ENTROPY || o->kind == OP_CROSS_ENTROPY_GRAD;
  return (lookup_settings){
      .op_name = op_info_of(o->kind)->name,
      .ids_name = arena_format(d->base.arena, "%.100s", m->values[op_args(m, o)[ids]].name),
      .ids = ids,
      .id_type = t->dtype,
      .labels = labels,
      .limit = limit,
      .ignored = labels ? op_int(o, "ignore_index") : 0,
      .rows = pieces_of(type_count(t), width),
      .width = width};
}

static int64_t id_at(const lookup_settings *s, void *const *data, int64_t i) {
  return load_integer(data[s->ids], s->id_type, i);
}

static bool check_ids(const lookup_settings *s, const kernel_call *call) {
  for (int64_t i = 0; i < s->rows.total; i++) {
    int64_t id = id_at(s, call->data, i);
    if ((id >= 0 && id < s->limit) || (s->labels && id == s->ignored)) continue;
    snprintf(call->device->failure, sizeof call->device->failure,
             "%s: %%%s holds the %s %" PRId64 ", which is out of range: the %s are 0 to %" PRId64, s->op_name,
             s->ids_name, s->labels ? "label" : "id", id, s->labels ? "classes" : "table's rows",
             s->limit - 1);
    return false;
  }
  return true;
}

static void embedding_item(const work *w, int64_t item) {
  const lookup_settings *s = w->settings;
  for (int64_t row = piece_start(s->rows, item); row < piece_end(s->rows, item); row++) {
    int64_t held = id_at(s, w->data, row) - s->table.first;
    if (held >= 0 && held < s->table.rows)
      memcpy(floats(w, 2) + row * s->width, floats(w, 0) + held * s->width, s->width * sizeof(float));
    else
      memset(floats(w, 2) + row * s->width, 0, s->width * sizeof(float));
  }
}

static bool run_embedding(const void *settings, const kernel_call *call) {
  const lookup_settings *s = settings;
  if (!check_ids(s, call)) return false;
  cpu_for_each(call, s, embedding_item, piece_count(s->rows));
  return true;
}

static lookup_settings table_settings_of(cpu_device *d, const module *m, const op *o, const type *table) {
  table_geometry held = table_geometry_of(o, table);
  lookup_settings s = lookup_settings_of(d, m, o, 1, held.limit, table->dims[1]);
  s.table = held;
  return s;
}

kernel cpu_embedding(cpu_device *d, const module *m, const op *o) {
  lookup_settings s = table_settings_of(d, m, o, arg_type(m, o, 0));
  return cpu_kernel(d, run_embedding, &s, sizeof s);
}

/* An item owns a range of the table's rows, so each row still gets its additions in order. */
static pieces table_pieces(const lookup_settings *s) {
  return (pieces){s->table.rows,
                  larger(divide_up(s->table.rows, 16), pieces_of(s->table.rows, s->width).each)};
}

static void embedding_grad_item(const work *w, int64_t item) {
  const lookup_settings *s = w->settings;
  int64_t first = piece_start(table_pieces(s), item), end = piece_end(table_pieces(s), item);
  if (!w->call->accumulate)
    memset(floats(w, 2) + first * s->width, 0, (end - first) * s->width * sizeof(float));
  for (int64_t row = 0; row < s->rows.total; row++) {
    int64_t id = id_at(s, w->data, row) - s->table.first;
    if (id < first || id >= end) continue;
    float *to = floats(w, 2) + id * s->width;
    w->routines->map(MAP_ADD, to, (map_argument){to, false},
                     (map_argument){floats(w, 0) + row * s->width, false}, s->width);
  }
}

static bool run_embedding_grad(const void *settings, const kernel_call *call) {
  if (!check_ids(settings, call)) return false;
  cpu_for_each(call, settings, embedding_grad_item, piece_count(table_pieces(settings)));
  return true;
}

kernel cpu_embedding_grad(cpu_device *d, const module *m, const op *o) {
  lookup_settings s = table_settings_of(d, m, o, written_type(m, o));
  return cpu_kernel(d, run_embedding_grad, &s, sizeof s);
}

typedef struct loss_part {
  double total;
  int64_t count;
} loss_part;

static void cross_entropy_item(const work *w, int64_t item) {
  const lookup_settings *s = w->settings;
  loss_part part = {0};
  for (int64_t row = piece_start(s->rows, item); row < piece_end(s->rows, item); row++) {
    int64_t label = id_at(s, w->data, row);
    if (label == s->ignored) continue;
    const float *logits = floats(w, 0) + row * s->width;
    softmax_terms terms = w->routines->softmax_row(NULL, logits, s->width, 1);
    part.total += log((double)terms.sum) + ((double)terms.peak - logits[label]);
    part.count++;
  }
  ((loss_part *)w->shared)[item] = part;
}

static bool run_cross_entropy(const void *settings, const kernel_call *call) {
  const lookup_settings *s = settings;
  if (!check_ids(s, call)) return false;
  cpu_for_each(call, s, cross_entropy_item, piece_count(s->rows));
  const loss_part *parts = cpu_shared(call);
  loss_part whole = {0};
  for (int64_t i = 0; i < piece_count(s->rows); i++) {
    whole.total += parts[i].total;
    whole.count += parts[i].count;
  }
  *(float *)call->data[2] = (float)whole.total;
  store_integer(call->data[3], s->count_type, 0, whole.count);
  return true;
}

kernel cpu_cross_entropy(cpu_device *d, const module *m, const op *o) {
  int64_t classes = last_dim(arg_type(m, o, 0));
  lookup_settings s = lookup_settings_of(d, m, o, 1, classes, classes);
  s.count_type = result_type(m, o, 1)->dtype;
  cpu_reserve(d, piece_count(s.rows) * (int64_t)sizeof(loss_part), 0);
  return cpu_kernel(d, run_cross_entropy, &s, sizeof s);
}

static void cross_entropy_grad_item(const work *w, int64_t item) {
  const lookup_settings *s = w->settings;
  float dtotal = *floats(w, 0);
  for (int64_t row = piece_start(s->rows, item); row < piece_end(s->rows, item); row++) {
    int64_t label = id_at(s, w->data, row);
    float *dlogits = floats(w, 3) + row * s->width;
    if (label == s->ignored) {
      memset(dlogits, 0, s->width * sizeof *dlogits);
      continue;
    }
    w->routines->softmax_row(dlogits, floats(w, 1) + row * s->width, s->width, dtotal);
    dlogits[label] -= dtotal;
  }
}

static bool run_cross_entropy_grad(const void *settings, const kernel_call *call) {
  const lookup_settings *s = settings;
  if (!check_ids(s, call)) return false;
  cpu_for_each(call, s, cross_entropy_grad_item, piece_count(s->rows));
  return true;
}

kernel cpu_cross_entropy_grad(cpu_device *d, const module *m, const op *o) {
  int64_t classes = last_dim(arg_type(m, o, 1));
  lookup_settings s = lookup_settings_of(d, m, o, 2, classes, classes);
  return cpu_kernel(d, run_cross_entropy_grad, &s, sizeof s);
}
