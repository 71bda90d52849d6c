/* Intel PT's address filters, in the words of the kernel and of perf: `filter START/SIZE[@FILE]` or
 * `stop START/SIZE[@FILE]`, parted by commas or spaces. */
#pragma once

#include "capture/capture.h"

/* Leaves the configuration as it was on failure. */
bool pt_filters_parse(struct capture *capture, const char *text, size_t size, struct pt_config *config,
                      struct error *error);
