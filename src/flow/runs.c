#include "flow/runs.h"

#include "base/pages.h"

bool runs_open(struct runs *runs, bool large)
{
    *runs = (struct runs){
        .all = pages_reserve(MAX_RUNS * sizeof(struct run), large),
        .path_at = pages_reserve(MAX_RUNS * sizeof(uint32_t), large),
        .successors = pages_reserve(MAX_RUNS * sizeof(uint32_t), false),
        .paths = pages_reserve(MAX_PATH_WORDS * sizeof(uint32_t), large),
        .held = pages_reserve(MAX_RUNS * sizeof(struct held), large),
        .count = 1,
        .held_count = 1,
    };
    return runs->all && runs->path_at && runs->successors && runs->paths && runs->held &&
           index_open(&runs->index, large) && index_open(&runs->held_index, large);
}

void runs_close(struct runs *runs)
{
    pages_release(runs->all, MAX_RUNS * sizeof(struct run));
    pages_release(runs->path_at, MAX_RUNS * sizeof(uint32_t));
    pages_release(runs->successors, MAX_RUNS * sizeof(uint32_t));
    pages_release(runs->paths, MAX_PATH_WORDS * sizeof(uint32_t));
    pages_release(runs->held, MAX_RUNS * sizeof(struct held));
    index_close(&runs->index);
    index_close(&runs->held_index);
}

void runs_clear(struct runs *runs)
{
    runs->count = runs->held_count = 1;
    runs->path_words = 0;
    index_clear(&runs->index);
    index_clear(&runs->held_index);
}

static void index_run(struct runs *runs, uint32_t id)
{
    const struct run *run = &runs->all[id];
    if (run->node)
        index_insert(&runs->index, run_hash(run->node & ~NODE_IRREGULAR, run->input), id);
}

struct run *runs_add(struct runs *runs, struct run run, const uint32_t *path_end)
{
    if (index_is_crowded(&runs->index, runs->count)) {
        index_enlarge(&runs->index);
        for (uint32_t id = 1; id < runs->count; id++)
            index_run(runs, id);
    }
    uint32_t id = runs->count++;
    runs->all[id] = run;
    runs->path_at[id] = runs->path_words;
    runs->successors[id] = 0;
    runs->path_words = (uint32_t)(path_end - runs->paths);
    index_run(runs, id);
    return &runs->all[id];
}

struct run *runs_add_tail(struct runs *runs, const uint32_t *path)
{
    struct run *run = runs_add(runs, (struct run){0}, runs->paths + runs->path_words);
    runs->path_at[run - runs->all] = (uint32_t)(path - runs->paths);
    return run;
}

static uint64_t held_hash(const struct held *held)
{
    return run_hash(held->block, held->bits + (held->address << STEP_ADDRESS_SHIFT));
}

uint32_t runs_hold(struct runs *runs, struct held held)
{
    if (index_is_crowded(&runs->held_index, runs->held_count)) {
        index_enlarge(&runs->held_index);
        for (uint32_t id = 1; id < runs->held_count; id++)
            index_insert(&runs->held_index, held_hash(&runs->held[id]), id);
    }
    uint32_t *slot = index_first(&runs->held_index, held_hash(&held));
    while (*slot && memcmp(&runs->held[*slot], &held, sizeof held) != 0)
        slot++;
    if (!*slot) {
        *slot = runs->held_count++;
        runs->held[*slot] = held;
    }
    return *slot << NODE_SHIFT | NODE_HOLDS;
}
