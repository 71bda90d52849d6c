/* A call tree as folded stacks, which other tools draw: a line a stack, with its functions parted by ';' and
 * then what it cost itself. */
#pragma once

#include "export/report_table.h"

bool folded_write(const struct report *report, const struct call_tree *tree, struct error *error);
