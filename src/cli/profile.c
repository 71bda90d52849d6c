#include "analysis/counts_file.h"
#include "base/number.h"
#include "base/output_file.h"
#include "cli/chosen_binary.h"
#include "cli/profile_formats.h"

#include <sys/stat.h>
#include <unistd.h>

struct profile_options {
    unsigned format;
    const char *output, *dso;
    bool allows_empty;
};

#define AT(field) offsetof(struct profile_options, field)

static const struct option_spec specs[] = {
    {"format", 'f', OPTION_CHOICE, AT(format), PROFILE_FORMAT_NAMES, "what to write; see below"},
    {"output", 'o', OPTION_TEXT, AT(output), "FILE", "a file, a folder, or - for standard output"},
    {"dso", 0, OPTION_TEXT, AT(dso), "FILE", "only this binary: its file, name or build id"},
    {"allow-empty", 0, OPTION_FLAG, AT(allows_empty), NULL,
     "write a counts file even if nothing was counted"},
    {0},
};

struct profile {
    struct image *image;
    uint64_t instructions;
    struct buffer text;
};

typedef VEC(struct profile) profile_list;

static void profile_list_free(profile_list *profiles)
{
    VEC_EACH (profile, profiles)
        buffer_free(&profile->text);
    VEC_FREE(profiles);
}

static bool is_standard_output(const char *output)
{
    return output && strcmp(output, "-") == 0;
}

/* No other names can be made from that of a device or a pipe. */
static bool takes_one_file(const char *output)
{
    struct stat status;
    return is_standard_output(output) ||
           (output && stat(output, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode));
}

/* Without a file to write, the name is `stem.extension`, in the given folder or the current one. */
static const char *path_for(struct buffer *path, const char *output, const char *stem, const char *extension,
                            bool is_alone)
{
    if (!output || path_is_folder(output))
        buffer_printf(path, "%s%s%s.%s", output ? output : "",
                      output && output[strlen(output) - 1] != '/' ? "/" : "", stem, extension);
    else
        buffer_printf(path, "%s%s%s", output, is_alone ? "" : ".", is_alone ? "" : stem);
    return buffer_text(path);
}

static bool write_counts(struct count_set *set, const struct image *only, const char *output,
                         struct error *error)
{
    AUTO(buffer_free) struct buffer bytes = {0}, name = {0};
    const char *path = path_for(&name, output, "unspool", "counts", true);
    if (is_standard_output(path) && isatty(STDOUT_FILENO))
        return FAIL(error, "a counts file is not for a terminal; name a file with -o");
    if (only)
        counts_keep_image(&set->counts, only->id);
    if (!counts_file_write(set, &bytes, error) || !output_file_save(path, &bytes, error))
        return false;
    if (!is_standard_output(path))
        tell_user("wrote %s, from %s capture%s; give it to profile, coverage or report in place of a capture",
                  path, number_grouped(set->captures).text, set->captures == 1 ? "" : "s");
    return true;
}

static int by_name(const void *left, const void *right)
{
    const struct image *a = ((const struct profile *)left)->image,
                       *b = ((const struct profile *)right)->image;
    int order = strcmp(a->name, b->name);
    return order ? order : memcmp(a->build_id.bytes, b->build_id.bytes, BUILD_ID_MAX_SIZE);
}

static bool make_profiles(profile_list *profiles, const struct profile_format *format,
                          const struct count_set *set, const struct image *only, struct error *error)
{
    VEC_EACH (image, &set->images.all) {
        const struct counts own = counts_of_image(&set->counts, (*image)->id);
        if (!own.blocks.count || (only && *image != only))
            continue;
        if (!VEC_PUSH(profiles, (struct profile){*image, counts_totals(&own).instructions, {0}}))
            return FAIL_MEMORY(error);
        if (profile_format_write(format, set, *image, &VEC_LAST(profiles)->text, error))
            continue;
        error_prefix(error, "no profile of %s", (*image)->name);
        if (only)
            return false;
        tell_user("%s", error->message);
        error->message[0] = 0;
        buffer_free(&profiles->items[--profiles->count].text);
    }
    VEC_SORT(profiles, by_name);
    return profiles->count || FAIL(error, "no binary that ran can have this kind of profile");
}

/* A binary's file name, and what tells it from its namesakes. */
static const char *stem_of(struct buffer *stem, const profile_list *profiles, const struct profile *profile)
{
    const char *name = path_file_name(profile->image->name);
    bool has_namesake = false;
    VEC_EACH (other, profiles)
        has_namesake |= other != profile && strcmp(path_file_name(other->image->name), name) == 0;
    buffer_add_text(stem, name);
    if (has_namesake && profile->image->build_id.size)
        buffer_printf(stem, "-%s", build_id_text(&profile->image->build_id).text);
    else if (has_namesake)
        buffer_printf(stem, "-%td", profile - profiles->items + 1);
    return buffer_text(stem);
}

static bool save_each(profile_list *profiles, const struct profile_format *format, const char *output,
                      struct error *error)
{
    if (takes_one_file(output) && profiles->count > 1)
        return FAIL(error, "%zu binaries have a profile, and -o %s takes one; choose it with --dso",
                    profiles->count, output);
    AUTO(buffer_free) struct buffer busiest_path = {0};
    const struct profile *busiest = NULL;
    VEC_EACH (profile, profiles) {
        AUTO(buffer_free) struct buffer stem = {0}, name = {0};
        const char *path = path_for(&name, output, stem_of(&stem, profiles, profile), format->extension,
                                    profiles->count == 1);
        if (!output_file_save(path, &profile->text, error))
            return false;
        if (is_standard_output(path))
            return true;
        tell_user("wrote %s: %s instructions in %s", path, number_grouped(profile->instructions).text,
                  profile->image->name);
        if (!busiest || profile->instructions > busiest->instructions) {
            busiest = profile;
            busiest_path.size = 0;
            buffer_add_text(&busiest_path, path);
        }
    }
    if (busiest)
        profile_format_tell_next(format, buffer_text(&busiest_path), busiest->image->binary->path);
    return true;
}

static bool save_together(const profile_list *profiles, const struct profile_format *format,
                          const char *output, struct error *error)
{
    AUTO(buffer_free) struct buffer text = {0}, name = {0};
    const char *path = path_for(&name, output, "unspool", format->extension, true);
    buffer_add_text(&text, format->shared_heading);
    VEC_EACH (profile, profiles)
        buffer_add(&text, profile->text.bytes, profile->text.size);
    if (!output_file_save(path, &text, error))
        return false;
    tell_user(
        "%s has %zu binaries, as simpleperf writes them; its consumer takes one, so choose it with --dso",
        is_standard_output(path) ? "the output" : path, profiles->count);
    return true;
}

static bool write_result(struct merged_input *input, const struct profile_options *options,
                         struct error *error)
{
    struct image *only = options->dso ? choose_binary(input, options->dso, error) : NULL;
    if (options->dso && !only)
        return false;
    if (!input->set.counts.blocks.count && !options->allows_empty)
        return FAIL(error, "there is no profile: %s", merged_input_emptiness(input));
    if (!input->set.counts.blocks.count)
        tell_user("the result is empty: %s", merged_input_emptiness(input));
    if (options->format > PROFILE_FORMAT_COUNT)
        return write_counts(&input->set, only, options->output, error);
    const struct profile_format *format = &profile_formats[options->format - 1];
    AUTO(profile_list_free) profile_list profiles = {0};
    if (!make_profiles(&profiles, format, &input->set, only, error))
        return false;
    return format->shared_heading && profiles.count > 1
               ? save_together(&profiles, format, options->output, error)
               : save_each(&profiles, format, options->output, error);
}

static int run(const struct invocation *call, struct error *error)
{
    const struct profile_options *options = call->options;
    if (!options->format)
        return FAIL_USAGE(error, "say what to write, with --format " PROFILE_FORMAT_NAMES);
    if (options->allows_empty && options->format <= PROFILE_FORMAT_COUNT)
        return FAIL_USAGE(error, "--allow-empty is for --format counts");
    AUTO(merged_input_close) struct merged_input input = {0};
    if (options->dso && chosen_binary_is_file(options->dso))
        input.known_binary = options->dso;
    int status = merged_input_open(&input, call, error);
    if (status != STATUS_OK)
        return status;
    /* The gaps come first, as they may be why there is no result, and the next command should come last. */
    status = merged_input_finish(&input);
    return write_result(&input, options, error) ? status : STATUS_FAILED;
}

static const struct example examples[] = {
    {"Write a profile for clang", "unspool profile perf.data --format llvm --dso ./app -o app.prof"},
    {"Boil many captures down to one small file",
     "unspool profile tests/*.data --format counts -o app.counts"},
    {0},
};

const struct command profile_command = {
    .name = "profile",
    .operands = "[CAPTURE|COUNTS|@LIST...]",
    .summary = "Write exact counts for a compiler or BOLT, or for merging",
    .description =
        "The inputs are added up. They may be captures, counts files, simpleperf branch lists, or @FILE for "
        "a list with one on each line. If several binaries ran, each gets a file, FILE.NAME. The formats:\n"
        "llvm\tfor clang -fprofile-sample-use\n"
        "llvm-ranges\tfor llvm-profgen\n"
        "autofdo\tfor create_llvm_prof and create_gcov\n"
        "bolt\tfor perf2bolt, with T records\n"
        "bolt-legacy\tfor a perf2bolt that lacks them, such as version 19\n"
        "simpleperf-autofdo\tas simpleperf inject writes it\n"
        "simpleperf-bolt\tlikewise\n"
        "counts\tof all binaries, for merging",
    .examples = examples,
    .options = specs,
    .options_size = sizeof(struct profile_options),
    .reads_captures = true,
    .run = run,
};
