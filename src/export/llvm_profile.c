#include "export/llvm_profile.h"

#include "base/printable.h"

#include <inttypes.h>

struct child {
    uint64_t parent;
    const struct profile_node *node;
};

struct writer {
    const struct source_profile *profile;
    VEC(struct child) children; /* by parent, then as they are written */
    struct buffer *out;
};

static int in_written_order(const void *left, const void *right)
{
    const struct profile_node *a = ((const struct child *)left)->node,
                              *b = ((const struct child *)right)->node;
    if (a->parent != b->parent)
        return COMPARE(a->parent, b->parent);
    if (a->kind != b->kind)
        return COMPARE(a->kind, b->kind);
    if (a->line_offset != b->line_offset)
        return COMPARE(a->line_offset, b->line_offset);
    if (a->discriminator != b->discriminator)
        return COMPARE(a->discriminator, b->discriminator);
    bool is_inlined = a->kind == NODE_FUNCTION && a->parent;
    if (a->count != b->count && !is_inlined)
        return COMPARE(b->count, a->count);
    int order = memcmp(a->name, b->name, MIN(a->name_length, b->name_length));
    return order ? order : COMPARE(a->name_length, b->name_length);
}

/* Objective-C has spaces and colons in its names, so only what would be read as a count, a level, a comment,
 * a context or metadata is escaped. */
static bool is_special(const char *name, size_t at)
{
    return (!at && strchr(" #![0123456789", name[0])) ||
           (name[at] == ':' && name[at + 1] >= '0' && name[at + 1] <= '9');
}

static void write_name_and_count(const struct profile_node *node, struct buffer *out)
{
    AUTO_FREE char *name = strndup(node->name, node->name_length);
    size_t start = out->size;
    out->failed |= !name;
    buffer_add_name(out, name && name[0] ? name : "?", false);
    buffer_escape_from(out, start, is_special);
    buffer_printf(out, ":%" PRIu64, node->count);
}

static void write_place(const struct profile_node *node, int depth, struct buffer *out)
{
    buffer_printf(out, "%*s%" PRIu32, depth, "", node->line_offset);
    if (node->discriminator)
        buffer_printf(out, ".%" PRIu32, node->discriminator);
    buffer_add_text(out, ": ");
}

static void write_node(const struct writer *writer, const struct profile_node *node, int depth);

static void write_children(const struct writer *writer, const struct profile_node *parent, int depth)
{
    uint64_t index = (uint64_t)(parent - writer->profile->nodes.items);
    for (size_t i = index ? VEC_COUNT_UP_TO(&writer->children, parent, index - 1) : 0;
         i < writer->children.count && writer->children.items[i].parent == index; i++)
        write_node(writer, writer->children.items[i].node, depth);
}

static void write_node(const struct writer *writer, const struct profile_node *node, int depth)
{
    struct buffer *out = writer->out;
    if (node->kind == NODE_CALLEE) {
        buffer_add_byte(out, ' ');
        write_name_and_count(node, out);
        return;
    }
    if (depth)
        write_place(node, depth, out);
    if (node->kind == NODE_LINE) {
        buffer_printf(out, "%" PRIu64, node->count);
        write_children(writer, node, depth);
        buffer_add_byte(out, '\n');
        return;
    }
    write_name_and_count(node, out);
    if (!depth)
        buffer_printf(out, ":%" PRIu64, node->entries);
    buffer_add_byte(out, '\n');
    write_children(writer, node, depth + 1);
}

void llvm_profile_write(const struct source_profile *profile, struct buffer *out)
{
    struct writer writer = {.profile = profile, .out = out};
    for (size_t i = 1; i < profile->nodes.count; i++)
        out->failed |= !VEC_PUSH(&writer.children,
                                 (struct child){profile->nodes.items[i].parent, &profile->nodes.items[i]});
    VEC_SORT(&writer.children, in_written_order);
    write_children(&writer, profile->nodes.items, 0);
    VEC_FREE(&writer.children);
}
