#include "cli/page_style.h"

#include <ctype.h>

enum { PAGE_WIDTH = 80, INDENT = 2, GUTTER = 2 };

/* Continues a line that has reached `indent`. */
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

static void plain_heading(struct buffer *out, const char *title)
{
    buffer_printf(out, "\n%s:\n", title);
}

static void plain_paragraph(struct buffer *out, const char *text)
{
    buffer_add_byte(out, '\n');
    add_wrapped(out, text, 0);
}

static void plain_row(struct buffer *out, const char *term, size_t width, const char *text)
{
    size_t column = INDENT + width + GUTTER;
    buffer_printf(out, "%*s%-*s", INDENT, "", (int)width, term);
    if (strlen(term) > width)
        buffer_printf(out, "\n%*s", (int)column, "");
    else
        buffer_printf(out, "%*s", GUTTER, "");
    add_wrapped(out, text, column);
}

static void plain_example(struct buffer *out, const char *purpose, const char *line)
{
    buffer_printf(out, "  # %s\n  %s\n", purpose, line);
}

const struct page_style plain_style = {plain_heading, plain_paragraph, plain_row, plain_example};

/* Hyphens and quotes are spelled out, so that what is copied from a page works in a shell. */
static void add_roff_line(struct buffer *out, const char *before, const char *text, const char *after)
{
    static const char *const spellings[128] = {
        ['-'] = "\\-", ['\\'] = "\\e", ['\''] = "\\(aq", ['"'] = "\\(dq", ['~'] = "\\(ti", ['|'] = "|\\:"};
    buffer_printf(out, "%s%s", before, text[0] == '.' ? "\\&" : "");
    for (; *text; text++) {
        const char *spelling = isascii(*text) ? spellings[(int)*text] : NULL;
        spelling ? buffer_add_text(out, spelling) : buffer_add(out, text, 1);
    }
    buffer_printf(out, "%s\n", after);
}

static void roff_heading(struct buffer *out, const char *title)
{
    buffer_add_text(out, ".SH ");
    for (; *title; title++)
        buffer_add_byte(out, (unsigned)toupper(*title));
    buffer_add_byte(out, '\n');
}

static void roff_paragraph(struct buffer *out, const char *text)
{
    bool follows_heading = false;
    if (out->size > 1) {
        const uint8_t *last_break = memrchr(out->bytes, '\n', out->size - 1);
        follows_heading = last_break && strncmp((const char *)last_break, "\n.SH", 4) == 0;
    }
    add_roff_line(out, follows_heading ? "" : ".PP\n", text, "");
}

static void roff_row(struct buffer *out, const char *term, size_t width, const char *text)
{
    (void)width;
    add_roff_line(out, ".TP\n\\fB", term + strspn(term, " "), "\\fR");
    add_roff_line(out, "", text, "");
}

static void roff_example(struct buffer *out, const char *purpose, const char *line)
{
    add_roff_line(out, ".TP\n", purpose, ":");
    add_roff_line(out, "\\fB", line, "\\fR");
}

const struct page_style roff_style = {roff_heading, roff_paragraph, roff_row, roff_example};
