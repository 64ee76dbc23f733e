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
  bool labels, by_terms;
  int64_t limit, ignored; /* only labels can be ignored */
  pieces rows;            /* one for each id */
  int64_t width;
  table_geometry table;
} lookup_settings;

static lookup_settings lookup_settings_of(cpu_device *d, const module *m, const op *o, int ids, int64_t limit,
                                          int64_t width) {
  const type *t = arg_type(m, o, ids);
  bool labels = op_attr_spec(o->kind, "ignore_index");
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
    reals y = reals_at(w, 2, row * s->width);
    if (held >= 0 && held < s->table.rows)
      copy_reals(w, y, reals_at(w, 0, held * s->width), s->width);
    else
      memset(y.data, 0, bytes_in(y, s->width));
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
  reals own = reals_at(w, 2, first * s->width);
  if (!w->call->accumulate) memset(own.data, 0, bytes_in(own, (end - first) * s->width));
  for (int64_t row = 0; row < s->rows.total; row++) {
    int64_t id = id_at(s, w->data, row) - s->table.first;
    if (id < first || id >= end) continue;
    w->routines->add_scaled(reals_at(w, 2, id * s->width), reals_at(w, 0, row * s->width), 1, s->width);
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
    reals logits = reals_at(w, 0, row * s->width);
    softmax_terms terms = w->routines->softmax_row(as_reals(NULL), logits, s->width, 1);
    part.total += log((double)terms.sum) + ((double)terms.peak - real_at(logits, label));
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
  set_real(reals_in(call, 2, 0), 0, (float)whole.total);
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

/* Which of the classes the logits have. Any others in a row are padding. */
static table_geometry own_classes(const work *w) {
  const lookup_settings *s = w->settings;
  int64_t first = s->by_terms ? smaller(larger(*(const int64_t *)w->data[s->ids + 1], 0), s->limit) : 0;
  return (table_geometry){first, smaller(s->width, s->limit - first), s->limit};
}

static void class_terms_item(const work *w, int64_t item) {
  const lookup_settings *s = w->settings;
  table_geometry own = own_classes(w);
  for (int64_t row = piece_start(s->rows, item); row < piece_end(s->rows, item); row++) {
    int64_t label = id_at(s, w->data, row);
    reals logits = reals_at(w, 0, row * s->width), y = reals_at(w, 3, 2 * row);
    bool counts = label != s->ignored, is_own = counts && label >= own.first && label - own.first < own.rows;
    softmax_terms terms =
        counts ? w->routines->softmax_row(as_reals(NULL), logits, own.rows, 1) : (softmax_terms){0, 1};
    set_real(y, 0, terms.peak == -INFINITY ? -INFINITY : (float)(log((double)terms.sum) + terms.peak));
    set_real(y, 1, is_own ? real_at(logits, label - own.first) : 0);
  }
}

static void loss_grad_item(const work *w, int64_t item) {
  const lookup_settings *s = w->settings;
  table_geometry own = own_classes(w);
  for (int64_t row = piece_start(s->rows, item); row < piece_end(s->rows, item); row++) {
    int64_t label = id_at(s, w->data, row);
    reals logits = reals_at(w, 1, row * s->width), dlogits = reals_at(w, 3 + s->by_terms, row * s->width);
    reals given = reals_at(w, 0, s->by_terms ? 2 * row : 0);
    float for_all = real_at(given, 0), for_label = s->by_terms ? real_at(given, 1) : -for_all;
    int64_t classes = label == s->ignored ? 0 : own.rows;
    softmax_terms terms = w->routines->softmax_row(dlogits, logits, classes, for_all);
    if (terms.peak == -INFINITY && s->by_terms) classes = 0; /* the other shards have all the weight */
    memset(reals_from(dlogits, classes).data, 0, bytes_in(dlogits, s->width - classes));
    if (label < own.first || label - own.first >= classes) continue;
    float weight = expf(real_at(logits, label - own.first) - terms.peak) / terms.sum;
    set_real(dlogits, label - own.first, weight * for_all + for_label);
  }
}

static bool run_rows(const void *settings, const kernel_call *call) {
  const lookup_settings *s = settings;
  if (!check_ids(s, call)) return false;
  cpu_for_each(call, s, s->ids == 1 ? class_terms_item : loss_grad_item, piece_count(s->rows));
  return true;
}

/* The logits are the argument before the labels. */
static kernel by_rows(cpu_device *d, const module *m, const op *o, int labels) {
  int64_t classes = last_dim(arg_type(m, o, labels - 1));
  lookup_settings s =
      lookup_settings_of(d, m, o, labels, op_attr(o, "size") ? op_int(o, "size") : classes, classes);
  s.by_terms = o->kind != OP_CROSS_ENTROPY_GRAD;
  return cpu_kernel(d, run_rows, &s, sizeof s);
}

kernel cpu_class_terms(cpu_device *d, const module *m, const op *o) { return by_rows(d, m, o, 1); }
kernel cpu_loss_grad(cpu_device *d, const module *m, const op *o) { return by_rows(d, m, o, 2); }
