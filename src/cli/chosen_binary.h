/* The binary that --dso picks among those that were counted. */
#pragma once

#include "cli/merged_input.h"

/* `wanted` is a file, or else a recorded path, a file name or a build id. Fails with why it has no counts. */
struct image *choose_binary(struct merged_input *input, const char *wanted, struct error *error);

/* Whether `wanted` is a file, which can then also supply the code for decoding. */
bool chosen_binary_is_file(const char *wanted);
