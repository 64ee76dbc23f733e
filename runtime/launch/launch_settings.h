/* Checking that all processes of a run were started alike. */
#ifndef RUNTIME_LAUNCH_LAUNCH_SETTINGS_H
#define RUNTIME_LAUNCH_LAUNCH_SETTINGS_H

#include "runtime/comm/world.h"
#include "runtime/launch/launch.h"

/* Names and values in turn, each ended by a NUL. */
typedef struct settings_text {
  const char *bytes;
  size_t length;
} settings_text;

settings_text list_settings(arena *a, const launch_request *request, const ps_launch_options *options);
/* Every rank calls it. One whose settings are not rank 0's fails, and names the first that differs. */
void compare_settings(settings_text own, member *m);

#endif
