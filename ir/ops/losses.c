/* The cross-entropy: whole, on shards of the classes, and on a head's logits a few rows at a time. */
#include "ir/ops/losses.h"

#include "ir/ops/rules.h"

/* Checks logits and labels, which are the arguments from `first` on. Returns the loss's type. */
static type check_labels(const shape_call *call, int first) {
  type labels = *need_float(call, first, 1), loss = {.dtype = labels.dtype};
  labels.rank--;
  if (!type_same_shape(need_ids(call, first + 1), &labels))
    refuse(call, "%s and %s, but the labels must have the logits' shape without its last axis",
           describe_operand(call, first), describe_operand(call, first + 1));
  return loss;
}

static void shape_of_cross_entropy(shape_call *call) {
  call->results[0] = check_labels(call, 0);
  bool whole_count = call->given && call->given[1]->dtype == DTYPE_I64;
  call->results[1] = (type){.dtype = whole_count ? DTYPE_I64 : DTYPE_F32};
}

static void gradient_of_cross_entropy(backward_pass *b, int dy) {
  give_op(b, 0, backward_alike(b, OP_CROSS_ENTROPY_GRAD), VALUES(dy, forward_arg(b, 0), forward_arg(b, 1)));
}

static int64_t labels_of_cross_entropy(const shard_site *s, int tensor, int axis) {
  if (tensor == 0 && is_last_axis(s, tensor, axis)) return COLUMNS;
  return site_type(s, tensor)->dims[axis] % s->line.ranks ? NO_LABEL : axis; /* padding is no label */
}

static int spell_slice(decomposition *d, int x, int axis, int64_t start, int64_t end) {
  op header = op_with(d->m, op_with(d->m, op_like(OP_SLICE, &d->whole), attr_int("axis", axis)),
                      attr_int("start", start));
  return spell(d, op_with(d->m, header, attr_int("end", end)), VALUES(x));
}

static op reshape_to(const decomposition *d, const int64_t *dims, int rank) {
  return op_with(d->m, op_like(OP_RESHAPE, &d->whole), attr_ints(d->m->store, "shape", dims, rank));
}

static int spell_reshape(decomposition *d, int x, const int64_t *dims, int rank) {
  return spell(d, reshape_to(d, dims, rank), VALUES(x));
}

type terms_of_labels(const type *labels) {
  type terms = *labels;
  terms.dtype = DTYPE_F32;
  terms.dims[terms.rank++] = 2;
  return terms;
}

void spell_loss_of_terms(decomposition *d, int terms, int labels, dtype count_type) {
  int64_t rows = type_count(value_type(d->m, labels)), shards = width_of(value_type(d->m, terms)) / 2;
  terms = spell_reshape(d, terms, (int64_t[]){rows, shards, 2}, 3);
  int64_t across = 1;
  int wholes = spell_slice(d, terms, 2, 0, 1), own = spell_slice(d, terms, 2, 1, 2);
  if (shards > 1) {
    op sum = op_with(d->m, op_like(OP_SUM, &d->whole), attr_ints(d->m->store, "axes", &across, 1));
    wholes =
        spell(d, op_with(d->m, op_like(OP_LOGSUMEXP, &d->whole), attr_int("axis", across)), VALUES(wholes));
    own = spell(d, sum, VALUES(own));
  }
  int losses = spell_reshape(d, spell(d, op_like(OP_SUB, &d->whole), VALUES(wholes, own)), &rows, 1);
  op cast = op_like(OP_CAST, &d->whole);
  labels =
      spell(d, op_with(d->m, cast, attr_string("to", "i64")), VALUES(spell_reshape(d, labels, &rows, 1)));
  int counts = spell_comparison(d, labels, "ne",
                                spell_number(d, attr_int(NULL, op_int(&d->whole, "ignore_index")), labels));
  losses = spell(d, op_like(OP_WHERE, &d->whole),
                 VALUES(counts, losses, spell_number(d, attr_int(NULL, 0), losses)));
  counts = spell(d, op_with(d->m, cast, attr_string("to", dtype_name(count_type))), VALUES(counts));
  spell_result(d, 0, op_like(OP_SUM, &d->whole), VALUES(losses));
  spell_result(d, 1, op_like(OP_SUM, &d->whole), VALUES(counts));
}

/* On shards of the classes, the ranks exchange two numbers a row. */
static int emit_cross_entropy(shard_site *s) {
  const value *own = &s->source->values[s->op->first_result];
  const char *names[] = {own[0].name, own[1].name};
  if (type_same_shape(value_type(s->out, s->args[1]), site_type(s, 1)) &&
      s->size == width_of(site_type(s, 0))) {
    int results[2];
    decomposition d = {s->out, *s->op, s->args, names, results, 0};
    int place = add_own_numbers(s, s->line.ranks);
    int each = spell_number(&d, attr_int(NULL, shard_ceiling(s->size, s->line.ranks)), place);
    int first = spell(&d, op_like(OP_MUL, s->op), VALUES(place, each));
    op header = op_with(s->out, part_of(&d, OP_CLASS_TERMS), attr_int("size", s->size));
    type all = terms_of_labels(site_type(s, 1));
    all.dims[all.rank - 1] *= s->line.ranks;
    int terms =
        add_redistribute(s->out, s->op, s->line, spell(&d, header, VALUES(s->args[0], s->args[1], first)),
                         &all, all.rank - 1, SPREAD_WHOLE, step_name(s, "terms"));
    spell_loss_of_terms(&d, terms, s->args[1], own[1].type->dtype);
    s->result = SPREAD_WHOLE;
    return results[0];
  }
  names[0] = s->name;
  names[1] = step_name(s, "count");
  return build_op(s->out,
                  &(op_draft){*s->op, s->args, 2, names, 2, (const type *[]){own[0].type, own[1].type}});
}

static const attr_spec loss_attrs[] = {OPTIONAL("ignore_index", ATTR_INT, -100), {0}};

DEFINE_OP(CROSS_ENTROPY, "cross_entropy", 2, 2, 2, .attrs = loss_attrs, .infer = shape_of_cross_entropy,
          .gradient = gradient_of_cross_entropy,
          .sharding = {labels_of_cross_entropy, emit_cross_entropy, RULE_SUMS | RULE_PADDED | RULE_MASKS});

static void shape_of_cross_entropy_grad(shape_call *call) {
  type loss = check_labels(call, 1);
  need_type(call, 0, &loss);
  call->results[0] = *operand(call, 1);
}

DEFINE_OP(CROSS_ENTROPY_GRAD, "cross_entropy_grad", 3, 3, 1, .traits = TRAITS_OF_GRAD, .attrs = loss_attrs,
          .infer = shape_of_cross_entropy_grad);

static const type first_class_type = {.dtype = DTYPE_I64, .rank = 1, .dims = {1}};

static const attr_spec terms_attrs[] = {
    OPTIONAL("ignore_index", ATTR_INT, -100), NEEDED_IN("size", ATTR_INT, 0, 1e15), {0}};

static void shape_of_class_terms(shape_call *call) {
  check_labels(call, 0);
  need_type(call, 2, &first_class_type);
  call->results[0] = terms_of_labels(operand(call, 1));
}

static void gradient_of_class_terms(backward_pass *b, int dy) {
  give_op(b, 0, backward_alike(b, OP_CLASS_TERMS_GRAD),
          VALUES(dy, forward_arg(b, 0), forward_arg(b, 1), forward_arg(b, 2)));
}

DEFINE_OP(CLASS_TERMS, "class_terms", 3, 3, 1, .attrs = terms_attrs, .infer = shape_of_class_terms,
          .gradient = gradient_of_class_terms);

static void shape_of_class_terms_grad(shape_call *call) {
  check_labels(call, 1);
  type terms = terms_of_labels(operand(call, 2));
  need_type(call, 0, &terms);
  need_type(call, 3, &first_class_type);
  call->results[0] = *operand(call, 1);
}

DEFINE_OP(CLASS_TERMS_GRAD, "class_terms_grad", 4, 4, 1, .traits = TRAITS_OF_GRAD, .attrs = terms_attrs,
          .infer = shape_of_class_terms_grad);

/* Each chunk passes over the head's weight and its gradient again, so none is small. */
enum { MOST_CHUNKS = 8, LEAST_CHUNK_ROWS = 256, LEAST_CHUNK_LOGITS = 1 << 23 };

int count_head_chunks(int64_t rows, int64_t classes) {
  int chunks = MOST_CHUNKS;
  while (chunks > 1 && (rows / chunks < LEAST_CHUNK_ROWS ||
                        (double)rows * (double)classes < (double)chunks * LEAST_CHUNK_LOGITS))
    chunks--;
  return chunks;
}

static void shape_of_head_terms(shape_call *call) {
  const type *x = need_float(call, 0, 1), *w = need_float(call, 1, 2);
  type rows = *x;
  rows.rank--;
  need_type(call, 1, &(type){.dtype = x->dtype, .rank = 2, .dims = {w->dims[0], width_of(x)}});
  if (!type_same_shape(need_ids(call, 2), &rows) || !type_count(&rows))
    refuse(call, "%s, but must have a label for each of some rows", describe_operand(call, 2));
  need_type(call, 3, &first_class_type);
  if (call->arg_count == 5) need_type(call, 4, &(type){.dtype = x->dtype, .rank = 1, .dims = {w->dims[0]}});
  call->results[0] = terms_of_labels(&rows);
}

typedef struct head {
  decomposition *d;
  int x, labels; /* with one axis of rows */
  int64_t rows;
  int chunks;
} head;

static head open_head(decomposition *d) {
  int64_t dims[] = {type_count(value_type(d->m, d->args[2])), width_of(value_type(d->m, d->args[0]))};
  head h = {.d = d, .rows = dims[0]};
  h.chunks = count_head_chunks(h.rows, value_type(d->m, d->args[1])->dims[0]);
  h.x = spell_reshape(d, d->args[0], dims, 2);
  h.labels = spell_reshape(d, d->args[2], dims, 1);
  return h;
}

static int chunk_of(const head *h, int v, int chunk) {
  return spell_slice(h->d, v, 0, h->rows * chunk / h->chunks, h->rows * (chunk + 1) / h->chunks);
}

static int spell_logits(decomposition *d, int x) {
  type logits = *value_type(d->m, x);
  logits.dims[1] = value_type(d->m, d->args[1])->dims[0];
  int args[] = {x, d->args[1], d->args[d->whole.arg_count - 1]};
  return spell_as(d, op_like(OP_LINEAR, &d->whole), args, d->whole.arg_count - 2, &logits);
}

static void decompose_head_terms(decomposition *d) {
  head h = open_head(d);
  int parts[MOST_CHUNKS];
  for (int i = 0; i < h.chunks; i++) {
    int logits = spell_logits(d, chunk_of(&h, h.x, i));
    parts[i] = spell(d, part_of(d, OP_CLASS_TERMS), VALUES(logits, chunk_of(&h, h.labels, i), d->args[3]));
  }
  type terms = terms_of_labels(value_type(d->m, d->args[2]));
  spell_result(d, 0, reshape_to(d, terms.dims, terms.rank),
               VALUES(spell(d, op_like(OP_CONCAT, &d->whole), parts, h.chunks)));
}

/* Each chunk's logits are made again. */
static void gradient_of_head_terms(backward_pass *b, int dy) {
  int args[5] = {0}, parts[MOST_CHUNKS];
  for (int i = 0; i < b->forward.arg_count; i++) args[i] = forward_arg(b, i);
  const char *name = gradient_name(b, 0);
  decomposition d = {b->m, b->forward, args, &name, NULL, 0};
  head h = open_head(&d);
  dy = spell_reshape(&d, dy, (int64_t[]){h.rows, 2}, 2);
  for (int i = 0; i < h.chunks; i++) {
    int x = chunk_of(&h, h.x, i), logits = spell_logits(&d, x), dterms = chunk_of(&h, dy, i);
    int dlogits =
        spell_as(&d, part_of(&d, OP_CLASS_TERMS_GRAD),
                 VALUES(dterms, logits, chunk_of(&h, h.labels, i), args[3]), value_type(b->m, logits));
    if (wants_gradient(b, 0))
      parts[i] = spell_as(&d, backward_op(b, OP_LINEAR_GRAD), VALUES(dlogits, args[1]), value_type(b->m, x));
    give_part(b, 1, backward_op(b, OP_LINEAR_GRAD_WEIGHT), VALUES(dlogits, x), i, h.chunks);
    give_part(b, 4, backward_op(b, OP_SUM_TO), VALUES(dlogits), i, h.chunks);
  }
  if (wants_gradient(b, 0)) gradient_of_reshape(b, spell(&d, backward_op(b, OP_CONCAT), parts, h.chunks));
}

static double flops_of_head_terms(const module *m, const op *o) {
  return 2 * (double)type_count(arg_type(m, o, 0)) * (double)arg_type(m, o, 1)->dims[0];
}

DEFINE_OP(HEAD_TERMS, "head_terms", 4, 5, 1, .attrs = terms_attrs, .infer = shape_of_head_terms,
          .gradient = gradient_of_head_terms, .flops = flops_of_head_terms,
          .decompose = decompose_head_terms);
