#include "export/pmu_encodings.h"

#include "base/printable.h"
#include "export/json.h"

#include <inttypes.h>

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

bool pmu_encodings_add(struct event_catalog *catalog, const char *const *specs, bool is_json,
                       struct buffer *text, struct error *error)
{
    json_auto_t *list = json_array();
    for (const char *const *spec = specs; *spec; spec++) {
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
