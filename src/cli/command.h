/* A command takes parsed arguments, calls the library and prints. */
#pragma once

#include "cli/options.h"

enum status {
    STATUS_OK = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
    STATUS_GAPS = 3,          /* with --strict */
    STATUS_OWN_FAILURE = 125, /* of a command that otherwise passes on a program's status */
};

struct input_options;

struct invocation {
    const void *options; /* the command's own struct, zeroed and then set from the arguments */
    const struct input_options *input;
    word_list operands; /* followed by NULL */
};

struct command {
    const char *name, *operands, *summary;
    const char *details; /* the end of its help, with an example */
    const struct option_spec *options;
    size_t options_size;
    bool reads_captures; /* it takes the options that say how to read one */
    bool runs_program;   /* options end at the first operand */

    /* Returns the exit status. A message left in `error` is printed. */
    int (*run)(const struct invocation *call, struct error *error);
};

/* Prints a line on standard error, after the program's name, with control codes escaped. */
PRINTF_LIKE(1) void tell_user(const char *format, ...);

#define FAIL_USAGE(error, ...) (error_set(error, __VA_ARGS__), STATUS_USAGE)
