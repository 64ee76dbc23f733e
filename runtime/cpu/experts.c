/* Kernels that route tokens to experts and back. Argument 1 holds the slots, in all but route itself. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "ir/ops/routing.h"
#include "runtime/cpu/kernels.h"
#include "runtime/device/top_k.h"

typedef struct routing_settings {
  routing_geometry g;
  const char *op_name, *slots_name;
  int result; /* which buffer */
  item_function *each;
  pieces work;
} routing_settings;

static void choose_item(const work *w, int64_t item) {
  const routing_settings *s = w->settings;
  for (int64_t token = piece_start(s->work, item); token < piece_end(s->work, item); token++)
    choose_experts(reals_at(w, 0, token * s->g.experts), s->g.experts,
                   (int64_t *)w->data[2] + token * s->g.choices, s->g.choices);
}

/* Every token's first choice is seated before any second choice. */
static bool run_route(const void *settings, const kernel_call *call) {
  const routing_settings *s = settings;
  cpu_for_each(call, s, choose_item, piece_count(s->work));
  reals scores = reals_in(call, 0, 0), gates = reals_in(call, 1, 0);
  int64_t *slots = call->data[2], *seated = memset(cpu_shared(call), 0, s->g.experts * sizeof *seated);
  for (int64_t choice = 0; choice < s->g.choices; choice++)
    for (int64_t token = 0; token < s->g.tokens; token++) {
      int64_t at = token * s->g.choices + choice, expert = slots[at];
      bool has_room = seated[expert] < s->g.capacity;
      set_real(gates, at, has_room ? real_at(scores, token * s->g.experts + expert) : 0);
      slots[at] = has_room ? expert * s->g.capacity + seated[expert]++ : -1;
    }
  return true;
}

kernel cpu_route(cpu_device *d, const module *m, const op *o) {
  routing_settings s = {.g = routing_geometry_of(m, o)};
  s.work = pieces_of(s.g.tokens, s.g.experts * s.g.choices);
  cpu_reserve(d, s.g.experts * (int64_t)sizeof(int64_t), 0);
  return cpu_kernel(d, run_route, &s, sizeof s);
}

static int64_t slot_at(const work *w, int64_t at) { return ((const int64_t *)w->data[1])[at]; }

/* Adds row `from` of argument 0 to row `to` of the result, times the gate at `at` if there are gates. */
static void add_row(const work *w, int64_t to, int64_t from, int64_t at) {
  const routing_settings *s = w->settings;
  float gate = s->result == 3 ? real_at(reals_at(w, 2, 0), at) : 1;
  w->routines->add_scaled(reals_at(w, s->result, to * s->g.width), reals_at(w, 0, from * s->g.width), gate,
                          s->g.width);
}

static void clear_piece(const work *w, int64_t item, int64_t width) {
  const routing_settings *s = w->settings;
  reals piece = reals_at(w, s->result, piece_start(s->work, item) * width);
  memset(piece.data, 0, bytes_in(piece, piece_size(s->work, item) * width));
}

/* An item owns a range of slots, so that one which is named twice gets its additions in order. */
static void dispatch_item(const work *w, int64_t item) {
  const routing_settings *s = w->settings;
  int64_t first = piece_start(s->work, item), end = piece_end(s->work, item);
  clear_piece(w, item, s->g.width);
  for (int64_t at = 0; at < s->g.tokens * s->g.choices; at++)
    if (slot_at(w, at) >= first && slot_at(w, at) < end) add_row(w, slot_at(w, at), at / s->g.choices, at);
}

static void add_dot(const work *w, int64_t token, int64_t slot, int64_t at) {
  int64_t width = ((const routing_settings *)w->settings)->g.width;
  double sum = 0;
  for (int64_t i = 0; i < width; i++)
    sum += (double)real_at(reals_at(w, 0, slot * width), i) * real_at(reals_at(w, 2, token * width), i);
  set_real(reals_at(w, 3, 0), at, (float)sum);
}

static void add_score(const work *w, int64_t token, int64_t slot, int64_t at) {
  const routing_geometry *g = &((const routing_settings *)w->settings)->g;
  w->routines->add_scaled(reals_at(w, 2, token * g->experts + slot / g->capacity), reals_at(w, 0, at), 1, 1);
}

/* For the ops whose result has a row of `width` for each token. */
static void for_seated(const work *w, int64_t item, int64_t width,
                       void (*add)(const work *w, int64_t token, int64_t slot, int64_t at)) {
  const routing_settings *s = w->settings;
  clear_piece(w, item, width);
  for (int64_t at = piece_start(s->work, item) * s->g.choices; at < piece_end(s->work, item) * s->g.choices;
       at++)
    if (slot_at(w, at) >= 0) add(w, at / s->g.choices, slot_at(w, at), at);
}

static const routing_geometry *sizes(const work *w) { return &((const routing_settings *)w->settings)->g; }
static void combine_item(const work *w, int64_t item) { for_seated(w, item, sizes(w)->width, add_row); }
static void gates_item(const work *w, int64_t item) { for_seated(w, item, sizes(w)->choices, add_dot); }
static void scores_item(const work *w, int64_t item) { for_seated(w, item, sizes(w)->experts, add_score); }

static bool run_by_slots(const void *settings, const kernel_call *call) {
  const routing_settings *s = settings;
  int64_t limit = s->g.experts * s->g.capacity;
  for (int64_t at = 0; at < s->g.tokens * s->g.choices; at++) {
    int64_t slot = ((const int64_t *)call->data[1])[at];
    if (slot >= -1 && slot < limit) continue;
    snprintf(call->device->failure, sizeof call->device->failure,
             "%s: %%%s holds the slot %" PRId64 ", which is out of range: the slots are 0 to %" PRId64,
             s->op_name, s->slots_name, slot, limit - 1);
    return false;
  }
  cpu_for_each(call, s, s->each, piece_count(s->work));
  return true;
}

kernel cpu_by_slots(cpu_device *d, const module *m, const op *o) {
  routing_geometry g = routing_geometry_of(m, o);
  routing_settings s = {g,
                        op_info_of(o->kind)->name,
                        arena_format(d->base.arena, "%.100s", m->values[op_args(m, o)[1]].name),
                        o->arg_count,
                        o->kind == OP_COMBINE      ? combine_item
                        : o->kind == OP_ROUTE_GRAD ? scores_item
                                                   : gates_item,
                        pieces_of(g.tokens, larger(g.width * g.choices, g.experts))};
  if (o->kind == OP_DISPATCH) {
    s.each = dispatch_item;
    s.work = (pieces){g.experts * g.capacity, divide_up(g.experts * g.capacity, 16)};
  }
  return cpu_kernel(d, run_by_slots, &s, sizeof s);
}
