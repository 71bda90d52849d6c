#include "flow/graph.h"

bool graph_open(struct graph *graph, const struct flow_rules *rules, uint32_t limit, bool is_large,
                bool is_viewed)
{
    *graph = (struct graph){.rules = *rules, .limit = limit, .is_viewed = is_viewed};
    return blocks_open(&graph->blocks, is_large) && runs_open(&graph->runs, is_large) &&
           views_open(&graph->views);
}

void graph_close(struct graph *graph)
{
    blocks_close(&graph->blocks);
    runs_close(&graph->runs);
    views_close(&graph->views);
}

bool graph_clear(struct graph *graph)
{
    graph->generation++;
    blocks_clear(&graph->blocks);
    runs_clear(&graph->runs);
    views_close(&graph->views);
    return views_open(&graph->views);
}

void graph_retire(struct graph *graph)
{
    static const struct space gone;
    views_retire(&graph->views);
    for (uint32_t id = 1; id < graph->blocks.domain_count; id++) {
        struct domain *domain = &graph->blocks.domains[id];
        domain->mapping = (struct mapping){0};
        if (!views_have_module(&graph->views, domain->space))
            domain->space = &gone;
    }
}

uint32_t graph_block_at(struct graph *graph, uint16_t domain, uint64_t address)
{
    if (!graph->is_viewed)
        return blocks_at(&graph->blocks, domain, rules_unpack_address(&graph->rules, address));
    const struct view *view = views_at(&graph->views, address);
    const struct domain *here = &graph->blocks.domains[domain];
    if (view->space != here->space)
        domain = blocks_domain(&graph->blocks, view->space, here->isa);
    return blocks_at(&graph->blocks, domain, view_address(view, address));
}

uint64_t graph_address_in(const struct graph *graph, uint16_t domain, uint64_t address)
{
    if (!graph->is_viewed)
        return rules_unpack_address(&graph->rules, address);
    return views_address_in(&graph->views, address, graph->blocks.domains[domain].space, &address) ? address
                                                                                                   : 0;
}
