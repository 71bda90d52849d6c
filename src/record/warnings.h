/* What a capture lacks, for people: C strings, one after another in a buffer. */
#pragma once

#include "base/buffer.h"

PRINTF_LIKE(2) void warnings_add(struct buffer *warnings, const char *format, ...);

/* NULL after the last. */
const char *warnings_get(const struct buffer *warnings, size_t index);
