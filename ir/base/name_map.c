#include "ir/base/name_map.h"

#include <string.h>

typedef struct name_entry {
  const char *name;
  uint32_t hash;
  int number;
} name_entry;

uint64_t name_hash(const char *bytes, size_t length) {
  uint64_t hash = UINT64_C(14695981039346656037);
  for (size_t i = 0; i < length; i++) hash = (hash ^ (unsigned char)bytes[i]) * UINT64_C(1099511628211);
  return hash;
}

/* Eight bytes at a time; the last word may overlap the one before it. */
static uint32_t short_hash(const char *bytes, size_t length) {
  const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
  uint64_t hash = length < 8 ? name_hash(bytes, length) : length, word;
  for (size_t i = 0; length >= 8 && i < length; i += 8) {
    memcpy(&word, bytes + (i + 8 <= length ? i : length - 8), 8);
    hash = (hash ^ word) * odd;
    hash ^= hash >> 29;
  }
  return (uint32_t)((hash * odd) >> 32);
}

static name_entry *probe(const name_map *map, const char *bytes, size_t length, uint32_t hash) {
  for (size_t i = hash;; i++) {
    name_entry *entry = &map->entries[i & (map->capacity - 1)];
    if (!entry->name) return entry;
    if (entry->hash != hash) continue;
    if ((entry->name == bytes || strncmp(entry->name, bytes, length) == 0) && !entry->name[length])
      return entry;
  }
}

static void enlarge(name_map *map) {
  size_t capacity = map->capacity ? 2 * map->capacity : 16;
  name_entry *entries = arena_alloc(map->arena, capacity, sizeof *entries);
  for (size_t i = 0; i < map->capacity; i++) {
    if (!map->entries[i].name) continue;
    size_t at = map->entries[i].hash;
    while (entries[at & (capacity - 1)].name) at++;
    entries[at & (capacity - 1)] = map->entries[i];
  }
  if (map->entries) arena_resize(map->arena, map->entries, map->capacity * sizeof *entries, 1);
  map->entries = entries;
  map->capacity = capacity;
}

int name_map_find(const name_map *map, const char *bytes, size_t length) {
  if (!map->count) return -1;
  const name_entry *entry = probe(map, bytes, length, short_hash(bytes, length));
  return entry->name ? entry->number : -1;
}

int name_map_get(const name_map *map, const char *name) { return name_map_find(map, name, strlen(name)); }

static void make_room(name_map *map, size_t more) {
  while (3 * (map->count + more) > 2 * map->capacity) enlarge(map);
}

static int add(name_map *map, name_entry added, size_t length) {
  name_entry *entry = probe(map, added.name, length, added.hash);
  if (!entry->name) {
    *entry = added;
    map->count++;
  }
  return entry->number;
}

int name_map_add(name_map *map, const char *name, int number) {
  make_room(map, 1);
  size_t length = strlen(name);
  return add(map, (name_entry){name, short_hash(name, length), number}, length);
}

void name_map_expect(const name_map *map, const char *bytes, size_t length) {
  if (map->entries) __builtin_prefetch(&map->entries[short_hash(bytes, length) & (map->capacity - 1)]);
}

void name_map_number(name_map *map, const char *const *names, int count, int *numbers) {
  size_t lengths[NAME_BATCH];
  uint32_t hashes[NAME_BATCH];
  make_room(map, (size_t)count);
  for (int i = 0; i < count; i++) {
    hashes[i] = short_hash(names[i], lengths[i] = strlen(names[i]));
    __builtin_prefetch(&map->entries[hashes[i] & (map->capacity - 1)]);
  }
  for (int i = 0; i < count; i++)
    numbers[i] = add(map, (name_entry){names[i], hashes[i], (int)map->count}, lengths[i]);
}
