/* Compressed input, and input that can be read only once. Sideband may follow its trace, so both go to a
 * temporary file. The capture owns the files that these return. */
#pragma once

#include "base/unpacker.h"
#include "capture/capture.h"

/* What the user named: a file, a pipe, or "-" for standard input. */
const struct file *plain_file_open_input(struct capture *capture, const char *path, struct error *error);

/* The capture's main file itself, or a plain copy if it is compressed. NULL passes through. */
const struct file *plain_file_of(struct capture *capture, const struct file *file, struct error *error);

/* Appends what a range unpacks to. If that is cut short or damaged, what lies before is kept, and the capture
 * gets a warning. */
bool plain_file_append(struct capture *capture, struct file *to, struct packed_range range,
                       struct error *error);
