#include "export/flame_graph.h"

#include "base/file.h"
#include "export/event_text.h"
#include "export/json.h"

#include <inttypes.h>

enum { WRITE_SIZE = 1 << 16, MAX_DRAWN_NODES = 200000 };

__asm__(".pushsection .rodata\n"
        "flame_page: .incbin \"" FLAME_PAGE "\"\n"
        ".byte 0\n"
        ".popsection");
extern const char flame_page[] __attribute__((visibility("hidden")));

static const char DATA_PLACE[] = "null /* the data */";

static void call_visits_free(call_visits *visits)
{
    VEC_FREE(visits);
}

static void add_replacing(struct buffer *text, const struct buffer *from, uint8_t old, const char *new)
{
    text->failed |= from->failed;
    for (size_t i = 0; i < from->size; i++) {
        if (from->bytes[i] == old)
            buffer_add_text(text, new);
        else
            buffer_add_byte(text, from->bytes[i]);
    }
}

/* Cuts a path of names, each followed by ';', to so many of them. */
static void cut_path(struct buffer *path, uint32_t depth, uint32_t wanted)
{
    for (; depth > wanted && path->size; depth--) {
        const uint8_t *before = memrchr(path->bytes, ';', path->size - 1);
        path->size = before ? (size_t)(before - path->bytes) + 1 : 0;
    }
}

bool folded_write(const struct report *report, const struct call_tree *tree, struct error *error)
{
    AUTO(call_visits_free) call_visits visits = {0};
    AUTO(buffer_free) struct buffer text = {0}, path = {0}, name = {0}, printable = {0};
    uint32_t depth = 0;
    if (!call_tree_list(tree, report->by_time, 1, &visits))
        return FAIL_MEMORY(error);
    VEC_EACH (visit, &visits) {
        const struct call_node *node = &tree->nodes.items[visit->node];
        name.size = printable.size = 0;
        call_node_describe(node, report->stacks, &name);
        buffer_add_name(&printable, buffer_text(&name), false);
        cut_path(&path, depth, visit->depth);
        add_replacing(&path, &printable, ';', "\\x3b");
        buffer_add_byte(&path, ';');
        depth = visit->depth + 1;
        if (path.failed || name.failed)
            return FAIL_MEMORY(error);
        if (!weight_of(node->cost.self, report->by_time))
            continue;
        buffer_add(&text, path.bytes, path.size - 1);
        buffer_printf(&text, " %" PRIu64 "\n", weight_of(node->cost.self, report->by_time));
        if (text.size > WRITE_SIZE && !output_file_drain(report->output, &text, error))
            return false;
    }
    return output_file_drain(report->output, &text, error);
}

/* Lists as many of the heaviest nodes as a browser draws with ease. */
static bool list_drawn_nodes(const struct call_tree *tree, bool by_time, call_visits *visits)
{
    uint64_t least = 0;
    for (size_t count = tree->nodes.count; count > MAX_DRAWN_NODES;) {
        least = 2 * least + 1;
        count = 0;
        VEC_EACH (node, &tree->nodes)
            count += weight_of(node->cost.total, by_time) >= least;
    }
    return call_tree_list(tree, by_time, least, visits);
}

static json_t *label_of(const struct report *report, const struct call_node *node)
{
    AUTO(buffer_free) struct buffer name = {0};
    call_node_describe(node, report->stacks, &name);
    const char *binary = node->kind == CALL_NODE_FUNCTION
                             ? function_binary_name(functions_get(&report->stacks->functions, node->number))
                             : "";
    return json_pack("[oo]", json_name(buffer_text(&name)), json_name(binary));
}

static void add_node(struct buffer *numbers, uint32_t depth, uint64_t label, const struct cost *cost)
{
    buffer_printf(numbers, "[%u,%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 "],\n",
                  depth, label, cost->calls, cost->total.instructions, cost->self.instructions,
                  cost->total.time, cost->self.time);
}

static void add_data(struct buffer *data, const struct report *report, const struct call_tree *tree,
                     const call_visits *visits)
{
    json_t *head = report_head_as_json(report), *labels = json_pack("[[ss]]", "all", "");
    struct map label_numbers = {0};
    buffer_add_text(data, "{\"nodes\": [\n");
    add_node(data, 0, 0, &tree->nodes.items[0].cost);
    VEC_EACH (visit, visits) {
        const struct call_node *node = &tree->nodes.items[visit->node];
        uint64_t *label = map_at(&label_numbers, (uint64_t)node->kind << 32 | node->number);
        if (label && !*label && json_array_append_new(labels, label_of(report, node)) == 0)
            *label = json_array_size(labels) - 1;
        data->failed |= !label || !*label;
        add_node(data, visit->depth + 1, label ? *label : 0, &node->cost);
    }
    map_free(&label_numbers);
    json_object_update_new(head, json_pack("{so so sb sb}", "labels", labels, "title",
                                           json_name(path_file_name(report->stacks->capture->path)),
                                           "has_time", report_has_time(report), "by_time", report->by_time));
    buffer_add_text(data, "], ");
    buffer_add_json(data, head, JSON_EMBED | JSON_ENSURE_ASCII);
    buffer_add_text(data, "}");
}

bool flame_graph_write(const struct report *report, const struct call_tree *tree, struct error *error)
{
    AUTO(call_visits_free) call_visits visits = {0};
    AUTO(buffer_free) struct buffer page = {0}, data = {0};
    if (!list_drawn_nodes(tree, report->by_time, &visits))
        return FAIL_MEMORY(error);
    add_data(&data, report, tree, &visits);
    const char *place = strstr(flame_page, DATA_PLACE);
    buffer_add(&page, flame_page, (size_t)(place - flame_page));
    add_replacing(&page, &data, '<', "\\u003c"); /* so that no name ends the script */
    buffer_add_text(&page, place + strlen(DATA_PLACE));
    return output_file_drain(report->output, &page, error);
}
