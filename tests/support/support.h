/* What the unit tests share. */
#ifndef TESTS_SUPPORT_SUPPORT_H
#define TESTS_SUPPORT_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail /* cmocka's macro would hide the library's function */
#undef fail_msg
#define fail_msg(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__))

#include "ir/module.h"

/* Runs `body` with a fresh context and arena, and fails the test if the library fails. */
void expect_success(void (*body)(arena *a, void *data), void *data);
/* The same, but the library must fail with a message that holds `cause`. */
void expect_failure(void (*body)(arena *a, void *data), void *data, const char *cause);

module *parse_text(arena *a, const char *text);

/* Defines a cmocka test whose body has an arena `a`. */
#define ARENA_TEST(name)                                                  \
  static void name##_body(arena *a, void *data);                          \
  static void name(void **state) { expect_success(name##_body, *state); } \
  static void name##_body(arena *a, __attribute__((unused)) void *data)

#endif
