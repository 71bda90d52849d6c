/* The lines of a listing for one run. A field that depends on the context is left as a marker: one byte, a
 * control code that names never hold. */
#pragma once

#include "base/buffer.h"
#include "export/listing_fields.h"
#include "flow/graph.h"
#include "isa/disassembler.h"

struct run_printer {
    enum listing_kind kind;
    const struct fields *fields;
    struct disassembler disassembler;
};

static inline uint8_t field_marker(enum field field)
{
    return (uint8_t)(field + 1);
}

/* Adds a name so that it is one field, never blank, and cannot make its line a comment. It may be NULL. */
void field_add_name(struct buffer *text, const char *name, bool is_last);

/* Returns how many records it added; comments do not count. */
uint32_t run_print(struct run_printer *printer, struct graph *graph, uint32_t run, struct buffer *text);
