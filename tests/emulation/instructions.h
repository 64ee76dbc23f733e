/* The instructions that multiply bf16, as Intel's manual defines them, for processors that lack them. It is
 * included ahead of runtime/cpu/vector/word_routines.c. */
#ifndef TESTS_EMULATION_INSTRUCTIONS_H
#define TESTS_EMULATION_INSTRUCTIONS_H

#include <stdint.h>

/* vdpbf16ps */
void emulate_pairs(void *sums, const void *a, const void *b, int lanes);

/* Like the processor, these stop the program if tiles are used before they are configured. */
void emulate_tile_config(const void *shapes);                       /* NULL releases them */
void emulate_tile_load(int tile, const void *from, int64_t stride); /* NULL gives zeros */
void emulate_tile_store(int tile, void *to, int64_t stride);
void emulate_tile_product(int sums, int a, int b);

#ifdef EMULATED_TILES
// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
#define _tile_loadconfig emulate_tile_config
#define _tile_release() emulate_tile_config(NULL)
#define _tile_loadd emulate_tile_load
#define _tile_zero(tile) emulate_tile_load(tile, NULL, 0)
#define _tile_stored emulate_tile_store
#define _tile_dpbf16ps emulate_tile_product
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
#endif

#endif
