/* The files of code that the emulated processes map.
 *
 * A source offers each file once, and waits while the recorder opens it (channel.h). The recorder keeps it
 * open. So it has the very file that ran, even if that had no name, as a memfd has none, or is deleted or
 * replaced later. At the end, those files are saved in the capture. A file is also where --filter and
 * --trigger find their code. */
#pragma once

#include "emulate/channel.h"
#include "record/setup.h"
#include "record/synthesize.h"
#include "record/trigger/trigger_spec.h"

/* What tells one build of a binary from another. */
struct binary_identity {
    struct build_id build_id;
    struct fingerprint fingerprint;
};

struct emulated_file {
    char *path;        /* NULL until the file is taken */
    char *name;        /* in the capture; NULL until its code runs */
    struct file *file; /* or NULL */
    struct binary_identity identity;
    bool is_repeat; /* an earlier file has the same name and content */
    bool has_trigger;
    uint64_t trigger_offset;
};

struct emulated_files {
    struct channel *channel;
    struct synthesizer synthesizer;
    struct trigger_spec trigger;
    filter_ranges filter;
    VEC(struct binary_identity) filtered; /* of each range's file, when the range was worked out */

    VEC(struct emulated_file) by_id; /* from 1 */
    size_t taken_count;              /* so many are taken, from the first on */
    struct map names;                /* the id of the file that has each name in the capture */
    bool has_found_trigger;
    struct error trigger_problem; /* why a file that has the trigger's function could not be used */
};

/* Opens the files that the sources have offered, and lets those go on. Returns false if memory ran out. */
bool emulated_files_take(struct emulated_files *files);

/* Returns NULL if the id is not that of a file, or if memory ran out. */
struct emulated_file *emulated_files_get(struct emulated_files *files, uint64_t id);

/* Writes the record of a mapping from a MESSAGE_FILE. */
bool emulated_files_map(struct emulated_files *files, const struct perf_origin *origin,
                        const struct code_message *message);

/* Fails at once, and not after a long run, if the trigger is ambiguous in `program`. */
bool emulated_files_set_trigger(struct emulated_files *files, const char *text, char *program,
                                struct error *error);

/* The arguments are those of filter_list_ranges. */
bool emulated_files_set_filter(struct emulated_files *files, const char *text, const char *default_file,
                               struct buffer *warnings, struct error *error);

/* Returns the path of a file in the filter that ran in another build than the filter was made for, or NULL.
 */
const char *emulated_files_find_stale_filter(const struct emulated_files *files);

/* Whether --filter leaves out the code at an offset of a file, which is NULL for code that is in none. */
bool emulated_files_exclude(const struct emulated_files *files, const struct emulated_file *file,
                            uint64_t offset);

/* Saves the files that ran and that a decoder would not find. */
void emulated_files_save_lost(struct emulated_files *files, struct buffer *warnings);

void emulated_files_free(struct emulated_files *files);
