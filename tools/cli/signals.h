/* Signals as flags that the library polls. It then ends by failing, which removes its temporary files. */
#ifndef TOOLS_CLI_SIGNALS_H
#define TOOLS_CLI_SIGNALS_H

#include <signal.h>

/* Set by SIGINT, SIGTERM and SIGHUP. A closed pipe becomes a failed write. */
const volatile sig_atomic_t *catch_interrupts(void);
/* Gives those signals a flag that asks to save first. A second Ctrl-C still sets the other. */
volatile sig_atomic_t *catch_requests_to_stop(void);

#endif
