#include "base/map.h"

static struct map_slot *slot_for(const struct map *map, uint64_t key)
{
    size_t index = hash_mix(key ^ key >> 32) >> (64 - lowest_bit(map->room));
    while (map->slots[index].key_plus_one && map->slots[index].key_plus_one != key + 1)
        index = (index + 1) & (map->room - 1);
    return &map->slots[index];
}

static bool grow(struct map *map)
{
    struct map grown = {.count = map->count, .room = MAX(64, 4 * map->room)};
    grown.slots = calloc(grown.room, sizeof *grown.slots);
    if (!grown.slots)
        return false;
    for (size_t i = 0; i < map->room; i++)
        if (map->slots[i].key_plus_one)
            *slot_for(&grown, map->slots[i].key_plus_one - 1) = map->slots[i];
    free(map->slots);
    *map = grown;
    return true;
}

uint64_t map_get(const struct map *map, uint64_t key)
{
    return map->room ? slot_for(map, key)->value : 0;
}

uint64_t *map_at(struct map *map, uint64_t key)
{
    if (2 * map->count >= map->room && !grow(map))
        return NULL;
    struct map_slot *slot = slot_for(map, key);
    map->count += !slot->key_plus_one;
    slot->key_plus_one = key + 1;
    return &slot->value;
}

void map_free(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}

uint64_t map_key_of_string(const char *string)
{
    uint64_t hash = 0;
    for (; *string; string++)
        hash = hash_mix(hash ^ hash >> 29) + (uint8_t)*string;
    return hash_mix(hash ^ hash >> 29) >> 1;
}
