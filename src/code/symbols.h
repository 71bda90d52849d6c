/* The functions of a binary, by the addresses that its ELF file gives them. */
#pragma once

#include "base/buffer.h"
#include "code/binary.h"

struct symbol {
    uint64_t start, end;
    size_t name_at;
    unsigned rank; /* of several names for one address, the lowest rank is shown */
};

struct symbols {
    VEC(struct symbol) sorted;
    struct buffer names;
};

/* Reads the symbol tables of a binary and of its separate debug file, which may be NULL. */
void symbols_load(struct symbols *symbols, const struct binary *binary, const struct binary *debug);
void symbols_free(struct symbols *symbols);

const struct symbol *symbols_find(const struct symbols *symbols, uint64_t address);

static inline const char *symbols_name(const struct symbols *symbols, const struct symbol *symbol)
{
    return (const char *)symbols->names.bytes + symbol->name_at;
}
