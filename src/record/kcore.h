/* A capture as a folder, in perf's layout: `data` is the perf.data, and `kcore_dir` has the running kernel's
 * code, which patches itself and so differs from its file, with its symbols and modules. */
#pragma once

#include "record/lookup.h"

/* Makes the folder and its kcore_dir. A capture that is in the way becomes FOLDER.old. */
bool kcore_folder_create(const char *folder, const struct lookup *kernel, const char *root,
                         struct error *error);

/* Removes the folder, and with `had_old` puts back what it replaced. */
void kcore_folder_abandon(const char *folder, bool had_old);
