/* The help, the manual pages and the shell's completion. All come from the commands' own descriptions and
 * option tables, so none can drift from what the program takes. */

#include "cli/command.h"
#include "unspool/unspool.h"

#include <ctype.h>

/* A page is written as plain text for --help, or in roff for man. */
struct page {
    struct buffer *out;
    bool is_roff;
    size_t heading_end; /* the size of `out` after the last heading */
};

enum { PAGE_WIDTH = 80, INDENT = 2, GUTTER = 2 };

/* Adds text to a line that is `indent` columns long, and wraps it at that column. */
static void add_wrapped(struct buffer *out, const char *text, size_t indent)
{
    for (size_t column = indent; *text; text += strspn(text, " ")) {
        size_t length = strcspn(text, " ");
        if (column > indent && column + 1 + length > PAGE_WIDTH) {
            buffer_printf(out, "\n%*s", (int)indent, "");
            column = indent;
        } else if (column > indent) {
            buffer_add_byte(out, ' ');
            column++;
        }
        buffer_add(out, text, length);
        column += length;
        text += length;
    }
    buffer_add_byte(out, '\n');
}

/* roff would turn hyphens and quotes into typographic ones. They are escaped, so that a command that is
 * copied from a page works in a shell. */
static void add_roff_line(struct buffer *out, const char *before, const char *text, const char *after)
{
    static const char *const escapes[128] = {
        ['-'] = "\\-", ['\\'] = "\\e", ['\''] = "\\(aq", ['"'] = "\\(dq", ['~'] = "\\(ti", ['|'] = "|\\:"};
    buffer_printf(out, "%s%s", before, text[0] == '.' ? "\\&" : "");
    for (; *text; text++) {
        const char *escape = isascii(*text) ? escapes[(int)*text] : NULL;
        escape ? buffer_add_text(out, escape) : buffer_add(out, text, 1);
    }
    buffer_printf(out, "%s\n", after);
}

static void add_heading(struct page *page, const char *title)
{
    buffer_add_text(page->out, page->is_roff ? ".SH " : "\n");
    for (; *title; title++)
        buffer_add_byte(page->out, (unsigned)(page->is_roff ? toupper(*title) : *title));
    buffer_add_text(page->out, page->is_roff ? "\n" : ":\n");
    page->heading_end = page->out->size;
}

static void add_paragraph(struct page *page, const char *text)
{
    if (page->is_roff) {
        add_roff_line(page->out, page->out->size == page->heading_end ? "" : ".PP\n", text, "");
    } else {
        buffer_add_byte(page->out, '\n');
        add_wrapped(page->out, text, 0);
    }
}

/* `width` is the room that the terms of this table need. A term that is wider gets a line of its own. */
static void add_row(struct page *page, const char *term, int width, const char *text)
{
    if (page->is_roff) {
        add_roff_line(page->out, ".TP\n\\fB", term + strspn(term, " "), "\\fR");
        add_roff_line(page->out, "", text, "");
        return;
    }
    int column = INDENT + width + GUTTER;
    bool is_wider = strlen(term) > (size_t)width;
    buffer_printf(page->out, "%*s%-*s%s%*s", INDENT, "", width, term, is_wider ? "\n" : "",
                  is_wider ? column : GUTTER, "");
    add_wrapped(page->out, text, (size_t)column);
}

enum { OPTION_WIDTH = 26, COMMAND_WIDTH = 8 };

static const char summary[] = "Record and decode Intel PT and Arm CoreSight instruction traces";

static const struct example first_steps[] = {
    {"Trace a program into perf.data", "unspool record -- ./app"},
    {"See where its instructions went", "unspool report"},
    {0},
};

/* The sections of unspool(1) that do not come from the commands. */
static const struct {
    const char *title, *text;
} sections[] = {
    {"Arguments",
     "A CAPTURE is a perf.data (a file, - for standard input, or a --kcore folder), a simpleperf "
     "recording, an Arm snapshot folder or its snapshot.ini, or a raw dump. Its kind is told from its "
     "content, and it is perf.data by default. Options may stand before or after it.\n"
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

static void add_description(struct page *page, const char *description)
{
    AUTO_FREE char *copy = strdup(description);
    page->out->failed |= !copy;
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        const char *first = strsep(&line, "\t");
        line ? add_row(page, first, (int)widest_term(description), line) : add_paragraph(page, first);
    }
}

static void add_options(struct page *page, const struct option_spec *specs)
{
    for (const struct option_spec *spec = specs; spec && spec->name; spec++) {
        AUTO(buffer_free) struct buffer term = {0};
        spec->letter ? buffer_printf(&term, "-%c, ", spec->letter) : buffer_add_text(&term, "    ");
        buffer_printf(&term, "--%s%s%s", spec->name, spec->argument && spec->argument[0] != '[' ? " " : "",
                      spec->argument ? spec->argument : "");
        if (spec->help)
            add_row(page, buffer_text(&term), OPTION_WIDTH, spec->help);
    }
}

static void add_examples(struct page *page, const struct example *examples)
{
    add_heading(page, "Examples");
    for (const struct example *example = examples; example->line; example++) {
        if (page->is_roff) {
            add_roff_line(page->out, ".TP\n", example->purpose, ":");
            add_roff_line(page->out, "\\fB", example->line, "\\fR");
        } else {
            buffer_printf(page->out, "  # %s\n  %s\n", example->purpose, example->line);
        }
    }
}

static void add_command(struct page *page, const struct command *command)
{
    const struct option_groups groups = command_options(command);
    add_description(page, command->description);
    add_heading(page, "Options");
    add_options(page, groups.specs[GROUP_OWN]);
    add_options(page, groups.specs[GROUP_HELP]);
    if (groups.specs[GROUP_INPUT])
        add_heading(page, "Reading a capture");
    add_options(page, groups.specs[GROUP_INPUT]);
    add_examples(page, command->examples);
}

static void add_overview(struct page *page)
{
    add_heading(page, "Commands");
    for (const struct command *const *command = commands; *command; command++)
        add_row(page, (*command)->name, COMMAND_WIDTH, (*command)->summary);
    add_paragraph(page, "'unspool COMMAND --help' describes one, and 'unspool --version' gives the version.");
    add_examples(page, first_steps);
}

void help_add(struct buffer *out, const struct command *command)
{
    if (command) {
        buffer_printf(out, "Usage: unspool %s [OPTION...] %s\n\n%s.\n", command->name, command->operands,
                      command->summary);
        add_command(&(struct page){.out = out}, command);
    } else {
        buffer_printf(out, "Usage: unspool COMMAND [OPTION...]\n\n%s.\n", summary);
        add_overview(&(struct page){.out = out});
    }
}

void manual_page_add(struct buffer *out, const struct command *command)
{
    struct page page = {out, .is_roff = true};
    const char *hyphen = command ? "-" : "", *name = command ? command->name : "";
    buffer_printf(out, ".TH unspool%s%s 1 \"\" \"Unspool %s\" \"Unspool Manual\"\n", hyphen, name,
                  unspool_version());
    /* No hyphenation, and no justification. Newer versions of groff take those from HY and AD. */
    buffer_add_text(out, ".nh\n.ad l\n.nr HY 0\n.ds AD l\n");
    buffer_printf(out, ".SH NAME\nunspool%s%s \\- %s\n", hyphen, name, command ? command->summary : summary);
    buffer_printf(out, ".SH SYNOPSIS\nunspool %s [OPTION...] ", command ? name : "COMMAND");
    add_roff_line(out, "", command ? command->operands : "[ARGUMENT...]", "");
    if (command) {
        add_heading(&page, "Description");
        add_command(&page, command);
        buffer_add_text(out, ".SH SEE ALSO\n.BR unspool (1)\n");
        return;
    }
    add_overview(&page);
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        add_heading(&page, sections[i].title);
        add_description(&page, sections[i].text);
    }
    buffer_add_text(out, ".SH SEE ALSO\n");
    for (const struct command *const *other = commands; *other; other++)
        buffer_printf(out, ".BR unspool\\-%s (1),\n", (*other)->name);
    buffer_add_text(out, ".BR perf (1)\n");
}

static void add_option_names(struct buffer *out, const struct option_groups *groups)
{
    buffer_add_text(out, "words\n");
    for (size_t i = 0; i < GROUP_COUNT; i++)
        for (const struct option_spec *spec = groups->specs[i]; spec && spec->name; spec++)
            if (spec->help)
                buffer_printf(out, "--%s\n", spec->name);
}

static void add_values(struct buffer *out, const struct option_spec *spec)
{
    const char *argument = spec->argument;
    buffer_add_text(out, strstr(argument, "FILE") || strstr(argument, "CAPTURE") ? "files\n"
                         : strstr(argument, "DIR")                               ? "folders\n"
                         : strstr(argument, "PROGRAM")                           ? "programs\n"
                                                                                 : "words\n");
    for (; spec->type == OPTION_CHOICE && *argument; argument++)
        buffer_add_byte(out, *argument == '|' ? '\n' : (uint8_t)*argument);
}

/* Replays the words that have been typed after a command, to learn whether the last one is the value of an
 * option, an option's name or an operand. */
static void add_arguments(struct buffer *out, const struct command *command, char **words, size_t count)
{
    const struct option_groups groups = command_options(command);
    const struct option_spec *awaited = NULL;
    bool has_ended = false, has_program = false;
    for (size_t i = 0; i + 1 < count; i++) {
        if (awaited) {
            /* Bash makes three words of --name=value. */
            awaited = strcmp(words[i], "=") == 0 ? awaited : NULL;
        } else if (has_ended || words[i][0] != '-' || !words[i][1]) {
            has_program = command->runs_program;
            has_ended |= has_program;
        } else {
            has_ended = strcmp(words[i], "--") == 0;
            awaited = options_awaiting_value(&groups, words[i]);
        }
    }
    if (awaited)
        add_values(out, awaited);
    else if (!has_ended && words[count - 1][0] == '-')
        add_option_names(out, &groups);
    else if (command->runs_program && !has_program)
        buffer_add_text(out, "programs\n");
    else
        buffer_add_text(out, command->reads_captures || has_program ? "files\n" : "words\n");
}

void completion_add(struct buffer *out, char **words, size_t count)
{
    const struct command *command = count > 1 ? command_named(words[0]) : NULL;
    if (command) {
        add_arguments(out, command, words + 1, count - 1);
        return;
    }
    buffer_add_text(out, "words\n");
    if (count == 1 && words[0][0] == '-')
        buffer_add_text(out, "--help\n--version\n");
    else if (count <= 1 || (count == 2 && strcmp(words[0], "help") == 0))
        for (const struct command *const *listed = commands; *listed; listed++)
            buffer_printf(out, "%s\n", (*listed)->name);
}
