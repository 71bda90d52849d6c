/* How the parts of a page of documentation are set: as plain text for --help, or in roff for man. */
#pragma once

#include "base/buffer.h"

struct page_style {
    void (*heading)(struct buffer *out, const char *title);
    void (*paragraph)(struct buffer *out, const char *text);

    /* `width` is the room that the terms of this table need. */
    void (*row)(struct buffer *out, const char *term, size_t width, const char *text);
    void (*example)(struct buffer *out, const char *purpose, const char *line);
};

extern const struct page_style plain_style, roff_style;
