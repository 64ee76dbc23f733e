/* What pipesplit-mpi.so exports: the only code that is linked with MPI. Any thread may call it, no call waits
 * for a peer, and none fails through a context. */
#ifndef RUNTIME_TRANSPORT_MPI_MODULE_H
#define RUNTIME_TRANSPORT_MPI_MODULE_H

#include "runtime/transport/wire.h"

typedef struct mpi_session mpi_session;

/* Letters are copied and sent in the background. Each kind has its own queue. */
typedef enum letter_kind {
  LETTER_NOTICE,
  LETTER_BEAT,
  LETTER_QUERY,
  LETTER_ANSWER,
  LETTER_KINDS
} letter_kind;

typedef struct letter {
  int from;
  const char *bytes; /* until the next letter of its kind is read */
  size_t length;
} letter;

typedef enum mpi_phase { MPI_PHASE_STARTING, MPI_PHASE_READY, MPI_PHASE_ENDED } mpi_phase;

typedef struct mpi_state {
  mpi_phase phase;
  const char *problem; /* why it ended without being ready; or NULL */
  int rank, size, local_rank, local_size, last_tag;
} mpi_state;

typedef struct mpi_module {
  /* Starts MPI in the background. NULL when there is no memory. */
  mpi_session *(*open)(void);
  mpi_state (*state)(mpi_session *s);
  void (*start)(mpi_session *s, transfer *t);
  request_state (*test)(mpi_session *s, transfer *t);
  /* Moves all transfers and letters on, and gives the number of transfers in flight; 0 while a waiter polls.
   */
  int (*advance)(mpi_session *s);
  /* Sends `head` and `body` as one. False if it cannot. */
  bool (*send_letter)(mpi_session *s, letter_kind kind, int to, const void *head, size_t head_length,
                      const void *body, size_t body_length);
  bool (*read_letter)(mpi_session *s, letter_kind kind, letter *read);
  /* MPI cannot take a send back. But it touches buffers only inside its calls, so after this it gets none. */
  void (*freeze)(mpi_session *s);
  /* Sends the last letters in the background. MPI can then serve another session, and ends at exit. */
  void (*finish)(mpi_session *s);
  /* Without `finish`, MPI is left as it is, and the launcher ends the job when this process exits. */
  void (*close)(mpi_session *s);
} mpi_module;

#endif
