/* A sparse file may have terabytes of zeros that take no room. A search for anything else skips them. */
#pragma once

#include "base/file.h"

#include <errno.h>
#include <unistd.h>

/* An offset from `offset` on, with only zeros between the two. Not for a file that is still added to. */
static inline uint64_t sparse_skip_zeros(const struct file *file, uint64_t offset)
{
    off_t data = file->descriptor < 0 ? (off_t)offset : lseek(file->descriptor, (off_t)offset, SEEK_DATA);
    return data >= 0 ? (uint64_t)data : errno == ENXIO ? MAX(offset, file->size) : offset;
}
