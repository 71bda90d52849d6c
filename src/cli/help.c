#include "cli/help.h"

#include "cli/page_style.h"
#include "unspool/unspool.h"

enum { OPTION_WIDTH = 26, COMMAND_WIDTH = 8 };

static const char summary[] = "Record and decode Intel PT and Arm CoreSight instruction traces";

static const struct example first_steps[] = {
    {"Trace a program into perf.data", "unspool record -- ./app"},
    {"See where its instructions went", "unspool report"},
    {0},
};

/* The rest of unspool(1). */
static const struct {
    const char *title, *text;
} sections[] = {
    {"Arguments",
     "A CAPTURE is a perf.data (a file, - for standard input, or a --kcore folder), a simpleperf recording, "
     "an "
     "Arm snapshot folder or its snapshot.ini, or a raw dump. Its kind is told from its content, and it is "
     "perf.data by default. Options may stand before or after it.\n"
     "Numbers are decimal, or hex with 0x. Times take a unit (ns, us, ms or s), and are seconds without "
     "one."},
    {"Exit status", "0\tA result was written. Its gaps, if any, are summed up on standard error.\n"
                    "1\tThere is no result; standard error gives the cause.\n"
                    "2\tThe command line is wrong.\n"
                    "3\tWith --strict: the result has gaps, or a capture is incomplete.\n"
                    "125\trecord or count failed. Otherwise these two pass on the status of the program."},
    {"Environment",
     "DEBUGINFOD_URLS\tServers to ask for binaries and debug files that are not on this machine.\n"
     "TMPDIR\tWhere standard input and compressed captures are spooled; /tmp by default."},
    {"Files", "~/.debug\tperf's cache of binaries by build id, which is searched too."},
};

static size_t widest_term(const char *text)
{
    size_t widest = 0;
    for (const char *line = text; *line; line += *line == '\n') {
        size_t length = strcspn(line, "\t\n");
        widest = line[length] == '\t' ? MAX(widest, length) : widest;
        line += strcspn(line, "\n");
    }
    return widest;
}

static void add_description(struct buffer *out, const struct page_style *style, const char *description)
{
    AUTO_FREE char *copy = strdup(description);
    out->failed |= !copy;
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        const char *first = strsep(&line, "\t");
        line ? style->row(out, first, widest_term(description), line) : style->paragraph(out, first);
    }
}

static void add_options(struct buffer *out, const struct page_style *style, const struct option_spec *specs)
{
    for (const struct option_spec *spec = specs; spec && spec->name; spec++) {
        AUTO(buffer_free) struct buffer term = {0};
        spec->letter ? buffer_printf(&term, "-%c, ", spec->letter) : buffer_add_text(&term, "    ");
        buffer_printf(&term, "--%s%s%s", spec->name, spec->argument ? " " : "",
                      spec->argument ? spec->argument : "");
        if (spec->help)
            style->row(out, buffer_text(&term), OPTION_WIDTH, spec->help);
    }
}

static void add_examples(struct buffer *out, const struct page_style *style, const struct example *examples)
{
    style->heading(out, "Examples");
    for (const struct example *example = examples; example->line; example++)
        style->example(out, example->purpose, example->line);
}

static void add_command(struct buffer *out, const struct page_style *style, const struct command *command)
{
    struct option_group groups[GROUP_COUNT];
    command_list_options(command, groups);
    add_description(out, style, command->description);
    style->heading(out, "Options");
    add_options(out, style, groups[GROUP_OWN].specs);
    add_options(out, style, groups[GROUP_HELP].specs);
    if (groups[GROUP_INPUT].specs)
        style->heading(out, "Reading a capture");
    add_options(out, style, groups[GROUP_INPUT].specs);
    add_examples(out, style, command->examples);
}

static void add_overview(struct buffer *out, const struct page_style *style)
{
    style->heading(out, "Commands");
    for (const struct command *const *command = commands; *command; command++)
        style->row(out, (*command)->name, COMMAND_WIDTH, (*command)->summary);
    style->paragraph(out,
                     "'unspool COMMAND --help' describes one, and 'unspool --version' gives the version.");
    add_examples(out, style, first_steps);
}

void help_add(struct buffer *out, const struct command *command)
{
    if (command) {
        buffer_printf(out, "Usage: unspool %s [OPTION...] %s\n\n%s.\n", command->name, command->operands,
                      command->summary);
        add_command(out, &plain_style, command);
    } else {
        buffer_printf(out, "Usage: unspool COMMAND [OPTION...]\n\n%s.\n", summary);
        add_overview(out, &plain_style);
    }
}

static void add_manual_opening(struct buffer *out, const struct command *command)
{
    AUTO(buffer_free) struct buffer name = {0}, synopsis = {0};
    buffer_printf(&name, "unspool%s%s", command ? "-" : "", command ? command->name : "");
    buffer_printf(out, ".TH %s 1 \"\" \"Unspool %s\" \"Unspool Manual\"\n.nh\n.ad l\n", buffer_text(&name),
                  unspool_version());
    buffer_printf(out, ".SH NAME\n%s \\- %s\n.SH SYNOPSIS\n", buffer_text(&name),
                  command ? command->summary : summary);
    buffer_printf(&synopsis, "unspool %s [OPTION...] %s", command ? command->name : "COMMAND",
                  command ? command->operands : "[ARGUMENT...]");
    roff_style.paragraph(out, buffer_text(&synopsis));
}

void manual_page_add(struct buffer *out, const struct command *command)
{
    add_manual_opening(out, command);
    if (command) {
        roff_style.heading(out, "Description");
        add_command(out, &roff_style, command);
        buffer_add_text(out, ".SH SEE ALSO\n.BR unspool (1)\n");
        return;
    }
    add_overview(out, &roff_style);
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        roff_style.heading(out, sections[i].title);
        add_description(out, &roff_style, sections[i].text);
    }
    buffer_add_text(out, ".SH SEE ALSO\n");
    for (const struct command *const *other = commands; *other; other++)
        buffer_printf(out, ".BR unspool\\-%s (1),\n", (*other)->name);
    buffer_add_text(out, ".BR perf (1)\n");
}
