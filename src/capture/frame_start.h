/* With no sync words, nothing marks where a dump's frames begin. But only the right guess gives packets that
 * make sense. */
#pragma once

#include "capture/stream.h"

/* `start` gets the number of bytes before the first whole frame; 0 unless another guess is clearly better. */
bool frame_start_find(const struct file *dump, const struct source *source, unsigned *start,
                      struct error *error);
