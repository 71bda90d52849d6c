/* Compressed data, and input that can be read only once. Sideband may follow its trace, so both go to a
 * temporary file. */
#pragma once

#include "base/cursor.h"
#include "capture/capture.h"

enum packing { PACKING_NONE, PACKING_GZIP, PACKING_ZSTD };
enum { PACKING_MAGIC_SIZE = 4 };

enum packing packing_of(const uint8_t start[PACKING_MAGIC_SIZE]);

/* A stream of any number of gzip members or zstd frames, which arrives in parts. */
struct unpacker;

struct unpacker *unpacker_new(enum packing packing, struct error *error);
void unpacker_free(struct unpacker *unpacker);

/* Takes some of `in`, and adds a bounded amount to `out`. Once it does neither, it needs more input. */
bool unpacker_step(struct unpacker *unpacker, struct cursor *in, struct buffer *out, struct error *error);

/* Appends what a range of a file unpacks to. If that is cut short or damaged, what lies before is kept, and
 * the capture gets a warning. */
bool unpack_range(struct capture *capture, enum packing packing, const struct file *file, uint64_t offset,
                  uint64_t size, struct file *to, struct error *error);

/* A file, a pipe, or "-" for standard input, as a plain file that the capture owns. */
const struct file *unpack_input(struct capture *capture, const char *path, struct error *error);

/* The file itself, or a plain copy if it is compressed. NULL passes through. */
const struct file *unpack_file(struct capture *capture, const struct file *file, struct error *error);
