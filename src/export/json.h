/* What all JSON output shares, over Jansson. */
#pragma once

#include "base/buffer.h"

#include <jansson.h>

/* A name from a capture or a binary, which need not be UTF-8. NULL gives null. */
json_t *json_name(const char *name);

/* "0x1234" */
json_t *json_address(uint64_t address);

/* Adds a value as text and releases it. A NULL value, from a failed allocation, fails the buffer. */
void buffer_add_json(struct buffer *buffer, json_t *value, size_t flags);

/* The same, indented and with a newline at its end. */
static inline void buffer_add_json_document(struct buffer *buffer, json_t *value)
{
    buffer_add_json(buffer, value, JSON_INDENT(2));
    buffer_add_byte(buffer, '\n');
}
