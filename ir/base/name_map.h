/* A hash table from strings to non-negative ints. It borrows its keys. */
#ifndef IR_BASE_NAME_MAP_H
#define IR_BASE_NAME_MAP_H

#include "ir/base/arena.h"

typedef struct name_map {
  arena *arena; /* set this, and zero the rest */
  struct name_entry *entries;
  size_t capacity, count;
} name_map;

/* The number stored for `name`, or -1. */
int name_map_get(const name_map *map, const char *name);
int name_map_find(const name_map *map, const char *bytes, size_t length);
/* Stores `number` unless the name has one already. Returns the one that it now has. */
int name_map_add(name_map *map, const char *name, int number);
/* Starts fetching the name's place from memory, for a call that is still some way off. */
void name_map_expect(const name_map *map, const char *bytes, size_t length);

/* Gives each of up to NAME_BATCH names its number; one that is new gets the map's count. In a large map this
 * is several times faster than one name at a time, since the cache misses overlap. */
enum { NAME_BATCH = 64 };
void name_map_number(name_map *map, const char *const *names, int count, int *numbers);

/* FNV-1a. It keys random streams by name, so its values are part of the stored formats. */
uint64_t name_hash(const char *bytes, size_t length);

#endif
