#include "image/fingerprint.h"

#include "image/go_table.h"

#include <zlib.h>

/* It is the size and CRC of .text, so that stripping does not change it. A file that has no .text is taken
 * whole. */
uint64_t binary_fingerprint(const struct binary *binary)
{
    if (binary->build_id.size)
        return 0;
    GElf_Shdr text;
    bool has_text = binary_section(binary, ".text", &text) && text.sh_size && text.sh_offset < binary->size;
    uint64_t offset = has_text ? text.sh_offset : 0;
    uint64_t size = has_text ? MIN(text.sh_size, binary->size - offset) : binary->size;
    return size << 32 | crc32_z(0, binary_part(binary, offset, size).at, size);
}

/* The hashes of a file's parts are added up, because tools that rewrite a file may reorder them. */
static uint64_t hash_at(uint64_t address, const void *bytes, size_t size)
{
    uint64_t hash = hash_mix((uint64_t)crc32_z(0, bytes, size) << 32 ^ address);
    return hash_mix(hash ^ hash >> 32);
}

static uint64_t hash_of_function(uint64_t address, const char *name)
{
    enum { HASHED_LENGTH = 1024 };
    return hash_at(address, name, strnlen(name, HASHED_LENGTH));
}

static uint64_t hash_code_beside_text(const struct binary *binary)
{
    uint64_t sum = 0;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->elf, section));) {
        const char *name = binary_section_name(binary, section, &header);
        if (!name[0] || strcmp(name, ".text") == 0 || header.sh_type != SHT_PROGBITS ||
            !(header.sh_flags & SHF_EXECINSTR))
            continue;
        struct cursor code = binary_part(binary, header.sh_offset, header.sh_size);
        sum += hash_at(header.sh_addr, code.at, cursor_left(&code));
    }
    return sum;
}

/* Go's own table is preferred, because it survives stripping. */
static uint64_t hash_functions(const struct binary *binary)
{
    uint64_t sum = 0;
    struct go_table go;
    if (go_table_open(&go, binary)) {
        for (uint64_t i = 0; i < go.function_count; i++) {
            struct go_function function = go_table_function(&go, i);
            sum += hash_of_function(function.start, function.name);
        }
        return sum;
    }
    for (struct symtab table = symtab_open(binary, ".symtab"); symtab_next(&table);)
        if (GELF_ST_TYPE(table.entry.st_info) == STT_FUNC && table.entry.st_shndx != SHN_UNDEF && table.name)
            sum += hash_of_function(table.entry.st_value, table.name);
    return sum;
}

struct fingerprint fingerprint_of(const struct binary *binary)
{
    uint64_t text = binary_fingerprint(binary);
    return text && binary->elf
               ? (struct fingerprint){text + hash_code_beside_text(binary), hash_functions(binary)}
               : (struct fingerprint){.code = text};
}
