/* A call tree as folded stacks, which other tools draw, or as a page that draws itself. */
#pragma once

#include "export/report_table.h"

/* A line a stack: its functions, parted by ';', and what it cost itself. */
bool folded_write(const struct report *report, const struct call_tree *tree, struct error *error);

/* One HTML file that loads nothing else. */
bool flame_graph_write(const struct report *report, const struct call_tree *tree, struct error *error);
