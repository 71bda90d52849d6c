#include "base/file.h"
#include "cli/command.h"
#include "export/event_list.h"
#include "export/json.h"
#include "pmu/encoding.h"
#include "base/printable.h"

#include <inttypes.h>
#include <unistd.h>

struct events_options {
    const char *core, *tables, *root;
    word_list words;
    bool is_json, lists_cores;
};

#define AT(field) offsetof(struct events_options, field)

static const struct option_spec specs[] = {
    {"core", 0, OPTION_TEXT, AT(core), "NAME", "this Arm core, whatever the machine has: arm_n1, cortex-a72"},
    {"cores", 0, OPTION_FLAG, AT(lists_cores), NULL, "list the built-in cores"},
    {"search", 's', OPTION_LIST, AT(words), "WORD", "only events with this in their name or description"},
    {"tables", 0, OPTION_TEXT, AT(tables), "DIR", "also the events in Arm's or Linux's JSON tables"},
    {"json", 0, OPTION_FLAG, AT(is_json), NULL, "write a JSON list"},
    {"root", 0, OPTION_TEXT, AT(root), "DIR", NULL},
    {0},
};

static json_t *part_json(const struct event_part *part, const char *spec)
{
    const struct perf_event_attr *attr = &part->attr.fields;
    return json_pack(
        "{so so sI so so s{sI sI si si si}}", "core", json_name(part->core ? part->core->name : NULL),
        "event", json_name(part->name ? part->name : spec), "code", (json_int_t)attr->config, "evtsel",
        part->is_core_event ? json_integer(event_part_evtsel(part)) : json_null(), "pmevtyper",
        part->is_core_event ? json_integer(event_part_pmevtyper(part)) : json_null(), "attr", "type",
        (json_int_t)attr->type, "config", (json_int_t)attr->config, "exclude_user", (int)attr->exclude_user,
        "exclude_kernel", (int)attr->exclude_kernel, "exclude_hv", (int)attr->exclude_hv);
}

/* One object for each spec, so the parts for further clusters go inside the first. */
static json_t *encoding_json(const struct event_encoding *encoding, const char *spec)
{
    json_t *object = part_json(&encoding->parts.items[0], spec), *others = json_array();
    for (size_t i = 1; i < encoding->parts.count; i++)
        json_array_append_new(others, part_json(&encoding->parts.items[i], spec));
    json_object_set_new(object, "other_clusters", others);
    return object;
}

static void add_part_text(struct buffer *text, const struct event_part *part, const char *spec)
{
    const struct perf_event_attr *attr = &part->attr.fields;
    if (part->core && part->name)
        buffer_printf(text, "%s::", part->core->name);
    buffer_add_name(text, part->name ? part->name : spec, false);
    if (part->is_core_event)
        buffer_printf(
            text, "\n  code       0x%02" PRIx64 "\n  evtsel     0x%08" PRIx32 "\n  pmevtyper  0x%08" PRIx32,
            (uint64_t)attr->config, event_part_evtsel(part), event_part_pmevtyper(part));
    buffer_printf(text, "\n  attr       type=%" PRIu32 " config=0x%" PRIx64, attr->type,
                  (uint64_t)attr->config);
    for (enum attr_word word = ATTR_CONFIG1; word < ATTR_WORDS; word++)
        if (event_attr_word(&part->attr, word))
            buffer_printf(text, " config%d=0x%" PRIx64, word, event_attr_word(&part->attr, word));
    buffer_printf(text, " exclude_user=%d exclude_kernel=%d exclude_hv=%d\n", attr->exclude_user,
                  attr->exclude_kernel, attr->exclude_hv);
}

static bool encode_all(struct event_catalog *catalog, const word_list *texts, bool is_json,
                       struct buffer *text, struct error *error)
{
    json_auto_t *list = json_array();
    VEC_EACH (spec, texts) {
        AUTO(event_encoding_free) struct event_encoding encoding = {0};
        if (!event_encode(catalog, *spec, &encoding, error))
            return false;
        if (is_json)
            text->failed |= json_array_append_new(list, encoding_json(&encoding, *spec)) != 0;
        for (size_t i = 0; !is_json && i < encoding.parts.count; i++)
            add_part_text(text, &encoding.parts.items[i], *spec);
    }
    if (is_json)
        buffer_add_json_document(text, json_incref(list));
    return true;
}

static bool list_events(const struct event_catalog *catalog, const struct events_options *options,
                        struct buffer *text, struct error *error)
{
    size_t found;
    struct event_search search = {options->words.items, options->words.count};
    if (!event_list_add(catalog, search, options->is_json, text, &found, error))
        return false;
    if (!catalog->usual.count)
        tell_user(
            "this machine has no Arm core; --core NAME shows the events of one, and --cores lists the names");
    return found || FAIL(error, "no event fits the search");
}

static int run(const struct invocation *call, struct error *error)
{
    const struct events_options *options = call->options;
    if (options->lists_cores + (options->words.count > 0) + (call->operands.count > 0) > 1)
        return FAIL_USAGE(error, "--cores, --search and events to encode do not go together");
    AUTO(event_catalog_close)
    struct event_catalog catalog = {
        .root = options->root, .tables = options->tables, .chosen = options->core};
    AUTO(buffer_free) struct buffer text = {0};
    if (!event_catalog_open(&catalog, error))
        return STATUS_FAILED;
    bool ok = options->lists_cores   ? core_list_add(options->is_json, &text, error)
              : call->operands.count ? encode_all(&catalog, &call->operands, options->is_json, &text, error)
                                     : list_events(&catalog, options, &text, error);
    return ok && buffer_drain(&text, STDOUT_FILENO, error) ? STATUS_OK : STATUS_FAILED;
}

static const struct example examples[] = {
    {"Find the events of a core", "unspool events --core neoverse-n1 --search tlb"},
    {"Encode an event for user mode", "unspool events arm_ac53::INST_RETIRED:u"},
    {0},
};

const struct command events_command = {
    .name = "events",
    .operands = "[[CORE::]EVENT[:u][:k][:hv]...]",
    .summary = "List PMU events, or encode the given ones",
    .description = "With no event, lists those of this machine or of the given core. With events, shows the "
                   "code, the registers and the perf_event_attr of each.",
    .examples = examples,
    .options = specs,
    .options_size = sizeof(struct events_options),
    .run = run,
};
