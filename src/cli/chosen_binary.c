#include "cli/chosen_binary.h"

#include <unistd.h>

bool chosen_binary_is_file(const char *wanted)
{
    return access(wanted, F_OK) == 0 && !path_is_folder(wanted);
}

static bool has_run(const struct count_set *set, const struct image *image)
{
    return counts_of_image(&set->counts, image->id).blocks.count;
}

static bool is_called(const struct image *image, const char *name)
{
    return strcmp(image->name, name) == 0 || strcmp(path_file_name(image->name), name) == 0 ||
           (image->binary && strcmp(path_file_name(image->binary->path), name) == 0) ||
           (image->build_id.size && strcasecmp(build_id_text(&image->build_id).text, name) == 0);
}

/* Those that ran go before those that were only missed. */
static bool find_by_name(const struct count_set *set, const char *name, struct image **found,
                         struct error *error)
{
    VEC_EACH (entry, &set->images.all) {
        struct image *image = *entry;
        if (!is_called(image, name))
            continue;
        if (*found && has_run(set, *found) && has_run(set, image))
            return FAIL(error,
                        "several binaries called %s ran, such as %s (build id %s) and %s (%s); give --dso "
                        "the file or the build id",
                        name, (*found)->name, build_id_text(&(*found)->build_id).text, image->name,
                        build_id_text(&image->build_id).text);
        if (!*found || has_run(set, image))
            *found = image;
    }
    return true;
}

static void explain_namesake(const struct image *namesake, const char *path, struct error *error)
{
    struct binary *given = binary_open(path, error);
    if (given && (given->build_id.size || namesake->build_id.size))
        error_set(error, "the build id differs: %s has %s, but %s ran with %s", path,
                  given->build_id.size ? build_id_text(&given->build_id).text : "none", namesake->name,
                  namesake->build_id.size ? build_id_text(&namesake->build_id).text : "none");
    else if (given)
        error_set(error, "%s has no build id, and its code is not that which was counted in %s", path,
                  namesake->name);
    binary_close(given);
}

struct image *choose_binary(struct merged_input *input, const char *wanted, struct error *error)
{
    struct count_set *set = &input->set;
    struct image *image = NULL, *namesake = NULL;
    bool is_file = chosen_binary_is_file(wanted);
    if (!(is_file ? count_set_offer_file(set, wanted, &image, error)
                  : find_by_name(set, wanted, &image, error)))
        return NULL;
    if (image && has_run(set, image))
        return image;
    if (is_file && !image)
        find_by_name(set, path_file_name(wanted), &namesake, error);
    if (namesake)
        explain_namesake(namesake, wanted, error);
    else if (image && map_get(&set->gaps.missing_by_image, image->id))
        error_set(error, "%s ran, but could not be decoded: %s", wanted,
                  image_binary(image) ? "its code was missing then" : image->problem);
    else if (!set->counts.blocks.count)
        error_set(error, "%s has no counts: %s", wanted, merged_input_emptiness(input));
    else
        error_set(error, "%s never ran in the trace%s; 'unspool info' lists a capture's binaries", wanted,
                  set->gaps.total ? ", unless in a gap" : "");
    return NULL;
}
