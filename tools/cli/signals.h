/* Signals as flags that the library polls. It then ends by failing, which removes its temporary files. */
#ifndef TOOLS_CLI_SIGNALS_H
#define TOOLS_CLI_SIGNALS_H

#include <signal.h>

/* Set by SIGINT, SIGTERM and SIGHUP. A closed pipe becomes a failed write. */
const volatile sig_atomic_t *catch_interrupts(void);
/* Takes SIGTERM from those, for a flag of its own. */
const volatile sig_atomic_t *catch_termination(void);

#endif
