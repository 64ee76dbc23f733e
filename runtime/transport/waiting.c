#include "runtime/transport/waiting.h"

#include <time.h>

static struct timespec as_timespec(double seconds) {
  time_t whole = (time_t)seconds;
  return (struct timespec){whole, (long)((seconds - (double)whole) * 999999999)};
}

double monotonic_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void sleep_seconds(double seconds) {
  struct timespec length = as_timespec(seconds);
  nanosleep(&length, NULL);
}

void condition_init(pthread_cond_t *condition) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(condition, &attributes);
  pthread_condattr_destroy(&attributes);
}

bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline) {
  struct timespec until = as_timespec(deadline);
  return pthread_cond_timedwait(condition, lock, &until) == 0;
}

void back_off(double start, double eager, double longest_sleep) {
  double waited = monotonic_seconds() - start;
  if (waited >= eager) sleep_seconds(waited / 16 < longest_sleep ? waited / 16 : longest_sleep);
}
