/* A call tree as a page that draws itself: one HTML file that loads nothing else. */
#pragma once

#include "export/report_table.h"

bool flame_graph_write(const struct report *report, const struct call_tree *tree, struct error *error);
