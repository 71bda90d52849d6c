/* Zeroed address ranges for tables that must not move. Only the pages that are touched take memory. */
#pragma once

#include "base/common.h"

/* With `large`, asks for huge pages, which take fewer faults and TLB entries. */
void *pages_reserve(size_t size, bool large);
void pages_release(void *pages, size_t size);
