/* What every source of trace is asked for, and what it reports. */
#pragma once

#include "base/error.h"
#include "record/warnings.h"

struct record_request {
    const char *const *program; /* and its arguments, up to NULL */
    const char *event;          /* NULL for the defaults */
    const char *output;
    const char *recorder; /* its name and version, and its own command line, for the file */
    const char *const *command_line;
};

struct record_result {
    int status; /* the program's, as a shell gives it */
    int signal; /* that ended the program, or 0 */
    const char *protocol;
    uint64_t instructions; /* 0 if the source cannot tell */
    uint64_t threads, file_size;
    struct buffer warnings;
};
