#include "runtime/transport/meeting.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/transport/waiting.h"

void meeting_check_patience(ps_context *context, const ps_launch_options *options, double start,
                            const char *awaited) {
  if (options->interrupt && *options->interrupt)
    fail(context, PS_ERROR_RUN, "interrupted while waiting for %s", awaited);
  double limit = options->timeout + MEETING_ALLOWANCE;
  if (monotonic_seconds() - start > limit)
    fail(context, PS_ERROR_TIMEOUT, "gave up after %g s of waiting for %s", limit, awaited);
}

store_answer store_sum(const char *value, size_t length, int64_t amount, char digits[static 24]) {
  store_answer answer = {.outcome = STORE_NOT_A_NUMBER};
  char *end = NULL;
  errno = 0;
  int64_t present = value ? strtoll(value, &end, 10) : 0;
  if (value && (errno || !length || end != value + length)) return answer;
  if (__builtin_add_overflow(present, amount, &answer.sum)) return answer;
  snprintf(digits, 24, "%" PRId64, answer.sum);
  answer.outcome = STORE_DONE;
  return answer;
}
