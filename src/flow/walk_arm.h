/* The rules of a walk where targets follow their branches, as in Arm's protocols. */
#pragma once

#include "flow/walk_moves.h"

/* The target follows at once, and its absence means the return stack. False if the run must end for more
 * input. */
bool walk_find_following_target(struct walk *walk);

/* Crosses a block on the way to an address that the trace gave. No branch is taken before it. */
void walk_cross_straight(struct walk *walk);

/* Crosses a block of a Q element, whose instructions are known only if no branch lies before the last of
 * them. */
void walk_cross_counted(struct walk *walk);

/* Where every instruction takes a bit, only that of a block's last one matters. False if it is yet to come.
 */
bool walk_reach_last_bit(struct walk *walk);
