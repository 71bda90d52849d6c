/* An open file of DWARF, with what reading its units needs: the line programs, the paths of its sources,
 * and which addresses are real. A linker leaves the DWARF of discarded code behind, at addresses near 0. */
#pragma once

#include "base/map.h"
#include "code/lines.h"

#include <elfutils/libdw.h>

struct address_range {
    uint64_t start, end;
};

struct dwarf_file {
    struct binary *binary; /* its own mapping, because libdw decompresses in place */
    Dwarf *dwarf;
    const Elf_Data *line_programs;
    VEC(struct address_range) code;
    VEC(char *) paths;
    struct map path_by_spelling, path_by_text;
    bool lacks_split_unit;
    bool lacks_paths, lacks_memory;
};

/* A zeroed file can be closed. */
bool dwarf_file_open(struct dwarf_file *file, struct finder *finder, const struct binary *binary,
                     struct error *error);
bool dwarf_relocate(const struct binary *object, struct error *error);
void dwarf_file_close(struct dwarf_file *file);

bool dwarf_file_has_code_at(const struct dwarf_file *file, uint64_t address);

struct range_walk {
    Dwarf_Addr start, end, base;
    ptrdiff_t next;
};

/* Steps a zeroed walk through the real ranges of an entry. */
bool dwarf_file_next_range(const struct dwarf_file *file, Dwarf_Die *entry, struct range_walk *walk);

/* The path of a unit's source file with that number, or "". */
const char *dwarf_file_path(struct dwarf_file *file, Dwarf_Die *unit, uint64_t number);

/* Each fills its part of a unit, and returns false if the DWARF is damaged or memory ran out. */
bool dwarf_read_rows(struct dwarf_file *file, Dwarf_Die *entry, struct line_unit *unit);
bool dwarf_read_functions(struct dwarf_file *file, Dwarf_Die *entry, struct line_unit *unit);
