/* A trigger as the user writes it, for hardware (trigger.h) and for the emulator alike:
 *
 *     FUNCTION[#N][@FILE][>TIME]
 *
 * Without a time, it is hit whenever the function begins. With one, it is hit at the end of each call that
 * took longer. */
#pragma once

#include "base/error.h"

struct trigger_spec {
    char *function;     /* NULL if there is no trigger. It owns the text of `file` too */
    const char *file;   /* a path, or the start of a file's name; NULL for any */
    uint64_t ordinal;   /* see functions.h */
    uint64_t threshold; /* in nanoseconds, or 0 */
};

/* The spec must be freed even if this fails. */
bool trigger_spec_parse(struct trigger_spec *spec, const char *text, struct error *error);
void trigger_spec_free(struct trigger_spec *spec);

/* Whether the function is to be looked for in a file, whose path has no symbolic links. */
bool trigger_spec_names_file(const struct trigger_spec *spec, const char *path);

#define TRIGGER_MISSED_WARNING "the trigger %s was never %s, so the last moments were saved instead"
