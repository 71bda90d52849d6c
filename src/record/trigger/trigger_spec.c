#include "record/trigger/trigger_spec.h"

#include "base/file.h"
#include "base/number.h"

#include <ctype.h>

/* A C++ function's name may hold a '>', but not one that a number follows. */
static bool take_threshold(char *text, uint64_t *threshold)
{
    char *mark = strrchr(text, '>');
    const char *time = mark ? mark + 1 + strspn(mark + 1, "= ") : "";
    if (!mark || (!isdigit((unsigned char)time[0]) && time[0] != '.'))
        return true;
    while (mark > text && mark[-1] == ' ')
        mark--;
    *mark = 0;
    return parse_duration(time, threshold) && *threshold;
}

bool trigger_spec_parse(struct trigger_spec *spec, const char *text, struct error *error)
{
    *spec = (struct trigger_spec){.function = strdup(text)};
    if (!spec->function)
        return FAIL_MEMORY(error);
    if (!take_threshold(spec->function, &spec->threshold))
        return FAIL(error, "a trigger's threshold is a time above 0, as in 'handle>200us', unlike in '%s'",
                    text);
    char *file = spec->function, *ordinal = strsep(&file, "@");
    spec->file = file;
    return (*strsep(&ordinal, "#") && (!ordinal || parse_number(ordinal, &spec->ordinal))) ||
           FAIL(error, "a trigger is FUNCTION, with #N, @FILE and >TIME after it if need be, not '%s'", text);
}

void trigger_spec_free(struct trigger_spec *spec)
{
    free(spec->function);
}

bool trigger_spec_names_file(const struct trigger_spec *spec, const char *path)
{
    if (!spec->file)
        return true;
    if (!strchr(spec->file, '/'))
        return strncmp(path_file_name(path), spec->file, strlen(spec->file)) == 0;
    AUTO_FREE char *real = realpath(spec->file, NULL);
    return real && strcmp(real, path) == 0;
}
