/* The rules of a walk where targets lead, as in Intel PT. */
#pragma once

#include "flow/walk_moves.h"

/* For an indirect branch, whose target may be deferred past the outcomes of one packet. False if the run must
 * end for more input. */
bool walk_find_leading_target(struct walk *walk);

/* Crosses a block that takes no bit, or for which there is none. */
void walk_cross_unprompted(struct walk *walk);

/* Whether the next instruction starts a virtual machine. */
bool walk_enters_guest(const struct walk *walk);
