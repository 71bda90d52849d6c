/* A program that runs while it is recorded. Its input, output and exit status are its own. Signals that would
 * end the recorder go to the program instead, so that the recorder outlives it and finishes the file. */
#pragma once

#include "base/error.h"

#include <signal.h>
#include <sys/types.h>

struct child {
    pid_t pid;
    bool has_ended;
    int status; /* as a shell gives it: 128 and the number, for a signal */
    int signal; /* that ended it, or 0 */
    sigset_t old_mask;
    int gate; /* where a held program waits */
};

/* The path of a program that is looked for as a shell would, to be freed; NULL if there is none. */
char *program_path(const char *name);

/* Blocks those signals in the calling thread, until child_wait. `kept_descriptor` is inherited although it is
 * marked close-on-exec. */
bool child_start(struct child *child, const char *const *command, int kept_descriptor, struct error *error);

/* Like child_start, but the process waits before it becomes the program, so that events can be opened on it.
 * Either child_release or child_cancel follows. After a release that fails, the process is gone. */
bool child_hold(struct child *child, const char *path, const char *const *command, struct error *error);
bool child_release(struct child *child, const char *path, struct error *error);
void child_cancel(struct child *child);

/* The signals that are passed on. */
sigset_t child_relayed_signals(void);

/* Passes on the signals that have come, and says whether the program has ended. It does not block. */
bool child_poll(struct child *child);

/* Waits for the program's end, and takes signals again. */
void child_wait(struct child *child);
