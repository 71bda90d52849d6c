/* Finds the binary that a capture names. One whose build id differs from the recorded one is never used. */
#pragma once

#include "code/binary.h"

#include <pthread.h>

struct finder_entry {
    char *path;
    struct build_id build_id;
};

struct finder {
    VEC(char *) trees;
    pthread_mutex_t lock; /* guards the index; all zeros is a valid mutex */
    bool indexed;
    VEC(struct finder_entry) index; /* every ELF file in the trees */
};

/* A tree may also be a single file. */
bool finder_add_tree(struct finder *finder, const char *folder, struct error *error);
void finder_free(struct finder *finder);

/* Tries the trees by build id, by path and by file name, then perf's cache, then the path itself. */
struct binary *finder_find(struct finder *finder, const char *name, const struct build_id *build_id,
                           struct error *error);

/* The file that holds the symbols and DWARF stripped from a binary, or NULL. */
struct binary *finder_find_debug_file(struct finder *finder, const struct binary *binary);

/* The same, for a binary that may have kept its symbols and lost only its DWARF. */
struct binary *finder_find_dwarf_file(struct finder *finder, const struct binary *binary);
