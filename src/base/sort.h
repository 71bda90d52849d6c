/* Sorts items that begin with a 64-bit key, several times faster than qsort. */
#pragma once

#include "base/common.h"

/* `size` is a multiple of 8. `compare` must order by the key first, and settles ties. */
void sort_by_leading_key(void *items, size_t count, size_t size, int (*compare)(const void *, const void *));
