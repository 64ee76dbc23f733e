/* usage: ping_pong raw|mpi|threads BYTES...
 * Two ranks pass a message to and fro, with MPI_Send and MPI_Recv ("raw") or through a process group. Prints
 * the median seconds one way, for each size. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "pipesplit/group.h"

enum { MOST_TRIPS = 501, BYTES_A_SIZE = 256 << 20, WARM_UP_TRIPS = 3 };

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static bool move(ps_group *group, bool sends, int peer, char *buffer, int bytes) {
  if (group && sends) return ps_group_send(group, buffer, bytes, PS_U8, peer, NULL) == PS_OK;
  if (group) return ps_group_recv(group, buffer, bytes, PS_U8, peer, NULL) == PS_OK;
  if (sends) return MPI_Send(buffer, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD) == MPI_SUCCESS;
  return MPI_Recv(buffer, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS;
}

static int compare(const void *a, const void *b) {
  double left = *(const double *)a, right = *(const double *)b;
  return (left > right) - (left < right);
}

static bool measure(ps_group *group, int rank, int bytes) {
  int trips = BYTES_A_SIZE / bytes + 7 < MOST_TRIPS ? BYTES_A_SIZE / bytes + 7 : MOST_TRIPS;
  double times[MOST_TRIPS];
  char *buffer = malloc((size_t)bytes);
  bool moved = buffer && memset(buffer, 1, (size_t)bytes);
  for (int trip = -WARM_UP_TRIPS; moved && trip < trips; trip++) {
    double start = now();
    moved =
        move(group, rank == 0, 1 - rank, buffer, bytes) && move(group, rank == 1, 1 - rank, buffer, bytes);
    if (trip >= 0) times[trip] = (now() - start) / 2;
  }
  free(buffer);
  if (!moved) return false;
  qsort(times, (size_t)trips, sizeof *times, compare);
  if (rank == 0) printf("%.9f\n", times[trips / 2]);
  return true;
}

static bool measure_all(ps_group *group, int rank, char **sizes) {
  for (; *sizes; sizes++)
    if (!measure(group, rank, (int)strtol(*sizes, NULL, 10))) return false;
  return true;
}

static ps_status measure_in_group(void *sizes, ps_context *context, ps_group *world) {
  (void)context;
  return measure_all(world, ps_group_rank(world), sizes) ? PS_OK : PS_ERROR_RUN;
}

static bool measure_raw(char **sizes) {
  int rank;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return measure_all(NULL, rank, sizes) && MPI_Finalize() == MPI_SUCCESS;
}

int main(int count, char **arguments) {
  if (count < 3) return 2;
  if (strcmp(arguments[1], "raw") == 0) return !measure_raw(arguments + 2);
  ps_context *context = ps_context_create(NULL);
  ps_launch_options options = {.size = sizeof options, .transport = arguments[1], .ranks = 2};
  ps_status status = ps_launch(context, &options, measure_in_group, arguments + 2);
  if (status != PS_OK) fprintf(stderr, "error: %s\n", ps_context_error(context));
  ps_context_destroy(context);
  return status != PS_OK;
}
