#include "tools/cli/signals.h"

#include <stddef.h>

static volatile sig_atomic_t interrupted, asked_to_stop, pressed;

static void note_interrupt(int number) { interrupted = number; }

static void note_request(int number) {
  if (number == SIGINT && pressed) interrupted = number;
  pressed = pressed || number == SIGINT;
  asked_to_stop = number;
}

/* A signal that is ignored, as under nohup, stays so. */
static void catch_signal(int number, void (*handler)(int), int flags) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, before;
  if (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN) sigaction(number, &action, NULL);
}

const volatile sig_atomic_t *catch_interrupts(void) {
  catch_signal(SIGINT, note_interrupt, 0);
  catch_signal(SIGTERM, note_interrupt, 0);
  catch_signal(SIGHUP, note_interrupt, 0);
  signal(SIGPIPE, SIG_IGN);
  return &interrupted;
}

/* The run goes on, so no call may fail for the signal. */
volatile sig_atomic_t *catch_requests_to_stop(void) {
  catch_signal(SIGINT, note_request, SA_RESTART);
  catch_signal(SIGTERM, note_request, SA_RESTART);
  catch_signal(SIGHUP, note_request, SA_RESTART);
  return &asked_to_stop;
}
