/* Zeroed address ranges for tables that must not move. Only the pages that are touched take memory. */
#pragma once

#include "base/common.h"

/* With `large`, a table that outgrows its first 2 MB gets huge pages, and so 1/512 of the faults. */
void *pages_reserve(size_t size, bool large);
void pages_release(void *pages, size_t size);
