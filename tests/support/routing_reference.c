/* What the routing ops mean, written for plainness. */
#include "ir/ops/routing.h"
#include "tests/support/kernel_suite.h"

/* How many of the token's experts come before this one. */
static int64_t standing(const long double *scores, int64_t experts, int64_t expert) {
  int64_t ahead = 0;
  for (int64_t other = 0; other < experts; other++)
    ahead += scores[other] > scores[expert] || (scores[other] == scores[expert] && other < expert);
  return ahead;
}

static void route(routing_geometry g, const tensor *t) {
  for (int64_t expert = 0; expert < g.experts; expert++)
    for (int64_t turn = 0, place = 0; turn < g.choices * g.tokens; turn++) {
      int64_t choice = turn / g.tokens, token = turn % g.tokens;
      const long double *scores = t[0].at + token * g.experts;
      if (standing(scores, g.experts, expert) != choice) continue;
      t[1].at[token * g.choices + choice] = place < g.capacity ? scores[expert] : 0;
      t[2].at[token * g.choices + choice] = place < g.capacity ? expert * g.capacity + place : -1;
      place++;
    }
}

void reference_routing(const module *m, const op *o, const tensor *t) {
  routing_geometry g = routing_geometry_of(m, o);
  if (o->kind == OP_ROUTE) route(g, t);
  long double *y = t[o->arg_count].at;
  for (int64_t at = 0; o->kind != OP_ROUTE && at < g.tokens * g.choices; at++) {
    int64_t slot = (int64_t)t[1].at[at], token = at / g.choices;
    if (slot < 0) continue;
    if (o->kind == OP_ROUTE_GRAD) y[token * g.experts + slot / g.capacity] += t[0].at[at];
    for (int64_t i = 0; i < g.width; i++) {
      int64_t in_buffer = slot * g.width + i, in_tokens = token * g.width + i;
      if (o->kind == OP_COMBINE_GRAD_GATES)
        y[at] += t[0].at[in_buffer] * t[2].at[in_tokens];
      else if (o->kind == OP_DISPATCH)
        y[in_buffer] += t[0].at[in_tokens] * (o->arg_count == 3 ? t[2].at[at] : 1);
      else
        y[in_tokens] += t[0].at[in_buffer] * (o->arg_count == 3 ? t[2].at[at] : 1);
    }
  }
}
