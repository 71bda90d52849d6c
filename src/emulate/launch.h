/* Works out the command that runs a program under QEMU. That takes what the kernel would otherwise do:
 * following a script's #! line, and reading the ELF header for the architecture. A program for another
 * architecture also needs a sysroot that holds its dynamic linker and libraries.
 *
 * The recorder launches the first program. QEMU would let the next one run natively, so each source launches
 * it again at every exec. This code is thus also part of the plugin, and uses only the C library. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/vec.h"
#include "isa/architecture.h"

#include <sys/types.h>

/* The architectures whose programs can be recorded. */
enum guest { GUEST_X86_64, GUEST_I386, GUEST_AARCH64, GUEST_ARM, GUEST_COUNT };

const struct architecture *guest_architecture(enum guest guest);

/* The log that QEMU is told to open. No such file exists: the name tells the log's reader the guest, and
 * whether it is traced. */
#define LOG_NAME_START "/unspool-log/"

/* QEMU's log gives the guest's addresses but not where they are in the host, so that is fixed. */
#define LOG_GUEST_BASE 0x1000000000

/* With the option channel=probe, the plugin only shows that it was loaded, by exiting with this status. */
enum { PLUGIN_PROBE_STATUS = 77 };

enum { ONLY_LIST_SIZE = 4 * PATH_MAX };

/* What holds for a whole recording. It has no pointers, as it lies in the channel. Paths are absolute, and an
 * empty text means none. */
struct launch_settings {
    int32_t channel_id;
    uid_t user; /* who may attach the channel */
    uint32_t
        plugin_interface; /* the version that QEMU accepts; 0 if it loads no plugin, so its log is read */
    uint32_t traceable_guests; /* a bit for each */
    char qemus[GUEST_COUNT][PATH_MAX];
    char plugin[PATH_MAX], sysroot[PATH_MAX];
    char address_folder[PATH_MAX]; /* see source/addresses.c */
    char only[ONLY_LIST_SIZE]; /* the names or paths of the programs to trace: strings, up to an empty one */
    _Atomic bool has_run[ONLY_LIST_SIZE]; /* set at the offset of each entry that has run */
};

enum { MAX_SCRIPT_DEPTH = 5, SCRIPT_LINE_SIZE = 256 }; /* as in Linux */

struct launch {
    /* The caller sets these. */
    struct launch_settings *settings;
    pid_t tid; /* the thread whose working folder and descriptors the paths refer to; 0 for this one */

    enum guest guest;
    bool is_wanted;           /* --only does not leave it out */
    VEC(size_t) only_entries; /* the offsets of those that name it */
    bool is_set_id;           /* it gains privileges, which it would not under QEMU */
    const char *sysroot;      /* or NULL */
    const char *file;         /* the ELF file: the program, or the interpreter if it is a script */
    char program[PATH_MAX];   /* an absolute path by which QEMU can open `file` */
    int descriptor;           /* keeps open a `program` that has no name, or is 0. The caller closes it */
    char script_lines[MAX_SCRIPT_DEPTH][SCRIPT_LINE_SIZE];
    VEC(const char *) script_words; /* what goes before the program's arguments, last first */
    struct buffer option;           /* the value of -plugin or -D */
    VEC(const char *) command;
};

/* Examines the program at a path, which must outlive the launch. */
bool launch_examine(struct launch *launch, const char *path, struct error *error);

static inline bool launch_is_traced(const struct launch *launch)
{
    return launch->is_wanted && (launch->settings->traceable_guests & BIT(launch->guest));
}

/* Fills `command` with all that comes before the program's own arguments from the second on. `name` is the
 * first. `option` may already hold options for the plugin. `variables` may be NULL; those of them for
 * which launch_passes_variable is true go into the command, and the caller leaves them out of QEMU's
 * environment. */
bool launch_make_command(struct launch *launch, const char *name, const char *const *variables,
                         struct error *error);

/* Variables such as LD_PRELOAD are meant for the program's dynamic linker, and must not reach QEMU's. */
bool launch_passes_variable(const char *variable);

/* Adds to the value of QEMU's option -plugin. */
void plugin_option_add(struct buffer *option, const char *name, const char *value);

void launch_free(struct launch *launch);
