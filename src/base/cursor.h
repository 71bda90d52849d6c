/* The bounds-checked reader that all parsing goes through. A read past the end yields zeros and sets
 * `overrun`, which stays set, so a parser reads a whole record and checks once. */
#pragma once

#include "base/buffer.h"

struct cursor {
    const uint8_t *at, *end;
    bool overrun;
};

static inline struct cursor cursor_over(const void *bytes, size_t size)
{
    return (struct cursor){.at = bytes, .end = (const uint8_t *)bytes + size};
}

static inline struct cursor cursor_over_buffer(const struct buffer *buffer)
{
    return buffer->size ? cursor_over(buffer->bytes, buffer->size) : cursor_over("", 0);
}

static inline size_t cursor_left(const struct cursor *cursor)
{
    return (size_t)(cursor->end - cursor->at);
}

/* Passes over `size` bytes and returns the first, or NULL if there are fewer. */
static inline const uint8_t *cursor_take(struct cursor *cursor, uint64_t size)
{
    if (size > cursor_left(cursor)) {
        cursor->at = cursor->end;
        cursor->overrun = true;
        return NULL;
    }
    cursor->at += size;
    return cursor->at - size;
}

/* A little-endian number of 0 to 8 bytes. */
static inline uint64_t cursor_number(struct cursor *cursor, size_t size)
{
    bool roomy = cursor_left(cursor) >= 8;
    const uint8_t *bytes = cursor_take(cursor, size);
    if (LIKELY(roomy && bytes))
        return load64(bytes) & low_bits(8 * (unsigned)size);
    uint64_t value = 0;
    for (size_t i = 0; bytes && i < size; i++)
        value |= (uint64_t)bytes[i] << 8 * i;
    return value;
}

static inline uint8_t cursor_u8(struct cursor *cursor)
{
    const uint8_t *byte = cursor_take(cursor, 1);
    return byte ? *byte : 0;
}

static inline uint16_t cursor_u16(struct cursor *cursor)
{
    return (uint16_t)cursor_number(cursor, 2);
}

static inline uint32_t cursor_u32(struct cursor *cursor)
{
    return (uint32_t)cursor_number(cursor, 4);
}

static inline uint64_t cursor_u64(struct cursor *cursor)
{
    return cursor_number(cursor, 8);
}

/* A number of at most `max_width` bits in groups of seven, lowest first, each with bit 7 set if more follow.
 * A last group that completes the width has no such flag. `width`, if given, gets the bits read. */
static inline uint64_t cursor_varint(struct cursor *cursor, unsigned max_width, unsigned *width)
{
    uint64_t value = 0;
    unsigned shift = 0;
    for (bool more = true; more;) {
        uint8_t byte = cursor_u8(cursor);
        unsigned group = max_width - shift <= 8 ? max_width - shift : 7;
        value |= (byte & low_bits(group)) << shift;
        shift += group;
        more = shift < max_width && (byte & 0x80);
    }
    if (width)
        *width = shift;
    return value;
}

/* A string up to its NUL, or "" if there is none. */
static inline const char *cursor_string(struct cursor *cursor)
{
    size_t length = strnlen((const char *)cursor->at, cursor_left(cursor));
    const uint8_t *string = cursor_take(cursor, length + 1);
    return string ? (const char *)string : "";
}

/* A cursor over the next `size` bytes, which this one passes over. */
static inline struct cursor cursor_part(struct cursor *cursor, uint64_t size)
{
    const uint8_t *bytes = cursor_take(cursor, size);
    return bytes ? cursor_over(bytes, size) : *cursor;
}
