/* What every transport must do, through the public calls. tests/comm/check_group.c runs it from a shell. */
#ifndef TESTS_SUPPORT_GROUP_SUITE_H
#define TESTS_SUPPORT_GROUP_SUITE_H

#include "runtime/launch/launch.h"

enum { SUITE_BYTES = 16 << 20, SUITE_MOST_RANKS = 8 };

/* SUITE_BYTES of the memory that the transport carries. Both copies are in the order of the compute `stream`,
 * and only copy_out waits, so a transport that does not keep to that order is found out. */
typedef struct suite_memory {
  char *base;
  void *stream;
  void (*copy_in)(void *user, void *buffer, const void *host, size_t bytes);
  void (*copy_out)(void *user, void *host, const void *buffer, size_t bytes);
  void *user;
} suite_memory;

suite_memory suite_memory_on(const launched_rank *self, const device_table *table);

/* Each fails through the rank's context, naming the check. */
void check_group_conformance(const launched_rank *self, const suite_memory *memory);
void check_store_conformance(const launched_rank *self);
void check_p2p_conformance(const launched_rank *self, const suite_memory *memory);

/* For checks on a rank's thread, where cmocka's cannot be used. */
#define RANK_CHECK(self, truth) rank_check(self, truth, #truth, __FILE__, __LINE__)
void rank_check(const launched_rank *self, bool truth, const char *text, const char *file, int line);
/* Passes on the failure of a public call. */
void rank_ok(const launched_rank *self, ps_status status);
/* The call must have failed with this status, and a message that holds `cause`. */
void rank_refused(const launched_rank *self, ps_status status, ps_status expected, const char *cause);

#endif
