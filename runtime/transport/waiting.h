/* Time, and waiting with a deadline. All times are seconds of CLOCK_MONOTONIC. */
#ifndef RUNTIME_TRANSPORT_WAITING_H
#define RUNTIME_TRANSPORT_WAITING_H

#include <pthread.h>
#include <stdbool.h>

/* How long a thread blocks before it looks whether the run has stopped. */
#define WAIT_SLICE 0.05

double monotonic_seconds(void);
void sleep_seconds(double seconds);

void condition_init(pthread_cond_t *condition);
/* False once the deadline has passed. */
bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline);

/* Pauses a loop that has polled since `start`: not at all for `eager` seconds, then for a small part of the
 * time so far, so that a long wait costs little and ends little late. It never just yields, which on a busy
 * host gives a whole time slice away. */
void back_off(double start, double eager, double longest_sleep);

#endif
