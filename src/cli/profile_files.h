/* The files into which profiles go. Their names come partly from the capture, so they are kept plain, and
 * such a name replaces nothing but an earlier profile. */
#pragma once

#include "cli/profile_formats.h"

struct profile {
    struct image *image;
    uint64_t instructions;
    struct buffer text;
};

typedef VEC(struct profile) profile_list;

/* Whether -o, which may be NULL, names a file that can be replaced, rather than a folder or a stream. */
bool profile_output_is_file(const char *output);

/* The one file for all binaries: what -o names, or else unspool.EXTENSION in that folder or the current one.
 */
const char *profile_common_path(struct buffer *path, const char *output, const char *extension);

/* Saves all of them or none, and says what to do next. */
bool profiles_save(profile_list *profiles, const struct profile_format *format, const char *output,
                   struct error *error);
