#include "code/finder.h"

#include "base/file.h"

#include <elfutils/libdwelf.h>
#include <fts.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

struct search {
    const struct build_id *build_id;
    bool (*has_wanted)(const struct binary *); /* NULL asks for code */
    struct binary *found;
    struct error *error; /* why the last file that exists was turned down */
};

bool finder_add_tree(struct finder *finder, const char *folder, struct error *error)
{
    if (access(folder, F_OK) != 0)
        return FAIL(error, "%s: no such folder", folder);
    char *copy = strdup(folder);
    if (copy && VEC_PUSH(&finder->trees, copy))
        return true;
    free(copy);
    return FAIL_MEMORY(error);
}

void finder_free(struct finder *finder)
{
    VEC_EACH (tree, &finder->trees)
        free(*tree);
    VEC_EACH (entry, &finder->index)
        free(entry->path);
    VEC_FREE(&finder->trees);
    VEC_FREE(&finder->index);
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static void index_tree(struct finder *finder, char *folder)
{
    FTS *tree = fts_open((char *[]){folder, NULL}, FTS_COMFOLLOW | FTS_PHYSICAL | FTS_NOCHDIR, by_name);
    for (FTSENT *node; tree && (node = fts_read(tree));) {
        struct error ignored;
        struct binary *binary = node->fts_info == FTS_F || node->fts_info == FTS_SL
                                    ? binary_open(node->fts_path, &ignored)
                                    : NULL;
        if (binary && binary->elf &&
            VEC_PUSH(&finder->index, (struct finder_entry){binary->path, binary->build_id}))
            binary->path = NULL;
        binary_close(binary);
    }
    if (tree)
        fts_close(tree);
}

static void build_index(struct finder *finder)
{
    pthread_mutex_lock(&finder->lock);
    for (size_t i = 0; !finder->indexed && i < finder->trees.count; i++)
        index_tree(finder, finder->trees.items[i]);
    finder->indexed = true;
    pthread_mutex_unlock(&finder->lock);
}

static bool suits(const struct search *search, const struct binary *binary)
{
    if (search->build_id->size && !build_id_equal(search->build_id, &binary->build_id))
        return FAIL(search->error, "%s has build id %s, but %s was recorded", binary->path,
                    binary->build_id.size ? build_id_text(&binary->build_id).text : "none",
                    build_id_text(search->build_id).text);
    if (search->has_wanted)
        return search->has_wanted(binary);
    return binary_has_code(binary) || FAIL(search->error, "%s holds only debug information", binary->path);
}

PRINTF_LIKE(2) static void try_path(struct search *search, const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    if (search->found || length >= PATH_MAX || access(path, F_OK) != 0 || path_is_folder(path))
        return;
    struct binary *binary = binary_open(path, search->error);
    if (binary && suits(search, binary))
        search->found = binary;
    else
        binary_close(binary);
}

/* A folder with a .build-id tree, as GDB or perf lays it out. */
static void try_build_id_links(struct search *search, const char *folder, const char *subfolder)
{
    static const char *const endings[] = {"", "/elf", "/vdso", ".debug", "/debug"};
    struct build_id_text hex = build_id_text(search->build_id);
    for (size_t i = 0; folder && search->build_id->size && i < COUNT_OF(endings); i++)
        try_path(search, "%s%s/.build-id/%.2s/%s%s", folder, subfolder, hex.text, hex.text + 2, endings[i]);
}

/* With a build id any match is the right one, so the cheap guesses go before reading the whole trees. */
static void try_trees(struct search *search, struct finder *finder, const char *name)
{
    VEC_EACH (tree, &finder->trees) {
        try_build_id_links(search, *tree, "");
        try_path(search, "%s/%s", *tree, name + strspn(name, "/"));
    }
    if (search->found)
        return;
    build_index(finder);
    VEC_EACH (entry, &finder->index) {
        bool same_id = search->build_id->size && build_id_equal(search->build_id, &entry->build_id);
        if (same_id || strcmp(path_file_name(entry->path), path_file_name(name)) == 0)
            try_path(search, "%s", entry->path);
    }
}

struct binary *finder_find(struct finder *finder, const char *name, const struct build_id *build_id,
                           struct error *error)
{
    struct search search = {.build_id = build_id, .error = error};
    error_set(error, "not found");
    try_trees(&search, finder, name);
    try_build_id_links(&search, getenv("HOME"), "/.debug");
    if (name[0] == '/' && name[1] != '/')
        try_path(&search, "%s", name);
    return search.found;
}

/* The places where GDB looks for the name in .gnu_debuglink. */
static void try_debug_link(struct search *search, const struct binary *binary)
{
    GElf_Word checksum;
    const char *name = dwelf_elf_gnu_debuglink(binary->elf, &checksum);
    int folder_length = (int)(path_file_name(binary->path) - binary->path);
    if (!name)
        return;
    try_path(search, "%.*s%s", folder_length, binary->path, name);
    try_path(search, "%.*s.debug/%s", folder_length, binary->path, name);
    try_path(search, "/usr/lib/debug/%.*s%s", folder_length, binary->path, name);
}

static struct binary *find_companion(struct finder *finder, const struct binary *binary,
                                     bool (*has_wanted)(const struct binary *))
{
    if (!binary->build_id.size || has_wanted(binary))
        return NULL;
    struct error ignored;
    struct search search = {.build_id = &binary->build_id, .has_wanted = has_wanted, .error = &ignored};
    try_build_id_links(&search, "/usr/lib/debug", "");
    try_build_id_links(&search, getenv("HOME"), "/.debug");
    try_path(&search, "%s.debug", binary->path);
    try_debug_link(&search, binary);
    try_trees(&search, finder, binary->path);
    return search.found;
}

static bool has_symbol_table(const struct binary *binary)
{
    GElf_Shdr table;
    return binary_section(binary, ".symtab", &table);
}

struct binary *finder_find_debug_file(struct finder *finder, const struct binary *binary)
{
    return find_companion(finder, binary, has_symbol_table);
}

struct binary *finder_find_dwarf_file(struct finder *finder, const struct binary *binary)
{
    return find_companion(finder, binary, binary_has_dwarf);
}
