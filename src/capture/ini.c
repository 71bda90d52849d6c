#include "capture/ini.h"

#include "base/file.h"

#include <ctype.h>
#include <dirent.h>
#include <limits.h>
#include <strings.h>
#include <unistd.h>

enum { MAX_INI_MIB = 16, MAX_ENTRIES = 1 << 18, LONGEST_NAME = 256 };

/* Characters beyond the basic plane are not kept whole; no key or value of the format needs them. */
static void convert_utf16(struct buffer *text, bool is_big_endian)
{
    struct buffer utf8 = {0};
    for (size_t at = 2; at + 1 < text->size; at += 2) {
        unsigned code =
            is_big_endian ? __builtin_bswap16(load16(text->bytes + at)) : load16(text->bytes + at);
        if (code >= 0x800)
            buffer_add_number(&utf8, (0xe0 | code >> 12) | (0x80 | (code >> 6 & 63)) << 8, 2);
        else if (code >= 0x80)
            buffer_add_byte(&utf8, 0xc0 | code >> 6);
        buffer_add_byte(&utf8, code < 0x80 ? code : 0x80 | (code & 63));
    }
    buffer_free(text);
    *text = utf8;
}

/* The length of the white space at `text`, where a no-break space counts. */
static size_t space_at(const char *text)
{
    return isspace((unsigned char)text[0]) ? 1 : text[0] == '\xc2' && text[1] == '\xa0' ? 2 : 0;
}

static char *trim(char *text)
{
    while (space_at(text))
        text += space_at(text);
    char *end = text;
    for (char *at = text; *at; at += MAX(space_at(at), 1))
        end = space_at(at) ? end : at + 1;
    *end = 0;
    if (end - text >= 2 && text[0] == '"' && end[-1] == '"') {
        end[-1] = 0;
        text++;
    }
    return text;
}

static void cut_comment(char *line)
{
    for (char *at = line; *at; at++) {
        if ((*at == ';' || *at == '#') && (at == line || isspace((unsigned char)at[-1]) || at[-1] == ']')) {
            *at = 0;
            return;
        }
    }
}

static uint64_t hash_in_any_case(uint64_t hash, const char *name)
{
    for (; *name; name++)
        hash = hash_mix(hash ^ hash >> 29) + (unsigned)tolower((unsigned char)*name);
    return hash_mix(hash ^ hash >> 29);
}

/* Where the map has a key's number, or would have. */
static uint64_t place_of(const struct ini *ini, const char *section, const char *key)
{
    uint64_t place = hash_in_any_case(hash_in_any_case(0, section), key) >> 1;
    for (uint64_t number; (number = map_get(&ini->numbers, place)); place++) {
        const struct ini_entry *entry = &ini->entries.items[number - 1];
        if (ini_entry_is_in(entry, section) && strcasecmp(entry->key, key) == 0)
            break;
    }
    return place;
}

static bool add_entry(struct ini *ini, struct ini_entry entry, struct error *error)
{
    if (strnlen(entry.key ? entry.key : entry.section, LONGEST_NAME + 1) > LONGEST_NAME)
        return FAIL(error, "a name is longer than %d bytes", LONGEST_NAME);
    if (ini->entries.count == MAX_ENTRIES)
        return FAIL(error, "the file has more than %d sections and keys", MAX_ENTRIES);
    uint64_t *number =
        entry.key ? map_at(&ini->numbers, place_of(ini, entry.section, entry.key)) : &(uint64_t){0};
    if (!number || !VEC_PUSH(&ini->entries, entry))
        return FAIL_MEMORY(error);
    *number = ini->entries.count;
    return true;
}

static bool parse_line(struct ini *ini, char *line, struct error *error)
{
    cut_comment(line);
    line = trim(line);
    if (!line[0] || strcmp(line, "\x1a") == 0)
        return true;
    struct ini_entry entry = {.section = ini->entries.count ? VEC_LAST(&ini->entries)->section : ""};
    char *end = strchr(line, line[0] == '[' ? ']' : '=');
    if (!end)
        return FAIL(error, "'%.60s' is neither [section] nor key=value", line);
    *end = 0;
    if (line[0] == '[') {
        entry.section = trim(line + 1);
    } else {
        entry.key = trim(line);
        entry.value = trim(end + 1);
    }
    return add_entry(ini, entry, error);
}

bool ini_read(struct ini *ini, const char *path, struct error *error)
{
    AUTO(file_close_at) struct file *file = file_open(path, error);
    if (file && file->size > MAX_INI_MIB << 20)
        return FAIL(error, "%s: an .ini file may have %d MiB, and this is larger", path, MAX_INI_MIB);
    if (!file || !file_read_into(file, 0, file->size, &ini->text, error))
        return false;
    uint16_t mark = ini->text.size >= 2 ? load16(ini->text.bytes) : 0;
    if (mark == 0xfeff || mark == 0xfffe)
        convert_utf16(&ini->text, mark == 0xfffe);
    buffer_add_byte(&ini->text, 0);
    if (ini->text.failed)
        return FAIL_MEMORY(error);
    char *line = (char *)ini->text.bytes;
    /* Some tools end the text with a zero. */
    if (strlen(line) + 2 < ini->text.size)
        return FAIL(error, "%s: it has zero bytes, so it is damaged, or UTF-16 with no byte-order mark",
                    path);
    line += strncmp(line, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    for (unsigned number = 1; *line; number++) {
        char *end = line + strcspn(line, "\r\n");
        char *next = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != 0);
        *end = 0;
        if (!parse_line(ini, line, error))
            return FAIL_WITHIN(error, "%s:%u", path, number);
        line = next;
    }
    return true;
}

void ini_free(struct ini *ini)
{
    buffer_free(&ini->text);
    VEC_FREE(&ini->entries);
    map_free(&ini->numbers);
}

bool ini_has_section(const struct ini *ini, const char *section)
{
    VEC_EACH (entry, &ini->entries)
        if (strcasecmp(entry->section, section) == 0)
            return true;
    return false;
}

bool ini_entry_is_in(const struct ini_entry *entry, const char *section)
{
    return entry->key && strcasecmp(entry->section, section) == 0;
}

const char *ini_get(const struct ini *ini, const char *section, const char *key)
{
    uint64_t number = map_get(&ini->numbers, place_of(ini, section, key));
    const char *value = number ? ini->entries.items[number - 1].value : NULL;
    return value && value[0] ? value : NULL;
}

/* Respells the last part of a path as its folder has it. Returns whether the path then exists. */
static bool correct_case(char *path, char *name)
{
    if (name == path || access(path, F_OK) == 0)
        return true;
    name[-1] = 0;
    DIR *folder = opendir(name == path + 1 ? "/" : path);
    name[-1] = '/';
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        if (strcasecmp(entry->d_name, name) == 0)
            memcpy(name, entry->d_name, strlen(name));
    if (folder)
        closedir(folder);
    return access(path, F_OK) == 0;
}

char *ini_resolve_path(const char *folder, const char *name)
{
    char *path = name[0] == '/' ? strdup(name) : path_join(folder, name);
    if (!path || access(path, F_OK) == 0 || strlen(path) >= PATH_MAX)
        return path;
    bool exists = true;
    for (char *part = path + strlen(path) - strlen(name);;) {
        char *end = part + strcspn(part, "/\\");
        bool is_last = !*end;
        *end = 0;
        exists = exists && correct_case(path, part);
        if (is_last)
            return path;
        *end = '/';
        part = end + 1;
    }
}
