/* Unpacks gzip, xz and zstd. A few bytes of these can stand for terabytes, so all that is unpacked for one
 * input is metered, and fails once it has grown further than real data does. */
#pragma once

#include "base/cursor.h"
#include "base/file.h"

enum packing { PACKING_NONE, PACKING_GZIP, PACKING_XZ, PACKING_ZSTD };
enum { PACKING_MAGIC_SIZE = 4 };

enum packing packing_of(const uint8_t start[PACKING_MAGIC_SIZE]);

/* Allows `free_size` bytes, and `ratio` more for each packed one. At most `input_size` packed bytes count, so
 * that packing twice gains nothing. */
struct unpack_meter {
    uint64_t free_size, ratio, input_size;
    uint64_t packed, unpacked;
};

/* For what is kept as it comes: trace, code and DWARF. */
static inline struct unpack_meter unpack_meter_for(uint64_t input_size)
{
    return (struct unpack_meter){.free_size = 256 << 20, .ratio = 250, .input_size = input_size};
}

/* Fails if the meter is then past what it allows. */
bool unpack_meter_add(struct unpack_meter *meter, uint64_t packed, uint64_t unpacked, struct error *error);

/* The error says how the data is damaged, or what failed. */
enum unpack_result { UNPACK_OK, UNPACK_DAMAGED, UNPACK_FAILED };

/* A stream of any number of members or frames, which arrives in parts. The meter must outlive it. */
struct unpacker;

struct unpacker *unpacker_new(enum packing packing, struct unpack_meter *meter, struct error *error);
void unpacker_free(struct unpacker *unpacker);

/* Takes some of `in`, and adds a bounded amount to `out`. Once it does neither, it needs more input. */
enum unpack_result unpacker_step(struct unpacker *unpacker, struct cursor *in, struct buffer *out,
                                 struct error *error);

struct packed_range {
    enum packing packing;
    const struct file *file;
    uint64_t offset, size;
};

/* Appends what a range unpacks to, which is what lies before the damage if there is any. With `spill`, the
 * buffer is emptied into that file as it fills. */
enum unpack_result unpack_range(struct packed_range range, struct unpack_meter *meter, struct buffer *out,
                                struct file *spill, struct error *error);
