/* The timeline as a page: timeline.html, with the plan's figures as JSON in place of its one marker. */
#include <string.h>

#include "passes/show/view.h"
#include "passes/verifier/plan_messages.h"

static const char page[] = {
#include "timeline.html.inc"
    0};
static const char marker[] = "\"PLAN\"";

/* With no '<' in it, users' text cannot end the script element or start a comment. */
static void write_script_string(writer *out, const char *text) {
  writer json = {.arena = out->arena};
  write_json_string(&json, text);
  for (const char *c = writer_text(&json); *c; c++)
    write_bytes(out, *c == '<' ? "\\u003c" : c, *c == '<' ? 6 : 1);
}

/* Each bar is [type, stage, micro-batch, start, end, memory]. */
static void write_rows(writer *out, const plan_view *view, const row *rows) {
  for (int r = 0; r < view->plan->rank_count; r++) {
    write_text(out, r ? "],\n[" : "[[");
    for (int i = 0; i < rows[r].count; i++) {
      const bar *b = &rows[r].bars[i];
      write_format(out, "%s[%d,%d,%d,%.9g,%.9g,%.12g]", i ? "," : "", (int)b->job.type, b->job.stage,
                   b->job.micro_batch, b->start, b->end, b->memory);
    }
  }
  write_text(out, "]]");
}

static const char *describe_sent(arena *a, const message *sent) {
  const char *name =
      sent->address.tag ? sent->address.tag : sent->m->values[op_args(sent->m, sent->op)[0]].name;
  return sent->type ? arena_format(a, "%s: %s", name, describe_type(a, sent->type)) : name;
}

/* What each stage sends for a micro-batch: {"stage/forward" or "stage/backward": [descriptions]}. */
static void write_sends(writer *out, const plan_view *view) {
  enum { MOST_LISTED = 8 };
  const ps_plan *plan = view->plan;
  plan_messages messages = list_plan_messages(view->arena, plan);
  bool *written = arena_alloc(view->arena, 2 * (size_t)plan->stage_count, sizeof *written);
  int keys = 0;
  write_text(out, "{");
  for (int r = 0; r < plan->rank_count; r++) {
    for (int i = 0; i < plan->ranks[r].jobs.count; i++) {
      job j = plan->ranks[r].jobs.items[i];
      bool forward = j.type <= JOB_SEND_FORWARD, *done = &written[2 * j.stage + forward];
      if (j.micro_batch || j.type > JOB_SEND_BACKWARD || *done) continue;
      const message_list *list = messages_of_job(&messages, r, j);
      for (int k = 0, listed = 0; k < list->count && listed < MOST_LISTED; k++) {
        if (!list->items[k].sends) continue;
        if (!listed++)
          write_format(out, "%s\"%d/%s\": [", keys++ ? ", " : "", j.stage, forward ? "forward" : "backward");
        write_text(out, *done ? ", " : "");
        write_script_string(out, describe_sent(view->arena, &list->items[k]));
        *done = true;
      }
      if (*done) write_text(out, "]");
    }
  }
  write_text(out, "}");
}

static void write_figures(writer *out, const plan_view *view) {
  const ps_plan *plan = view->plan;
  write_text(out, "{\"title\": ");
  write_script_string(out, view->options.title ? view->options.title : "pipesplit plan");
  write_text(out, ", \"layout\": ");
  write_script_string(out, describe_layout(view));
  write_format(out, ", \"pp\": %d, \"stages\": %d, \"bubbleRate\": %.6g", plan->layout.pp, plan->stage_count,
               plan->predicted.bubble_rate);
  write_format(out, ", \"microseconds\": %d, \"bytes\": %d, \"memoryLimit\": %lld", view->in_microseconds,
               view->memory_in_bytes, (long long)plan->layout.memory_limit);
  for (job_type t = 0; t < JOB_TYPE_COUNT; t++)
    write_format(out, "%s\"%s\"", t ? ", " : ",\n\"types\": [", job_type_name(t));
  for (int r = 0; r < plan->rank_count; r++)
    write_format(out, "%s[%d,%lld]", r ? "," : "],\n\"ranks\": [", plan->ranks[r].rank,
                 (long long)plan->ranks[r].peak_bytes);
  write_text(out, "],\n\"sends\": ");
  write_sends(out, view);
  write_text(out, ",\n\"collectives\": ");
  write_collectives_json(out, view);
  write_text(out, ",\n\"predicted\": ");
  write_rows(out, view, view->predicted);
  if (view->measured) {
    write_text(out, ",\n\"measured\": ");
    write_rows(out, view, view->measured);
  }
  write_text(out, "}");
}

void write_timeline_page(writer *out, const plan_view *view) {
  const char *at = strstr(page, marker);
  write_bytes(out, page, (size_t)(at - page));
  write_figures(out, view);
  write_text(out, at + strlen(marker));
}
