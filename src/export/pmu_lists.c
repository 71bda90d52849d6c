#include "export/pmu_lists.h"

#include "base/printable.h"
#include "export/json.h"
#include "pmu/generic_events.h"

#include <inttypes.h>

enum { NAME_WIDTH = 32 };

struct row {
    const char *core, *name, *alias, *description; /* all but the name may be NULL */
    uint64_t code;
    bool has_modifiers, is_disowned;
};

struct lister {
    struct event_search search;
    struct buffer *text;
    json_t *list;          /* NULL for a table */
    struct buffer heading; /* until a row needs it */
    size_t found;
};

static bool has_word(const char *text, const char *word)
{
    return text && strcasestr(text, word);
}

static json_t *row_json(const struct row *row)
{
    return json_pack("{so so so sI so so}", "core", json_name(row->core), "event", json_name(row->name),
                     "alias", json_name(row->alias), "code", (json_int_t)row->code, "modifiers",
                     row->has_modifiers ? json_pack("[sss]", "u", "k", "hv") : json_array(), "description",
                     json_name(row->description));
}

static void add_row_text(struct buffer *text, const struct row *row)
{
    buffer_printf(text, "0x%04" PRIx64 "  ", row->code);
    buffer_add_name(text, row->name, true);
    if (row->description || row->alias || row->is_disowned)
        buffer_printf(text, "%*s ", NAME_WIDTH - (int)MIN(strlen(row->name), NAME_WIDTH), "");
    buffer_add_name(text, row->description ? row->description : "", false);
    if (row->alias) {
        buffer_add_text(text, " [also ");
        buffer_add_name(text, row->alias, false);
        buffer_add_byte(text, ']');
    }
    buffer_add_text(text, row->is_disowned ? " [not advertised]\n" : "\n");
}

static void add_row(struct lister *lister, struct row row)
{
    for (size_t i = 0; i < lister->search.count; i++) {
        const char *word = lister->search.words[i];
        if (!has_word(row.name, word) && !has_word(row.alias, word) && !has_word(row.description, word))
            return;
    }
    if (lister->list) {
        lister->text->failed |= json_array_append_new(lister->list, row_json(&row)) != 0;
    } else {
        if (lister->heading.size) {
            buffer_add_text(lister->text, lister->found ? "\n# " : "# ");
            buffer_add_name(lister->text, buffer_text(&lister->heading), false);
            buffer_add_byte(lister->text, '\n');
        }
        add_row_text(lister->text, &row);
    }
    lister->heading.size = 0;
    lister->found++;
}

static struct buffer *new_heading(struct lister *lister)
{
    lister->heading.size = 0;
    return &lister->heading;
}

static void add_cpus(struct buffer *text, const cpu_list *cpus)
{
    VEC_EACH (cpu, cpus) {
        bool follows = cpu > cpus->items && cpu[-1] == *cpu - 1;
        if (!follows || cpu == VEC_LAST(cpus) || cpu[1] != *cpu + 1)
            buffer_printf(text, "%s%d", follows ? "-" : cpu > cpus->items ? "," : "; CPUs ", *cpu);
    }
}

static void add_core(struct lister *lister, const struct core *core)
{
    struct buffer *heading = new_heading(lister);
    buffer_printf(heading, "%s (%s)", core->name, core->title);
    add_cpus(heading, &core->cpus);
    if (core->pmu.name)
        buffer_printf(heading, "; PMU %s, type %" PRIu32, core->pmu.name, core->pmu.type);
    else if (core->cpus.count)
        buffer_add_text(heading, "; the kernel has no PMU for it");
    buffer_add_text(heading, core_has_modifiers(core) ? "; modifiers :u :k :hv" : "; no modifiers");
    VEC_EACH (event, &core->events)
        add_row(lister, (struct row){core->name, event->name, event->alias, event->description, event->code,
                                     core_has_modifiers(core), core_disowns(core, event->code)});
}

static bool is_listed_as_core(const struct event_catalog *catalog, const char *pmu)
{
    VEC_EACH (core, &catalog->usual)
        if ((*core)->pmu.name && strcmp((*core)->pmu.name, pmu) == 0)
            return true;
    return false;
}

/* An event that needs a term from the user has no code of its own, and is left out. */
static void add_pmu(struct lister *lister, const char *root, const char *name)
{
    AUTO(pmu_close) struct pmu pmu = {0};
    AUTO(name_list_free) name_list events = {0};
    AUTO(buffer_free) struct buffer spec = {0};
    struct error ignored;
    if (!pmu_open(&pmu, root, name, &ignored) || !pmu_event_names(&pmu, &events, &ignored))
        return;
    buffer_printf(new_heading(lister), "PMU %s, type %" PRIu32, name, pmu.type);
    VEC_EACH (event, &events) {
        union event_attr attr = event_attr_of(pmu.type, 0);
        spec.size = 0;
        buffer_printf(&spec, "%s/%s/", name, *event);
        if (pmu_apply_event(&pmu, *event, &attr, &ignored))
            add_row(lister, (struct row){.name = buffer_text(&spec), .code = attr.fields.config});
    }
}

static bool add_other_events(struct lister *lister, const struct event_catalog *catalog, struct error *error)
{
    buffer_add_text(new_heading(lister), "generic and software events; modifiers :u :k :hv");
    for (const struct generic_event *event = generic_events; event < generic_events + generic_event_count;
         event++)
        add_row(lister, (struct row){NULL, event->name, event->alias, event->description, event->config, true,
                                     false});
    AUTO(name_list_free) name_list pmus = {0};
    if (!pmu_names(catalog->root, &pmus, error))
        return false;
    VEC_EACH (name, &pmus)
        if (!is_listed_as_core(catalog, *name))
            add_pmu(lister, catalog->root, *name);
    return true;
}

bool event_list_add(const struct event_catalog *catalog, struct event_search search, bool is_json,
                    struct buffer *text, size_t *found, struct error *error)
{
    struct lister lister = {.search = search, .text = text, .list = is_json ? json_array() : NULL};
    VEC_EACH (core, &catalog->usual)
        add_core(&lister, *core);
    bool ok = catalog->chosen || add_other_events(&lister, catalog, error);
    if (is_json)
        buffer_add_json_document(text, lister.list);
    buffer_free(&lister.heading);
    *found = lister.found;
    return ok;
}

static bool add_core_row(struct buffer *text, json_t *list, const char *name, struct error *error)
{
    AUTO(core_free) struct core core = {0};
    if (!core_init_by_name(&core, name, error))
        return false;
    if (list)
        text->failed |=
            json_array_append_new(list, json_pack("{ss ss sI}", "core", core.name, "title", core.title,
                                                  "events", (json_int_t)core.events.count)) != 0;
    else
        buffer_printf(text, "%-16s%4zu  %s\n", core.name, core.events.count, core.title);
    return true;
}

bool core_list_add(bool is_json, struct buffer *text, struct error *error)
{
    json_t *list = is_json ? json_array() : NULL;
    bool ok = true;
    if (!is_json)
        buffer_add_text(text, "# name        events  core\n");
    for (size_t i = 0; ok && core_known_name(i); i++)
        ok = add_core_row(text, list, core_known_name(i), error);
    if (is_json)
        buffer_add_json_document(text, list);
    return ok;
}
