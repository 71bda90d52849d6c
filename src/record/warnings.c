#include "record/warnings.h"

#include <stdarg.h>
#include <stdio.h>

void warnings_add(struct buffer *warnings, const char *format, ...)
{
    char text[1200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    buffer_add(warnings, text, strlen(text) + 1);
}

const char *warnings_get(const struct buffer *warnings, size_t index)
{
    const char *texts = (const char *)warnings->bytes;
    for (size_t at = 0; at < warnings->size; at += strlen(texts + at) + 1)
        if (index-- == 0)
            return texts + at;
    return NULL;
}
