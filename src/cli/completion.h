/* What may come next on a command line, by the option tables. The shell's script only asks and filters. */
#pragma once

#include "base/buffer.h"

/* `words` follow the program's name, and the last is being typed. Adds a line that says what fits: "files",
 * "folders", "programs", or "words" with one on each further line. */
void completion_add(struct buffer *out, char **words, size_t count);
