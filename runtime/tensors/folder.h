/* Folders, paths and disks. */
#ifndef RUNTIME_TENSORS_FOLDER_H
#define RUNTIME_TENSORS_FOLDER_H

#include "ir/base/file.h"

typedef struct folder_listing {
  const char **items; /* names, in no order, without . and .. */
  int count;
} folder_listing;

bool is_folder(const char *path);
folder_listing folder_list(arena *a, const char *path);

const char *path_join(arena *a, const char *folder, const char *name);
const char *path_parent(arena *a, const char *path);
/* Whether both lead to one place, which need not exist yet. */
bool is_same_path(arena *a, const char *one, const char *other);
/* Whether the name, joined to a folder, stays in that folder. */
bool is_plain_file_name(const char *name);
/* In any letter case. */
bool has_ending(const char *text, const char *ending);

/* Returns once the file, or the folder's list of names, is on the disk. */
void sync_path(arena *a, const char *path);
/* As output_open, but it refuses the file if its disk has no room for `bytes`. */
output_file *open_with_room(arena *a, const char *path, int64_t bytes);

#endif
