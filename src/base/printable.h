/* Names from a capture or a binary, made safe to show. Whatever could steer a terminal, end a line or reorder
 * the text around it is written as \xNN: control codes, bytes that are not UTF-8, and Unicode's separators
 * and marks of direction. Letters of any script stay as they are. */
#pragma once

#include "base/buffer.h"

/* With `escape_spaces`, also all that a reader may take for the space between two fields. */
void buffer_add_name(struct buffer *buffer, const char *name, bool escape_spaces);

/* For a file from which a program will open the path: bytes that are not UTF-8 are kept. */
void buffer_add_path(struct buffer *buffer, const char *path);

/* For a format that gives some bytes a meaning: escapes those from `start` on of which `is_special` says so.
 * It is given the whole name and a place in it. */
void buffer_escape_from(struct buffer *buffer, size_t start, bool (*is_special)(const char *name, size_t at));
