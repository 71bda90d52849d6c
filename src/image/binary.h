/* A binary is a file that is mapped into memory, with what its ELF headers say if it has them. It holds no
 * file descriptor, so any number can be open.
 *
 * A byte of code has three numbers: its offset in the file, the address that the ELF file gives it (which
 * symbols and DWARF use), and the address at which it ran (see space.h). This module converts between the
 * first two.
 *
 * Reading a mapped file that has shrunk raises SIGBUS, and the library must not handle signals for its host.
 * So a part of the file is *kept* before it is first read: its pages are replaced by a copy. That costs time
 * and memory only for the parts that are used. The functions here keep what they return, and code that reads
 * `bytes` itself calls binary_keep first. */
#pragma once

#include "base/file.h"
#include "base/vec.h"
#include "image/build_id.h"
#include "isa/architecture.h"

#include <gelf.h>

struct binary_segment {
    uint64_t address, offset, size;
    bool executable;
};

struct binary {
    char *path;
    uint8_t *bytes; /* a private copy, so the file never changes */
    uint64_t size;
    struct file_version version; /* zeros if the bytes are in memory */
    struct kept_parts *kept;     /* NULL if nothing needs keeping */
    Elf *elf;                    /* NULL for a raw dump */
    GElf_Ehdr header;
    struct build_id build_id;
    bool is_hex_file;                    /* the bytes and the segments are those that its records give */
    bool is_cut_short;                   /* its program headers describe more than the file holds */
    VEC(struct binary_segment) segments; /* the PT_LOAD segments, cut to what the file holds */
};

/* Maps a file. A compressed kernel module is decompressed, and Intel HEX and S-records are converted. */
struct binary *binary_open(const char *path, struct error *error);

/* These make a binary in memory, with `name` for its path. A bare one is never taken for ELF; if `bytes` is
 * NULL, it is zeros for the caller to fill in. */
struct binary *binary_copy(const char *name, const void *bytes, uint64_t size, struct error *error);
struct binary *binary_bare(const char *name, const void *bytes, uint64_t size, struct error *error);

void binary_close(struct binary *binary);

/* Whether the program turns SIGBUS into an error itself, so that nothing need be kept. This is false unless
 * the program defines the function anew. */
bool program_handles_sigbus(void);

/* Any thread may call this, with any range. What the file has lost reads as zeros. */
void binary_keep(const struct binary *binary, uint64_t offset, uint64_t size);

/* Fails if the file has shrunk or been written to since it was opened. */
bool binary_is_unchanged(const struct binary *binary, struct error *error);

static inline void binary_close_at(struct binary **binary)
{
    binary_close(*binary);
}

/* A damaged or hostile table can refer to the same bytes again and again. This is the most that may be
 * derived from `size` bytes of tables. */
static inline uint64_t binary_work_limit(uint64_t size)
{
    return (UINT64_C(64) << 20) + 64 * size;
}

/* Gives a file that is not ELF one segment, whose addresses are its offsets. False if memory ran out. */
bool binary_number_by_offset(struct binary *binary);

/* Whether it is a relocatable object, as a kernel module is. Its sections have no addresses yet. */
static inline bool binary_is_object(const struct binary *binary)
{
    return binary->header.e_type == ET_REL;
}

/* Converts a file offset to its ELF address, and back. In an object, we use the offsets as addresses. */
bool binary_address_of(const struct binary *binary, uint64_t offset, uint64_t *address);
bool binary_offset_of(const struct binary *binary, uint64_t address, uint64_t *offset);

/* Like binary_address_of, but an object's addresses count from the start of .text, as other tools expect. */
bool binary_code_address_of(const struct binary *binary, uint64_t offset, uint64_t *address);

static inline uint64_t binary_section_address(const struct binary *binary, const GElf_Shdr *header)
{
    return binary_is_object(binary) ? header->sh_offset : header->sh_addr;
}

/* Reads an ELF symbol table. The table is empty if the binary has no section of that name. */
struct symtab {
    Elf *elf;
    Elf_Data *data;
    GElf_Shdr header;
    size_t next;
    GElf_Sym entry; /* the symbol that was read last */
    const char *name;
};

struct symtab symtab_open(const struct binary *binary, const char *section);
bool symtab_get(struct symtab *table, size_t index);

static inline bool symtab_next(struct symtab *table)
{
    return symtab_get(table, table->next++);
}

/* Whether the symbol that was read last is in code, and if so the header of its section. That is a section of
 * code, or one of data for a function that runs from RAM. */
bool symtab_is_in_code(const struct symtab *table, GElf_Shdr *section);

bool binary_has_symbol(const struct binary *binary, const char *name);

/* So many of the file's bytes from an offset, or as many as there are. */
static inline struct cursor binary_part(const struct binary *binary, uint64_t offset, uint64_t size)
{
    offset = MIN(offset, binary->size);
    binary_keep(binary, offset, size);
    return cursor_over(binary->bytes + offset, MIN(size, binary->size - offset));
}

static inline struct cursor binary_cursor_at(const struct binary *binary, uint64_t offset)
{
    return binary_part(binary, offset, UINT64_MAX);
}

/* Decodes the instruction at an offset, as insn_decode does. */
static inline enum insn_status binary_decode_at(const struct binary *binary, uint64_t offset, enum isa isa,
                                                uint64_t address, struct insn *insn)
{
    struct cursor code = binary_part(binary, offset, MAX_INSN_SIZE);
    return insn_decode(isa, address, code.at, cursor_left(&code), insn);
}

/* The file's bytes from an address to the end of its segment; none if no segment has the address. */
struct cursor binary_bytes_at(const struct binary *binary, uint64_t address);

/* Reads a section's header, and returns its name. That is empty if the file is damaged. */
const char *binary_section_name(const struct binary *binary, Elf_Scn *section, GElf_Shdr *header);

/* The first section of that name, or NULL. It is kept, with the tables that it links to. */
Elf_Scn *binary_section(const struct binary *binary, const char *name, GElf_Shdr *header);

/* False for a separate debug file, whose code sections are empty. */
bool binary_has_code(const struct binary *binary);
bool binary_has_symbol_table(const struct binary *binary);
bool binary_has_dwarf(const struct binary *binary);

static inline const struct architecture *binary_architecture(const struct binary *binary)
{
    return architecture_of(binary->header.e_machine);
}
