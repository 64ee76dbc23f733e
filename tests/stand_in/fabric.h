/* What the stand-ins for NCCL and HCCL share: unbuffered messages between processes, through a mapped file.
 *
 * An operation holds up its stream until its peers have taken and given everything. Messages between two
 * ranks match by order alone. Where the real libraries would hang or mix data up, because two sides disagree,
 * this one says so. */
#ifndef TESTS_STAND_IN_FABRIC_H
#define TESTS_STAND_IN_FABRIC_H

#include "runtime/transport/transport.h"
#include "tests/stand_in/engine.h"

enum { FABRIC_NAME_BYTES = 128 };

typedef struct member member;

void fabric_create(char name[FABRIC_NAME_BYTES]);
/* `place` stands for the device that the rank is on. */
member *fabric_join(const char *name, int size, int rank, uint64_t place);
bool fabric_is_complete(member *m);
bool fabric_shares_a_place(const member *m);
int fabric_size(const member *m);
/* Its operations, started or not, then end without touching their buffers again. */
void fabric_abort(member *m);
/* Whether any of its operations is still on a stream. */
bool fabric_is_busy(member *m);
/* Waits until none is. */
void fabric_leave(member *m);

/* For a call that waits for every stream, and so may wait for ever behind a message. */
void require_no_waiting_receive(const char *doing);

/* Operations that advance together. */
typedef struct exchange exchange;

exchange *exchange_new(member *m);
/* Its buffers are on the device. An all-to-all must come as its sends and receives. */
void exchange_add(exchange *x, const operation *o);
/* Announces this rank to the exchange's peers, and tells whether they have all done the same. */
bool exchange_connect(exchange *x);
void exchange_submit(exchange *x, stream *s);
void exchange_discard(exchange *x);

#endif
