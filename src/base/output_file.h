/* An output file that appears whole or not at all. It has no name while it is written (Linux's O_TMPFILE),
 * and is renamed into place at the end. So a failure, a full disk or a signal leaves nothing behind, and a
 * file that it would have replaced stays as it was.
 *
 * What cannot be replaced is written directly: standard output ("-"), a device, a FIFO, /dev/fd/N. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <signal.h>

struct output_file {
    int descriptor; /* the caller may also write to it directly */
    char *name;     /* for messages */
    char *target;   /* the path that it gets, past any symbolic links; NULL if it is written directly */
    char *spare;    /* its hidden name in that folder, between being finished and being committed */
};

/* Whether a path is "-", a device or a pipe, from whose name no other names can be made. */
bool output_path_is_stream(const char *path);

/* Whether two outputs would end up under one name, whether or not the file exists yet. */
bool output_paths_collide(const char *first, const char *second);

/* A NULL path is standard output too. */
bool output_file_open(struct output_file *file, const char *path, struct error *error);

/* Whether it is the same as standard output, under whatever name. */
bool output_file_is_standard(const struct output_file *file);

/* Writes a buffer and empties it. */
bool output_file_drain(struct output_file *file, struct buffer *buffer, struct error *error);

/* The same, but only once the buffer holds enough to be worth a system call. */
static inline bool output_file_drain_if_full(struct output_file *file, struct buffer *buffer,
                                             struct error *error)
{
    enum { WRITE_SIZE = 1 << 17 };
    return buffer->size < WRITE_SIZE || output_file_drain(file, buffer, error);
}

/* Closes the descriptor of a finished file, so that any number of files can wait to be committed together.
 * The file has a hidden name meanwhile, which `number` tells from the others. A fatal signal would leave that
 * name behind, so the caller blocks signals until the file is committed or closed. */
bool output_file_set_aside(struct output_file *file, size_t number, struct error *error);

/* Copies all of an open file. It fails, with errno set, if the path exists. */
bool copy_to_new_file(int descriptor, const char *path, mode_t mode);

sigset_t block_signals(void);
void restore_signals(const sigset_t *before);

/* Makes the file appear. */
bool output_file_commit(struct output_file *file, struct error *error);

/* Writes a whole file from a buffer, and empties that. */
bool output_file_save(const char *path, struct buffer *content, struct error *error);

/* Discards a file that was not committed. A zeroed one can be closed. */
void output_file_close(struct output_file *file);
