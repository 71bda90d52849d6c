/* Where a command's result goes, and the checks on what -o names. */
#include "base/number.h"
#include "cli/command.h"

#include <fnmatch.h>
#include <sys/ioctl.h>
#include <unistd.h>

static const struct {
    const char *name, *pattern;
    bool avoids_terminal;
    enum file_kind kind;
} formats[] = {
    [OUTPUT_TEXT] = {"plain text", .pattern = "*.txt"},
    [OUTPUT_JSON] = {"JSON", .pattern = "*.@(json|txt)"},
    [OUTPUT_FOLDED] = {"folded stacks", .pattern = "*.@(folded|txt)"},
    [OUTPUT_FLAME] = {"a flame graph in HTML", .pattern = "*.@(html|htm)", .avoids_terminal = true},
    [OUTPUT_PAGE] = {"a page in HTML", .pattern = "*.@(html|htm)", .avoids_terminal = true},
    [OUTPUT_CSV] = {"CSV", .pattern = "*.csv"},
    [OUTPUT_TIMELINE] = {"a timeline in FXT", .pattern = "*.fxt", .avoids_terminal = true},
    [OUTPUT_PPROF] = {"a profile for pprof", .pattern = "*.@(pprof|pb.gz|prof)", .avoids_terminal = true},
    [OUTPUT_CALLGRIND] = {"a callgrind profile", .pattern = "*.@(callgrind|txt)"},
    [OUTPUT_COBERTURA] = {"Cobertura's XML", .pattern = "*.xml"},
    [OUTPUT_LCOV] = {"an lcov tracefile", .pattern = "*.@(info|lcov|txt)"},
    [OUTPUT_DRCOV] = {"drcov", .pattern = "*.drcov", .avoids_terminal = true},
    [OUTPUT_PROFILE] = {"a profile", .pattern = "*.@(prof|afdo|autofdo|ranges|bolt|txt)"},
    [OUTPUT_COUNTS] = {"a counts file", .pattern = "*.counts", .avoids_terminal = true, .kind = FILE_COUNTS},
    [OUTPUT_CAPTURE] = {"a perf.data", .pattern = "*.data", .avoids_terminal = true, .kind = FILE_CAPTURE},
    [OUTPUT_TRACE] = {"bare trace", .pattern = "", .avoids_terminal = true},
    [OUTPUT_OTHER] = {.pattern =
                          "*.@(svg|png|jpg|pdf|tsv|xlsx|yaml|yml|pftrace|profdata|fdata|gz|xz|zst|bz2|zip)"},
};

bool output_is_named_as(const char *path, enum output_format format)
{
    return path && path[0] && fnmatch(formats[format].pattern, path, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

bool output_check(struct inputs *inputs, const char *path, enum output_format format, struct error *error)
{
    struct inputs none = {0};
    inputs = inputs ? inputs : &none;
    inputs->output = path;
    inputs->output_kind = formats[format].kind;
    if (!inputs_check_output(inputs, path, error))
        return false;
    bool names_a_format = false;
    for (enum output_format other = 0; other < COUNT_OF(formats); other++)
        names_a_format |= output_is_named_as(path, other);
    if (names_a_format && !output_is_named_as(path, format) && !path_is_folder(path))
        tell_user("warning: %s gets %s, although the ending %s names another format", path,
                  formats[format].name, strrchr(path, '.'));
    return true;
}

bool output_open(struct output_file *file, struct inputs *inputs, const char *path, enum output_format format,
                 struct error *error)
{
    return output_check(inputs, path, format, error) && output_file_open(file, path, error) &&
           (!formats[format].avoids_terminal || !isatty(file->descriptor) ||
            FAIL_AS(error, ERROR_ARGUMENT, "%s is not for a terminal; name a file with -o",
                    formats[format].name));
}

size_t output_width(const struct output_file *file)
{
    const char *columns = getenv("COLUMNS");
    uint64_t width;
    struct winsize size;
    if (columns && output_file_is_standard(file) && parse_number(columns, &width))
        return width;
    return ioctl(file->descriptor, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}
