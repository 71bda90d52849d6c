/* Errors are values: a function that can fail returns false or NULL and leaves a sentence for the user. */
#pragma once

#include "base/common.h"

struct error {
    char message[1024];
    int number; /* the errno behind it, or 0 */
};

PRINTF_LIKE(2) void error_set(struct error *error, const char *format, ...);

/* Like error_set, followed by ": " and the text of errno. */
PRINTF_LIKE(2) void error_set_errno(struct error *error, const char *format, ...);

/* Puts a context, such as a file name, and ": " before the message. */
PRINTF_LIKE(2) void error_prefix(struct error *error, const char *format, ...);

#define FAIL(error, ...) (error_set(error, __VA_ARGS__), false)
#define FAIL_ERRNO(error, ...) (error_set_errno(error, __VA_ARGS__), false)
#define FAIL_WITHIN(error, ...) (error_prefix(error, __VA_ARGS__), false)
#define FAIL_MEMORY(error) FAIL(error, "out of memory")
