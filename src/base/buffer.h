/* A growing run of bytes or text. If memory runs out, `failed` is set and later additions are dropped,
 * so a writer checks once at the end. A zeroed buffer is empty. */
#pragma once

#include "base/common.h"

struct buffer {
    uint8_t *bytes;
    size_t size, room;
    bool failed;
};

bool buffer_grow(struct buffer *buffer, size_t extra);

/* Room for `extra` bytes after the content, or NULL. The caller adds what it wrote to `size`. */
static inline uint8_t *buffer_room(struct buffer *buffer, size_t extra)
{
    if (UNLIKELY(buffer->room - buffer->size <= extra) && !buffer_grow(buffer, extra))
        return NULL;
    return buffer->bytes + buffer->size;
}

/* The `size` low bytes of `value`, little-endian. */
static inline void buffer_add_number(struct buffer *buffer, uint64_t value, size_t size)
{
    uint8_t *at = buffer_room(buffer, sizeof value);
    if (at) {
        memcpy(at, &value, sizeof value);
        buffer->size += size;
    }
}

static inline void buffer_add_byte(struct buffer *buffer, unsigned value)
{
    buffer_add_number(buffer, value, 1);
}

void buffer_add(struct buffer *buffer, const void *bytes, size_t size);
void buffer_add_zeros(struct buffer *buffer, size_t size);

/* What cursor_varint reads. */
void buffer_add_varint(struct buffer *buffer, uint64_t value, unsigned max_width);

void buffer_add_text(struct buffer *buffer, const char *text);
void buffer_add_hex(struct buffer *buffer, uint64_t value);
PRINTF_LIKE(2) void buffer_printf(struct buffer *buffer, const char *format, ...);

/* The content as a C string, valid until the buffer changes. */
const char *buffer_text(struct buffer *buffer);

void buffer_free(struct buffer *buffer);
