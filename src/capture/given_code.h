/* The code that the options give: trees to search, images, and bytes in memory. */
#pragma once

#include "capture/capture.h"

bool given_code_add(struct capture *capture, const struct capture_options *options, struct error *error);

/* Only a perf.data says where the kernel lay. Otherwise it is at its own addresses, beneath the other images.
 * `vmlinux` may be NULL. */
bool given_code_add_kernel(struct capture *capture, const char *vmlinux, struct error *error);
