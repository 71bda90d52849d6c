/* An output file that appears whole or not at all. It is written with no name, so a failure, a full disk or a
 * signal leaves nothing behind, and a file that it would have replaced stays as it was.
 *
 * What cannot be replaced is written directly: standard output ("-"), a device, a FIFO, /dev/fd/N. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct output_file {
    int descriptor; /* write to it in any way */
    char *name;     /* for messages */
    char *target;   /* the path that it gets, past any symbolic links; NULL if it is written directly */
};

/* A NULL path is standard output too. */
bool output_file_open(struct output_file *file, const char *path, struct error *error);

/* Whether it is the same as standard output, under whatever name. */
bool output_file_is_standard(const struct output_file *file);

/* Writes a buffer and empties it. */
bool output_file_drain(struct output_file *file, struct buffer *buffer, struct error *error);

/* The same once the buffer is worth a write. */
static inline bool output_file_drain_if_full(struct output_file *file, struct buffer *buffer,
                                             struct error *error)
{
    enum { WRITE_SIZE = 1 << 17 };
    return buffer->size < WRITE_SIZE || output_file_drain(file, buffer, error);
}

/* Makes the file appear. */
bool output_file_commit(struct output_file *file, struct error *error);

/* Writes a whole file from a buffer, and empties that. */
bool output_file_save(const char *path, struct buffer *content, struct error *error);

/* Discards a file that was not committed. A zeroed one can be closed. */
void output_file_close(struct output_file *file);
