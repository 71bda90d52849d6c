/* An input file. Traces are read with pread rather than mapped: it costs about the same, resident memory
 * stays small, and a file that shrinks is an error instead of a signal. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct file_version {
    uint64_t device, inode, size, modified;
};

struct file {
    char *path;
    int descriptor; /* -1 if it is in memory */
    uint64_t size;
    const uint8_t *memory;
    struct file_version version; /* as it was opened */
};

/* Opens a regular file. Anything else, such as a FIFO that would block for ever, is refused. */
struct file *file_open(const char *path, struct error *error);

/* Fails if the file has been written to. One that was only removed or renamed over still reads as before. */
bool file_is_unchanged(const char *path, const struct file_version *opened, struct error *error);

/* An empty file in TMPDIR that vanishes when closed. `name` stands for it in messages. */
struct file *file_temporary(const char *name, struct error *error);
bool file_append(struct file *file, const void *bytes, size_t size, struct error *error);

/* Bytes that stay the caller's, to be read like a file. */
struct file *file_in_memory(const char *name, const void *bytes, size_t size, struct error *error);

void file_close(struct file *file);

static inline void file_close_at(struct file **file)
{
    file_close(*file);
}

/* Reads exactly `size` bytes. Safe from several threads. */
bool file_read(const struct file *file, uint64_t offset, void *bytes, size_t size, struct error *error);

/* Adds a range of the file to a buffer, checking it against the file's size before allocating. */
bool file_read_into(const struct file *file, uint64_t offset, uint64_t size, struct buffer *buffer,
                    struct error *error);

/* Writes all the bytes, or returns false with errno set. */
bool write_fully(int descriptor, const void *bytes, size_t size);

/* Writes a buffer as a command's output, and empties it. */
bool buffer_drain(struct buffer *buffer, int descriptor, struct error *error);

bool path_is_folder(const char *path);
const char *path_file_name(const char *path);

/* "folder/name", to be freed; NULL if memory ran out. */
char *path_join(const char *folder, const char *name);
