/* Plans for people to read. */
#ifndef PIPESPLIT_SHOW_H
#define PIPESPLIT_SHOW_H

#include "pipesplit/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum ps_show_format {
  PS_SHOW_TEXT,  /* the timeline, for a terminal */
  PS_SHOW_HTML,  /* the timeline, as one page that needs nothing else */
  PS_SHOW_TABLE, /* a line per rank: ops, parameters, time and peak memory */
} ps_show_format;

typedef struct ps_show_options {
  size_t size;
  ps_show_format format;
  int width;         /* of the text, in columns; default 100 */
  bool color;        /* whether the text may hold ANSI colours */
  const char *title; /* of the page */
  const char *trace; /* the path of a run's trace, whose last step is laid beside the prediction */
} ps_show_options;

/* Verifies the plan first, if that is still to do. */
PS_API ps_status ps_plan_show(ps_plan *plan, const ps_show_options *options, const ps_output *output);

#ifdef __cplusplus
}
#endif
#endif
