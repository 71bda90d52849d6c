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
};

/* The path of a program that is looked for as a shell would, to be freed; NULL if there is none. */
char *program_path(const char *name);

/* Blocks those signals in the calling thread, until child_wait. `kept_descriptor` is inherited although it is
 * marked close-on-exec. */
bool child_start(struct child *child, const char *const *command, int kept_descriptor, struct error *error);

/* Passes on the signals that have come, and says whether the program has ended. It does not block. */
bool child_poll(struct child *child);

/* Waits for the program's end, and takes signals again. */
void child_wait(struct child *child);
