/* A hash table from strings to non-negative ints. It borrows its keys. */
#ifndef IR_NAME_MAP_H
#define IR_NAME_MAP_H

#include "ir/arena.h"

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

/* FNV-1a. It keys random streams by name, so its values are part of the stored formats. */
uint64_t name_hash(const char *bytes, size_t length);

#endif
