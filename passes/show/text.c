/* The timeline in a terminal:
 *   rank 0  F0>F1>......B0<<<<F2>...B1<<<<
 *   rank 1  ...F0>B0<<<<F1>B1<<<<F2>B2<<<< */
#include <math.h>
#include <stdio.h>

#include "passes/show/view.h"

enum { LABEL_WIDTH = 11, USUAL_WIDTH = 100, LEAST_WIDTH = 30, MOST_WIDTH = 100000 };

typedef struct look {
  char letter, fill;
  int color; /* ANSI; later chunks get the bright one */
} look;

static look look_of(job_type kind) {
  switch (kind) {
    case JOB_FORWARD: return (look){'F', '>', 34};
    case JOB_BACKWARD: return (look){'B', '<', 32};
    case JOB_BACKWARD_B: return (look){'I', '<', 36};
    case JOB_BACKWARD_W: return (look){'W', '=', 33};
    case JOB_OPT: return (look){'O', '#', 35};
    default: return (look){'R', '~', 31};
  }
}

static void repeat(writer *out, char c, int count) {
  for (int i = 0; i < count; i++) write_bytes(out, &c, 1);
}

/* Its letter and micro-batch, as far as there is room. */
static void write_bar(writer *out, const plan_view *view, job j, int width) {
  look style = look_of(j.type);
  bool odd_chunk = j.stage / view->plan->layout.pp % 2;
  char label[16];
  int length =
      snprintf(label, sizeof label, "%c%d", odd_chunk ? style.letter | 0x20 : style.letter, j.micro_batch);
  if (length > width || j.type >= JOB_REDUCE_GRAD) length = 1;
  if (view->options.color) write_format(out, "\x1b[%dm", style.color + (odd_chunk ? 60 : 0));
  write_bytes(out, label, (size_t)length);
  repeat(out, style.fill, width - length);
  if (view->options.color) write_text(out, "\x1b[0m");
}

static void write_row(writer *out, const plan_view *view, const row *r, double columns_per_time,
                      bool reductions) {
  int column = 0;
  for (int i = 0; i < r->count; i++) {
    int start = (int)lround(r->bars[i].start * columns_per_time),
        end = (int)lround(r->bars[i].end * columns_per_time);
    if (start < column) start = column;
    if (reductions && end <= start) end = start + 1;
    if (end <= start || (r->bars[i].job.type == JOB_REDUCE_GRAD) != reductions) continue;
    repeat(out, '.', start - column);
    write_bar(out, view, r->bars[i].job, end - start);
    column = end;
  }
  write_text(out, "\n");
}

static void write_heading(writer *out, const plan_view *view) {
  const ps_plan *plan = view->plan;
  for (const char *c = describe_layout(view); *c; c++)
    write_bytes(out, (unsigned char)*c < 0x20 ? "?" : c, 1);
  write_format(out, "; predicted %s", describe_time(view, view->predicted_end, false));
  if (plan->has_prediction) write_format(out, ", %.1f%% idle", 100 * plan->predicted.bubble_rate);
  if (view->measured) write_format(out, "; ran in %s", describe_time(view, view->measured_end, true));
  write_text(out, "\n");
}

void write_timeline_text(writer *out, const plan_view *view) {
  int width = view->options.width ? view->options.width : USUAL_WIDTH;
  double columns = fmin(fmax(width, LEAST_WIDTH), MOST_WIDTH) - LABEL_WIDTH;
  double both = view->in_microseconds ? fmax(view->predicted_end, view->measured_end) : 0;
  write_heading(out, view);
  for (int r = 0; r < view->plan->rank_count; r++) {
    write_format(out, "rank %-*d", LABEL_WIDTH - 5, view->plan->ranks[r].rank);
    double columns_per_time = columns / fmax(1e-9, fmax(both, view->predicted_end));
    write_row(out, view, &view->predicted[r], columns_per_time, false);
    if (view->plan->layout.dp > 1) { /* reductions run beside the other jobs */
      repeat(out, ' ', LABEL_WIDTH);
      write_row(out, view, &view->predicted[r], columns_per_time, true);
    }
    if (!view->measured) continue;
    write_format(out, "%-*s", LABEL_WIDTH, "  ran");
    write_row(out, view, &view->measured[r], columns / fmax(1e-9, fmax(both, view->measured_end)), false);
  }
  write_text(out,
             "F forward, B backward, I backward_b, W backward_w, O opt, . idle; numbers are micro-batches\n");
  if (view->plan->stage_count > view->plan->layout.pp)
    write_text(out, "small letters are a rank's odd chunks\n");
  if (view->plan->layout.dp * view->plan->layout.tp > 1) write_collectives_text(out, view);
}
