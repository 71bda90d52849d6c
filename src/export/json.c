#include "export/json.h"

#include <inttypes.h>

json_t *json_name(const char *name)
{
    if (!name)
        return json_null();
    json_t *value = json_string(name);
    if (value)
        return value;
    AUTO(buffer_free) struct buffer ascii = {0};
    for (const uint8_t *at = (const uint8_t *)name; *at; at++)
        buffer_printf(&ascii, *at < 0x80 ? "%c" : "\\x%02x", *at);
    return json_string(buffer_text(&ascii));
}

json_t *json_address(uint64_t address)
{
    return json_sprintf("0x%" PRIx64, address);
}

static int add_part(const char *text, size_t size, void *buffer)
{
    buffer_add(buffer, text, size);
    return 0;
}

void buffer_add_json(struct buffer *buffer, json_t *value, size_t flags)
{
    buffer->failed |= !value || json_dump_callback(value, add_part, buffer, flags | JSON_ENCODE_ANY) != 0;
    json_decref(value);
}
