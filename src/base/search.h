/* Finds a short byte pattern, such as a trace's sync packet. */
#pragma once

#include "base/simd.h"

/* The index of the first whole occurrence of `pattern` (two bytes or more), or `size`. */
size_t search_bytes(enum simd simd, const uint8_t *bytes, size_t size, const uint8_t *pattern, size_t length);
