#include "contents.h"

#include <stdio.h>
#include <stdlib.h>

static uint8_t *arena_next(struct trial *trial)
{
    if (trial->arena_used + BYTES_MAX > ARENA_SIZE)
        abort();
    return trial->arena + trial->arena_used;
}

static struct saved arena_keep(struct trial *trial, size_t size)
{
    const uint8_t *bytes = arena_next(trial);

    trial->arena_used += size;
    return (struct saved){.size = size, .hash = hash_64(bytes, size, 0), .bytes = bytes};
}

static size_t checkpoint_make(struct trial *trial, uint8_t *out)
{
    size_t size = (size_t)sprintf(
        (char *)out + 8, "{\"w\":{\"dtype\":\"BF16\",\"shape\":[%d],\"data_offsets\":[0,%d]}}",
        WEIGHTS, 2 * WEIGHTS);

    store_le64(out, size);
    size += 8;
    /* Some saves repeat the one before, and so share its chunk. */
    for (size_t i = random_one_in(&trial->seed, 4) ? 0 : WEIGHTS / 8; i > 0; i--)
        trial->weights[random_below(&trial->seed, WEIGHTS)]++;
    memcpy(out + size, trial->weights, sizeof trial->weights);
    return size + sizeof trial->weights;
}

struct saved contents_checkpoint(struct trial *trial)
{
    return arena_keep(trial, checkpoint_make(trial, arena_next(trial)));
}

static size_t text_make(struct trial *trial, uint8_t *out)
{
    size_t size = 0, lines = 8 + random_below(&trial->seed, 60);

    for (size_t i = 0; i < lines; i++)
        size += (size_t)sprintf((char *)out + size, "step %zu, loss 0.%u\n", i,
                                trial->weights[i] * 7919U % 10000);
    return size;
}

static size_t noise_make(struct trial *trial, uint8_t *out, size_t most)
{
    size_t size = random_below(&trial->seed, most);

    random_fill(&trial->seed, out, size);
    return size;
}

struct saved contents_any(struct trial *trial)
{
    uint8_t *out = arena_next(trial);

    if (trial->given) {
        memcpy(out, trial->given, trial->given_size);
        trial->given = NULL;
        return arena_keep(trial, trial->given_size);
    }
    switch (random_below(&trial->seed, 5)) {
    case 0:
        return arena_keep(trial, text_make(trial, out));
    case 1:
        return arena_keep(trial, noise_make(trial, out, 120));
    case 2:
        return arena_keep(trial, noise_make(trial, out, trial->noise_max));
    default:
        return arena_keep(trial, checkpoint_make(trial, out));
    }
}

struct saved contents_edit(struct trial *trial, struct saved old, uint64_t size, struct saved part,
                           uint64_t offset)
{
    uint8_t *out = arena_next(trial);

    size = max_u64(size, part.size ? offset + part.size : 0);
    memset(out, 0, size);
    memcpy(out, old.bytes, min_u64(old.size, size));
    if (part.size)
        memcpy(out + offset, part.bytes, part.size);
    return arena_keep(trial, size);
}
