#include "flow/runs.h"

#include "base/pages.h"

bool runs_open(struct runs *runs, bool large)
{
    *runs = (struct runs){
        .counts = pages_reserve(MAX_RUNS * sizeof(int32_t), large),
        .path_at = pages_reserve(MAX_RUNS * sizeof(uint32_t), large),
        .chained = pages_reserve(MAX_RUNS * sizeof(struct run), large),
        .paths = pages_reserve(MAX_PATH_WORDS * sizeof(uint32_t), large),
        .held = pages_reserve(MAX_RUNS * sizeof(struct held), large),
        .count = 1,
        .held_count = 1,
    };
    return runs->counts && runs->path_at && runs->chained && runs->paths && runs->held &&
           run_table_open(&runs->table, large) && index_open(&runs->held_index, 2 * RUNS_LIMIT, large);
}

void runs_close(struct runs *runs)
{
    pages_release(runs->counts, MAX_RUNS * sizeof(int32_t));
    pages_release(runs->path_at, MAX_RUNS * sizeof(uint32_t));
    pages_release(runs->chained, MAX_RUNS * sizeof(struct run));
    pages_release(runs->paths, MAX_PATH_WORDS * sizeof(uint32_t));
    pages_release(runs->held, MAX_RUNS * sizeof(struct held));
    run_table_close(&runs->table);
    index_close(&runs->held_index);
}

void runs_clear(struct runs *runs)
{
    memset(runs->chained, 0, runs->chained_end * sizeof(struct run));
    runs->chained_end = 0;
    runs->count = runs->held_count = 1;
    runs->path_words = 0;
    run_table_clear(&runs->table);
    index_clear(&runs->held_index);
}

const struct run *runs_add(struct runs *runs, struct run run, const uint32_t *path_end)
{
    run.number = runs->count++;
    runs->counts[run.number] = 0;
    runs->path_at[run.number] = runs->path_words;
    runs->path_words = (uint32_t)(path_end - runs->paths);
    if (run.node)
        return run_table_add(&runs->table, &run);
    runs->passing = run;
    return &runs->passing;
}

const struct run *runs_add_tail(struct runs *runs, const uint32_t *path)
{
    const struct run *run = runs_add(runs, (struct run){0}, runs->paths + runs->path_words);
    runs->path_at[run->number] = (uint32_t)(path - runs->paths);
    return run;
}

static uint64_t held_hash(const struct held *held)
{
    return hash_mix(held->bits + (held->address << STEP_ADDRESS_SHIFT) + ((uint64_t)held->block << 30));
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
