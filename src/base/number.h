/* Numbers as users write them. */
#pragma once

#include "base/common.h"

/* Decimal, or hex with 0x. The whole text must be the number. */
bool parse_number(const char *text, uint64_t *value);
