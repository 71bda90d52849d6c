#include "export/profile_tree.h"

int profile_child_compare(const struct profile_child *a, const struct profile_child *b)
{
    if (a->parent != b->parent)
        return COMPARE(a->parent, b->parent);
    if (a->node->kind != b->node->kind)
        return COMPARE(a->node->kind, b->node->kind);
    return COMPARE(a->node->line_offset, b->node->line_offset);
}

int profile_node_compare_names(const struct profile_node *a, const struct profile_node *b)
{
    int order = memcmp(a->name, b->name, MIN(a->name_length, b->name_length));
    return order ? order : COMPARE(a->name_length, b->name_length);
}

bool profile_tree_make(struct profile_tree *tree, const struct source_profile *profile,
                       int (*order)(const void *, const void *))
{
    *tree = (struct profile_tree){.profile = profile};
    for (size_t i = 1; i < profile->nodes.count; i++) {
        const struct profile_node *node = &profile->nodes.items[i];
        if (!VEC_PUSH(&tree->children, (struct profile_child){node->parent, node}))
            return false;
    }
    VEC_SORT(&tree->children, order);
    return true;
}

void profile_tree_free(struct profile_tree *tree)
{
    VEC_FREE(&tree->children);
}

struct profile_children profile_tree_children(const struct profile_tree *tree,
                                              const struct profile_node *parent)
{
    uint64_t index = (uint64_t)(parent - tree->profile->nodes.items);
    size_t first = index ? VEC_COUNT_UP_TO(&tree->children, parent, index - 1) : 0;
    size_t count = VEC_COUNT_UP_TO(&tree->children, parent, index) - first;
    return (struct profile_children){count ? &tree->children.items[first] : NULL, count};
}
