#include "code/symbols.h"

#include <libiberty/demangle.h>

enum { RANK_UNSIZED = 1 << 16 };

static void add_symbol(struct symbols *symbols, struct symbol symbol, const char *name, const char *suffix)
{
    symbol.name_at = symbols->names.size;
    AUTO_FREE char *readable = name[0] == '_' ? cplus_demangle(name, DMGL_ANSI | DMGL_AUTO) : NULL;
    buffer_printf(&symbols->names, "%.*s%s%c", (int)(readable ? strlen(readable) : strcspn(name, "@")),
                  readable ? readable : name, suffix, 0);
    if (!symbols->names.failed)
        (void)VEC_PUSH(&symbols->sorted, symbol);
}

/* Prefers a sized function to a label, then the public spelling: `malloc` to `__libc_malloc`. */
static unsigned rank_of(const GElf_Sym *entry, const char *name)
{
    unsigned underscores = (unsigned)MIN(strspn(name, "_"), 7);
    return (entry->st_size ? 0 : RANK_UNSIZED) | underscores << 12 |
           (unsigned)(GELF_ST_BIND(entry->st_info) == STB_LOCAL) << 11 | (unsigned)MIN(strlen(name), 0x7ff);
}

static void add_table(struct symbols *symbols, const struct binary *binary, const char *table_name)
{
    GElf_Shdr table, home;
    Elf_Data *data = elf_getdata(binary_section(binary, table_name, &table), NULL);
    GElf_Sym entry;
    for (int i = 0; data && gelf_getsym(data, i, &entry); i++) {
        unsigned type = GELF_ST_TYPE(entry.st_info);
        const char *name = elf_strptr(binary->elf, table.sh_link, entry.st_name);
        bool is_marker = !name || !name[0] || name[0] == '$' || strncmp(name, ".L", 2) == 0;
        if (is_marker || (type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE) ||
            !gelf_getshdr(elf_getscn(binary->elf, entry.st_shndx), &home) || !(home.sh_flags & SHF_EXECINSTR))
            continue;
        uint64_t start = binary->header.e_machine == EM_ARM ? entry.st_value & ~BIT(0) : entry.st_value;
        uint64_t end = entry.st_size ? start + entry.st_size : home.sh_addr + home.sh_size;
        add_symbol(symbols, (struct symbol){.start = start, .end = end, .rank = rank_of(&entry, name)}, name,
                   "");
    }
}

static int by_start_and_rank(const void *left, const void *right)
{
    const struct symbol *a = left, *b = right;
    if (a->start != b->start)
        return COMPARE(a->start, b->start);
    return a->rank != b->rank ? COMPARE(a->rank, b->rank) : COMPARE(a->name_at, b->name_at);
}

/* Keeps one name an address, and drops labels inside sized functions. */
static void keep_best(struct symbols *symbols)
{
    VEC_SORT(&symbols->sorted, by_start_and_rank);
    struct symbol *last = NULL;
    size_t kept = 0;
    VEC_EACH (symbol, &symbols->sorted) {
        bool inside_last = last && symbol->start < last->end;
        if (inside_last &&
            (symbol->start == last->start || (symbol->rank >= RANK_UNSIZED && last->rank < RANK_UNSIZED)))
            continue;
        if (inside_last)
            last->end = symbol->start;
        last = &symbols->sorted.items[kept++];
        *last = *symbol;
    }
    symbols->sorted.count = kept;
}

void symbols_load(struct symbols *symbols, const struct binary *binary, const struct binary *debug)
{
    add_table(symbols, debug ? debug : binary, ".symtab");
    add_table(symbols, binary, ".dynsym");
    keep_best(symbols);
}

void symbols_free(struct symbols *symbols)
{
    VEC_FREE(&symbols->sorted);
    buffer_free(&symbols->names);
}

const struct symbol *symbols_find(const struct symbols *symbols, uint64_t address)
{
    size_t before = VEC_COUNT_UP_TO(&symbols->sorted, start, address);
    const struct symbol *symbol = before ? &symbols->sorted.items[before - 1] : NULL;
    return symbol && address < symbol->end ? symbol : NULL;
}
