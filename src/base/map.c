#include "base/map.h"

#include "base/error.h"

static size_t map_home(const struct map *map, uint64_t key)
{
    key *= UINT64_C(0x9e3779b97f4a7c15);
    return (size_t)(key ^ key >> 32) & (map->capacity - 1);
}

static void map_place(struct map *map, struct map_slot slot)
{
    size_t at = map_home(map, slot.key);

    while (map->slots[at].value)
        at = (at + 1) & (map->capacity - 1);
    map->slots[at] = slot;
    map->count++;
}

int map_add(struct map *map, uint64_t key, void *value)
{
    assert(value); /* NULL marks an empty slot. */
    if (map->count >= map->capacity / 4 * 3) {
        struct map grown = {.capacity = max_u64(16, 2 * map->capacity)};
        grown.slots = calloc(grown.capacity, sizeof *grown.slots);
        if (!grown.slots)
            return fail_memory();
        for (size_t i = 0; i < map->capacity; i++)
            if (map->slots[i].value)
                map_place(&grown, map->slots[i]);
        free(map->slots);
        *map = grown;
    }
    map_place(map, (struct map_slot){key, value});
    return 0;
}

void *map_find(const struct map *map, uint64_t key, size_t *step)
{
    if (!map->count)
        return NULL;
    for (size_t home = map_home(map, key);;) {
        const struct map_slot *slot = &map->slots[(home + (*step)++) & (map->capacity - 1)];
        if (!slot->value || slot->key == key)
            return slot->value;
    }
}

void *map_get(const struct map *map, uint64_t key)
{
    size_t step = 0;

    return map_find(map, key, &step);
}

void map_remove(struct map *map, uint64_t key, const void *value)
{
    size_t step = 0, mask = map->capacity - 1;
    const void *found;

    while ((found = map_find(map, key, &step)) && found != value)
        continue;
    if (!found)
        return;
    /* A probe stops at an empty slot, so move back the entries that the gap would hide. */
    size_t gap = (map_home(map, key) + step - 1) & mask;
    for (size_t at = (gap + 1) & mask; map->slots[at].value; at = (at + 1) & mask) {
        if (((at - map_home(map, map->slots[at].key)) & mask) >= ((at - gap) & mask)) {
            map->slots[gap] = map->slots[at];
            gap = at;
        }
    }
    map->slots[gap].value = NULL;
    map->count--;
}

void *map_next(const struct map *map, size_t *step)
{
    while (*step < map->capacity)
        if (map->slots[(*step)++].value)
            return map->slots[*step - 1].value;
    return NULL;
}

void map_free(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}

void *map_add_new(struct map *map, uint64_t key, size_t size)
{
    void *value = calloc(1, size);

    if (value && !map_add(map, key, value))
        return value;
    free(value);
    return NULL;
}

void map_free_with_values(struct map *map)
{
    for (size_t i = 0; i < map->capacity; i++)
        free(map->slots[i].value);
    map_free(map);
}
