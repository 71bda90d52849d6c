/* Where a command's result goes. */
#pragma once

#include "base/output_file.h"
#include "cli/command.h"

/* Opens what -o names, or standard output for NULL, and returns an exit status. It refuses to replace an
 * input. `binary_name`, such as "a timeline", is given for a format that must not reach a terminal. */
int output_open(struct output_file *file, const char *path, const char *binary_name,
                const struct invocation *call, struct error *error);
