/* Holds the mapped files of a recording open, from one part (parts.h) to the next. A service goes on running
 * its old code after an upgrade has replaced the file, which its path then no longer leads to. */
#pragma once

#include "image/image.h"

/* Start with it zeroed. */
struct held_files {
    VEC(int) descriptors; /* -1 for a file that could not be held */
    struct map numbers;   /* from 1, by the image's name and build id */
};

/* Points a part's images at the files that are held, holds those that are new, and lets go of all others.
 * False if memory ran out. */
bool held_files_update(struct held_files *held, struct images *images);
void held_files_free(struct held_files *held);
