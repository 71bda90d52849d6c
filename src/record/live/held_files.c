#include "record/live/held_files.h"

#include <fcntl.h>
#include <unistd.h>

static struct short_text path_of_descriptor(int descriptor)
{
    return text_printf("/proc/self/fd/%d", descriptor);
}

/* Returns a descriptor of the file at the image's path if that is the recorded build, or else -1. Half of the
 * descriptors that a process may have are left for other uses. */
static int hold(const struct image *image)
{
    int descriptor = open(image->name, O_PATH | O_CLOEXEC);
    if (descriptor < 0)
        return -1;
    AUTO(binary_close_at)
    struct binary *binary = binary_open(path_of_descriptor(descriptor).text, &(struct error){0});
    if (descriptor < sysconf(_SC_OPEN_MAX) / 2 && binary &&
        build_id_equal(&image->build_id, &binary->build_id))
        return descriptor;
    close(descriptor);
    return -1;
}

/* Moves the image's file from `old` to `held`, or opens it. */
static bool keep_file_of(struct image *image, struct held_files *old, struct held_files *held)
{
    const struct map_key key = KEY_OF(image->name, load64(image->build_id.bytes));
    uint64_t number = map_get_key(&old->numbers, key);
    int *before = number ? &old->descriptors.items[number - 1] : NULL;
    if (!VEC_PUSH(&held->descriptors, before ? *before : hold(image)))
        return false;
    if (before)
        *before = -1;
    int descriptor = *VEC_LAST(&held->descriptors);
    uint64_t *place = map_at_key(&held->numbers, key);
    if (place && !*place)
        *place = held->descriptors.count;
    return place && (descriptor < 0 || (image->held_path = strdup(path_of_descriptor(descriptor).text)));
}

/* Unless the record of a mapping has the build id, a process that runs the new file cannot be told from one
 * that runs the old. */
static bool can_be_held(const struct image *image)
{
    return image->kind == IMAGE_FILE && image->name[0] == '/' && image->build_id.size &&
           images_find(image->images, image->name) != image;
}

bool held_files_update(struct held_files *held, struct images *images)
{
    AUTO(held_files_free) struct held_files old = *held;
    *held = (struct held_files){0};
    VEC_EACH (image, &images->all)
        if (can_be_held(*image) && !keep_file_of(*image, &old, held))
            return false;
    return true;
}

void held_files_free(struct held_files *held)
{
    VEC_EACH (descriptor, &held->descriptors)
        if (*descriptor >= 0)
            close(*descriptor);
    VEC_FREE(&held->descriptors);
    map_free(&held->numbers);
}
