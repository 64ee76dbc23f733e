/* The attributes of a run of passes, under Paddle's names. */
#ifndef PASSES_DRIVER_PASS_SETTINGS_H
#define PASSES_DRIVER_PASS_SETTINGS_H

#include "ir/plan/plan.h"
#include "pipesplit/build.h"

typedef struct pass_settings {
  ps_layout layout; /* with its defaults filled in */
  int pp_stage;     /* or NO_STAGE */
  const ps_attribute *attributes;
  size_t attribute_count;
  const char *unknown_key; /* the first that the library does not read; or NULL */
} pass_settings;

pass_settings settings_of_attributes(arena *a, const ps_attribute *attributes, size_t count);
pass_settings settings_of_layout(arena *a, const ps_layout *layout);
/* For where no pass of the host's could have read it. */
void refuse_unknown_key(arena *a, const pass_settings *settings);

#endif
