/* Folders and paths. */
#ifndef RUNTIME_DATA_FOLDER_H
#define RUNTIME_DATA_FOLDER_H

#include "ir/context.h"

typedef struct folder_listing {
  const char **items; /* names, in no order, without . and .. */
  int count;
} folder_listing;

bool is_folder(const char *path);
folder_listing folder_list(arena *a, const char *path);

const char *path_join(arena *a, const char *folder, const char *name);
const char *path_parent(arena *a, const char *path);
/* Whether the name, joined to a folder, stays in that folder. */
bool is_plain_file_name(const char *name);

#endif
