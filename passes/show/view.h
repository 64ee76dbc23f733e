/* What the text, the page and the table all draw from. */
#ifndef PASSES_SHOW_VIEW_H
#define PASSES_SHOW_VIEW_H

#include "ir/plan/plan.h"
#include "pipesplit/show.h"

/* A job that computes; message jobs only start a transfer, and are not drawn. */
typedef struct bar {
  job job;
  double start, end;
  double memory; /* what the rank holds meanwhile */
} bar;

typedef struct row {
  bar *bars; /* in order of time */
  int count;
} row;

typedef struct plan_view {
  arena *arena;
  const ps_plan *plan;
  ps_show_options options;
  row *predicted, *measured; /* one for each of the plan's ranks; `measured` is NULL without a trace */
  double predicted_end, measured_end;
  bool in_microseconds, memory_in_bytes;
} plan_view;

/* Of a verified plan, with nothing measured yet. */
plan_view make_view(arena *a, const ps_plan *plan, const ps_show_options *options);
void add_bar(arena *a, row *r, bar added, double *end);
/* Sets `measured`, counted from the step's first job. */
void read_trace(plan_view *view, const char *path);
/* Holds users' text. */
const char *describe_layout(const plan_view *view);
const char *describe_time(const plan_view *view, double time, bool measured);

void write_timeline_text(writer *out, const plan_view *view);
void write_timeline_page(writer *out, const plan_view *view);
void write_rank_table(writer *out, const plan_view *view);
/* Of a plan with a mesh: lines of text, or {"stage/type": description}. */
void write_collectives_text(writer *out, const plan_view *view);
void write_collectives_json(writer *out, const plan_view *view);

#endif
