#include "flow/graph.h"

#include "flow/side_table.h"

enum { FIRST_ROOM = 1 << 13, FIRST_LARGE_ROOM = 1 << 15 };

static uint32_t room_for(size_t count, uint32_t room)
{
    while (count + GRAPH_MARGIN > room)
        room *= 2;
    return room;
}

static bool grow_own_store(struct graph *graph, size_t path_words)
{
    struct blocks *blocks = &graph->blocks;
    struct runs *runs = &graph->runs;
    uint32_t first = graph->is_large ? FIRST_LARGE_ROOM : FIRST_ROOM, run_room = runs->room;
    if (!blocks_reserve(blocks, room_for(blocks->numbers.end, MAX(blocks->room, first)),
                        room_for(blocks->domain_numbers.end, MAX(blocks->domain_room, 2 * GRAPH_MARGIN)),
                        graph->is_large) ||
        !runs_reserve(runs, room_for(MAX(runs->numbers.end, runs->held_numbers.end), MAX(runs->room, first)),
                      room_for(runs->path_words.next + path_words, MAX(runs->path_room, 8 * first)),
                      graph->is_large))
        return false;
    runs->path_words.end = runs->path_room;
    if (runs_reserve_own(runs, graph->is_large))
        return true;
    runs->room = run_room;
    return false;
}

/* A shared store cannot grow, but the worker can claim more of its room for paths. So this fails if what the
 * worker lacks is room in another table. */
static bool grow_in_shared_store(struct graph *graph, size_t path_words)
{
    struct runs *runs = &graph->runs;
    struct claim claim = runs->path_words;
    if (claim.next + path_words + GRAPH_MARGIN <= claim.end || graph->has_failed)
        return false;
    claim_more(&claim, (uint32_t)MAX(PATH_CLAIM_SIZE, 2 * (path_words + GRAPH_MARGIN)));
    if (claim.end > runs->path_room)
        return false;
    memcpy(runs->paths + claim.next, runs_next_path(runs),
           MIN(path_words, runs->path_words.end - runs->path_words.next) * sizeof *runs->paths);
    runs->path_words = claim;
    return true;
}

void graph_grow(struct graph *graph, size_t path_words)
{
    graph->has_failed |= !(graph->store->pool ? grow_in_shared_store : grow_own_store)(graph, path_words);
}

static void drop_side_tables(struct graph *graph)
{
    VEC_EACH (table, &graph->side_tables)
        side_table_close(*table);
    VEC_FREE(&graph->side_tables);
}

static void end_work(struct graph *graph)
{
    graph->store->working_users -= graph->is_working;
    graph->is_working = false;
}

static void leave_store(struct graph *graph)
{
    drop_side_tables(graph);
    groups_close(&graph->groups);
    regions_close(&graph->regions);
    runs_close_own(&graph->runs);
    pthread_mutex_lock(&graph->store->lock);
    end_work(graph);
    pthread_mutex_unlock(&graph->store->lock);
    store_leave(graph->store, &graph->blocks, &graph->runs);
}

/* Makes `graph` an empty one that uses a store, which is NULL if memory ran out. */
static bool use_store(struct graph *graph, struct store *store, uint32_t limit, bool is_large)
{
    if (!store)
        return false;
    unsigned workers = store->pool ? store->pool->worker_count : 1;
    *graph = (struct graph){.rules = store->kind.rules,
                            .blocks = store->blocks,
                            .runs = store->runs,
                            .is_relative = store->kind.is_relative,
                            .store = store,
                            .limit = limit,
                            .path_limit = 8 * limit + (workers - 1) * PATH_CLAIM_SIZE,
                            .margin = workers * GRAPH_MARGIN,
                            .is_large = is_large};
    regions_open(&graph->regions, &store->regions);
    graph->has_failed = store->pool && !runs_reserve_own(&graph->runs, is_large);
    graph_grow(graph, 0);
    graph_begin_work(graph);
    if (!graph_has_failed(graph))
        return true;
    leave_store(graph);
    return false;
}

struct graph *graph_open(const struct graph_kind *kind, uint32_t limit, bool is_large,
                         struct store_pool *pool)
{
    struct graph *graph = malloc(sizeof *graph);
    limit = pool ? MAX(limit, LEAST_SHARED_LIMIT) : limit;
    if (graph && use_store(graph, store_join(pool, kind, limit, is_large, NULL), limit, is_large))
        return graph;
    free(graph);
    return NULL;
}

void graph_close(struct graph *graph)
{
    leave_store(graph);
    free(graph);
}

static void change_store(struct graph *graph)
{
    const struct store *full = graph->store;
    struct graph empty;
    if (!use_store(&empty, store_join(full->pool, &full->kind, graph->limit, graph->is_large, full),
                   graph->limit, graph->is_large)) {
        graph->has_failed = true;
        return;
    }
    leave_store(graph);
    *graph = empty;
}

static void forget_processes(struct graph *graph)
{
    drop_side_tables(graph);
    regions_close(&graph->regions);
    regions_open(&graph->regions, &graph->store->regions);
}

void graph_clear(struct graph *graph)
{
    if (graph->store->pool) {
        change_store(graph);
        return;
    }
    forget_processes(graph);
    groups_clear(&graph->groups);
    store_clear(graph->store, &graph->blocks, &graph->runs);
}

void graph_retire(struct graph *graph)
{
    forget_processes(graph);
    region_table_retire(&graph->store->regions);
    graph->blocks.mapped_domain = 0;
    /* The capture's spaces are about to be freed, and the next capture's may get the same addresses. */
    for (uint32_t id = 1; id < graph->store->unclaimed_domains; id++)
        if (!region_table_has_module(&graph->store->regions, graph->blocks.domains[id].space))
            graph->blocks.domains[id].space = NULL;
}

void graph_begin_work(struct graph *graph)
{
    if (graph->is_working)
        return;
    pthread_mutex_lock(&graph->store->lock);
    graph->store->working_users += graph->is_working = true;
    pthread_mutex_unlock(&graph->store->lock);
}

void *graph_hand_in(struct graph *graph, void *part, void (*add)(void *sum, void *part),
                    void (*free_sum)(void *sum))
{
    struct store *store = graph->store;
    pthread_mutex_lock(&store->lock);
    void *sum = store->sum ? store->sum : part;
    if (sum != part)
        add(sum, part);
    end_work(graph);
    bool is_last = !store->working_users;
    store->sum = is_last ? NULL : sum;
    store->free_sum = free_sum;
    pthread_mutex_unlock(&store->lock);
    return is_last ? sum : NULL;
}

uint32_t graph_block_at(struct graph *graph, uint16_t domain, uint64_t address)
{
    if (!graph->is_relative)
        return blocks_at(&graph->blocks, domain, rules_unpack_address(&graph->rules, address));
    const struct region *region = regions_at(&graph->regions, address);
    const struct domain *here = &graph->blocks.domains[domain];
    if (region->space != here->space)
        domain = blocks_domain(&graph->blocks, region->space, here->isa);
    return blocks_at(&graph->blocks, domain, region_address(region, address));
}

uint64_t graph_address_in(const struct graph *graph, uint16_t domain, uint64_t address)
{
    return graph->is_relative
               ? regions_address_in(&graph->regions, address, graph->blocks.domains[domain].space)
               : rules_unpack_address(&graph->rules, address);
}
