#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for sched_setaffinity */
#include "runtime/cpu/blas.h"

#include <dlfcn.h>
#include <sched.h>

#include "ir/base/context.h"

/* As the CBLAS standard numbers them. */
enum { ROW_MAJOR = 101, AS_IT_IS = 111, TRANSPOSED = 112 };

typedef void sgemm_function(int order, int a_form, int b_form, int rows, int columns, int inner, float alpha,
                            const float *a, int a_stride, const float *b, int b_stride, float beta, float *c,
                            int c_stride);
typedef const char *text_function(void);
typedef void threads_function(int count);

struct blas {
  sgemm_function *sgemm;
  const char *description;
};

/* As it loads, OpenBLAS starts a spinning thread for each further core that the loading thread may use. So
 * that thread is held to one core meanwhile; setting a variable would race with other threads' getenv. */
static void *load_without_threads(void) {
  cpu_set_t allowed, one;
  int core = sched_getcpu();
  bool held = core >= 0 && sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  if (held) {
    CPU_ZERO(&one);
    CPU_SET(core, &one);
    sched_setaffinity(0, sizeof one, &one);
  }
  void *library = dlopen("libopenblas.so.0", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
  if (held) sched_setaffinity(0, sizeof allowed, &allowed);
  return library;
}

static void *find(arena *a, void *library, const char *symbol) {
  void *address = library ? dlsym(library, symbol) : NULL;
  if (!address)
    fail(a->context, PS_ERROR_RUN, "cannot load OpenBLAS: %s; install it (on Debian, libopenblas0-pthread)",
         dlerror());
  return address;
}

const blas *blas_open(arena *a) {
  blas *opened = arena_alloc(a, 1, sizeof *opened);
  void *library = load_without_threads();
  opened->sgemm = (sgemm_function *)find(a, library, "cblas_sgemm");
  ((threads_function *)find(a, library, "openblas_set_num_threads"))(1);
  const char *configuration = ((text_function *)find(a, library, "openblas_get_config"))();
  opened->description = arena_format(a, "%s, core %s", configuration,
                                     ((text_function *)find(a, library, "openblas_get_corename"))());
  return opened;
}

const char *blas_description(const blas *library) { return library->description; }

void blas_multiply(const blas *library, const product *p) {
  library->sgemm(ROW_MAJOR, p->a.transposed ? TRANSPOSED : AS_IT_IS, p->b.transposed ? TRANSPOSED : AS_IT_IS,
                 (int)p->rows, (int)p->columns, (int)p->inner, 1, p->a.data, (int)p->a.stride, p->b.data,
                 (int)p->b.stride, p->accumulate, p->c, (int)p->c_stride);
}
