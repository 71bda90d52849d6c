/* Finds what a recording runs and with what: the first program, the QEMU for each architecture, and which
 * source (source/source.h) that QEMU can feed. */
#pragma once

#include "emulate/emulate.h"
#include "emulate/launch.h"

struct target {
    char *program; /* as found in PATH */
    struct launch launch;
    enum guest traced_guest; /* the architecture for which the trace unit is set up */
    char *only_program;      /* the first program that --only names and that exists, or NULL */
    char *log_reader;
    struct short_text channel_id;
    VEC(const char *) command;
};

/* Fills in the settings too, but for the channel and the traceable guests. The target must be freed even if
 * this fails. */
bool target_find(struct target *target, struct launch_settings *settings, const char *program,
                 const struct emulation_options *options, struct error *error);

/* Fills `command`, ending it with NULL. */
bool target_make_command(struct target *target, const char *const *program, struct error *error);

/* Whether any program has run that --only does not leave out. */
bool target_has_run_wanted(const struct target *target);

/* Names each program of --only that never ran. */
void target_warn_of_unused_names(const struct target *target, struct buffer *warnings);

void target_free(struct target *target);
