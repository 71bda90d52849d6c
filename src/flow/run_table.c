#include "flow/run_table.h"

#include "base/pages.h"

enum { SMALL_FIRST_SLOTS = 1 << 10, LARGE_FIRST_SLOTS = 1 << 15, MAX_SLOTS = 2 * RUNS_LIMIT };

/* Probes can run past the last slot by at most the number of runs. */
static const size_t reserved_size = (MAX_SLOTS + MAX_RUNS) * sizeof(struct run);

static size_t slot_count(const struct run_table *table)
{
    return table->mask / sizeof(struct run) + 1;
}

static void set_slot_count(struct run_table *table, size_t count)
{
    table->mask = (count - 1) * sizeof(struct run);
}

bool run_table_open(struct run_table *table, bool large)
{
    *table = (struct run_table){.slots = pages_reserve(reserved_size, large)};
    set_slot_count(table, large ? LARGE_FIRST_SLOTS : SMALL_FIRST_SLOTS);
    return table->slots;
}

void run_table_close(struct run_table *table)
{
    pages_release(table->slots, reserved_size);
}

void run_table_clear(struct run_table *table)
{
    size_t count = slot_count(table);
    while (table->slots[count].node)
        count++;
    memset(table->slots, 0, count * sizeof *table->slots);
    table->count = 0;
}

/* Moves what it finds to its home. A collision costs a mispredicted branch, and this way only those between
 * runs that are both in use recur. */
const struct run *run_table_find(struct run_table *table, uint32_t node, uint64_t input)
{
    struct run *home = run_table_home(table, node, input);
    for (struct run *slot = home; slot->node; slot++) {
        if (slot->input == input && (slot->node & ~NODE_IRREGULAR) == node) {
            struct run found = *slot;
            *slot = *home;
            *home = found;
            return home;
        }
    }
    return NULL;
}

static struct run *insert(struct run_table *table, const struct run *run)
{
    struct run *slot = run_table_home(table, run->node & ~NODE_IRREGULAR, run->input);
    while (slot->node)
        slot++;
    *slot = *run;
    return slot;
}

/* In place: a run keeps its home, or gets the same one in the new half. */
static void grow(struct run_table *table)
{
    size_t old_count = slot_count(table);
    set_slot_count(table, 2 * old_count);
    for (size_t i = 0; i < old_count || table->slots[i].node; i++) {
        struct run run = table->slots[i];
        table->slots[i].node = 0;
        if (run.node)
            insert(table, &run);
    }
}

/* The table is kept sparse until cache misses cost more than collisions. */
static bool is_crowded(const struct run_table *table)
{
    size_t count = slot_count(table);
    return count < MAX_SLOTS && table->count >= count / (count < BIT(17) ? 4 : 2);
}

const struct run *run_table_add(struct run_table *table, const struct run *run)
{
    if (is_crowded(table))
        grow(table);
    table->count++;
    return insert(table, run);
}
