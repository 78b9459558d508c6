#include "store/spill.h"

#include "io/io.h"
#include "store/private.h"

#define BLOCK (4 * KIB) /* The unit of checking. */
#define REST (5 * NANOSECONDS)
enum { SLOTS_MAX = 16384 };

struct spill_slot {
    struct chunk *chunk;
    size_t size;
    /* The file is never synced, so a disk that refuses it later would give zeros without a word. */
    uint32_t crcs[CHUNK_MAX / BLOCK];
};

void spill_rest(struct spill *spill)
{
    spill->resting_until = clock_ns(CLOCK_MONOTONIC) + REST;
}

static bool spill_refuse(struct spill *spill, const struct chunk *chunk, int number)
{
    if (!spill->warned)
        warner_say(&chunk->store->options.warner,
                   "cannot write a temporary file in %s: %s; no data is lost, but files that are "
                   "written many at once or out of order take more space; set TMPDIR",
                   temporary_folder(), error_name(number));
    spill->warned = true;
    spill_rest(spill);
    return false;
}

bool spill_take(struct spill *spill, struct chunk *chunk, const uint8_t *data, size_t size,
                uint16_t *result)
{
    uint16_t at = 0;

    if (spill->taken == SLOTS_MAX || clock_ns(CLOCK_MONOTONIC) < spill->resting_until)
        return false;
    if (!spill->taken && (spill->fd = temporary_open()) < 0)
        return spill_refuse(spill, chunk, -spill->fd);
    while (at < spill->count && spill->slots[at])
        at++;
    struct spill_slot *slot = calloc(1, sizeof *slot);
    if (!slot || array_reserve(&spill->slots, &spill->capacity, at + 1, sizeof(void *))) {
        free(slot);
        if (!spill->taken)
            close(spill->fd);
        return false;
    }
    slot->chunk = chunk;
    spill->slots[at] = slot;
    spill->count = max_u64(spill->count, at + 1);
    spill->taken++;
    if (!spill_append(spill, at, data, size)) {
        spill_give(spill, at);
        return false;
    }
    *result = at;
    return true;
}

void spill_give(struct spill *spill, uint16_t slot)
{
    free(spill->slots[slot]);
    spill->slots[slot] = NULL;
    if (--spill->taken)
        return;
    close(spill->fd);
    free(spill->slots);
    spill->slots = NULL;
    spill->count = spill->capacity = 0;
}

struct chunk *spill_owner(const struct spill *spill, size_t slot)
{
    return spill->slots[slot] ? spill->slots[slot]->chunk : NULL;
}

static const uint8_t zeros[BLOCK];

bool spill_append(struct spill *spill, uint16_t number, const uint8_t *data, size_t size)
{
    struct spill_slot *slot = spill->slots[number];

    assert(size <= CHUNK_MAX - slot->size);
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(pwrite(
            spill->fd, data ? data + done : zeros, data ? size - done : min_u64(size - done, BLOCK),
            (off_t)((uint64_t)number * CHUNK_MAX + slot->size + done)));
        if (count <= 0)
            return spill_refuse(spill, slot->chunk, count ? errno : ENOSPC);
        done += (size_t)count;
    }
    for (size_t done = 0, count; done < size; done += count, slot->size += count) {
        uint32_t *crc = &slot->crcs[slot->size / BLOCK];
        count = min_u64(size - done, BLOCK - slot->size % BLOCK);
        *crc = hash_crc(*crc, data ? data + done : zeros, count);
    }
    return true;
}

/* Reads from the start of a block to the end of one, or of the slot's bytes. */
static int blocks_read(struct spill *spill, uint16_t number, uint8_t *data, size_t size,
                       size_t offset)
{
    ssize_t count = TEMP_FAILURE_RETRY(
        pread(spill->fd, data, size, (off_t)((uint64_t)number * CHUNK_MAX + offset)));
    bool sound = count == (ssize_t)size;

    for (size_t at = 0; at < size && sound; at += BLOCK)
        sound = hash_crc(0, data + at, min_u64(size - at, BLOCK)) ==
                spill->slots[number]->crcs[(offset + at) / BLOCK];
    return sound ? 0
                 : fail(-EIO, "a temporary file in %s did not give back what was written to it",
                        temporary_folder());
}

int spill_read(struct spill *spill, uint16_t number, uint8_t *data, size_t size, size_t offset)
{
    const size_t filled = spill->slots[number]->size, end = offset + size;
    uint8_t block[BLOCK];
    int error = 0;

    assert(end <= filled);
    for (size_t at = offset, count; at < end && !error; at += count) {
        size_t skip = at % BLOCK;
        count = skip ? 0 : (end - at) / BLOCK * BLOCK;
        if (count) {
            error = blocks_read(spill, number, data + (at - offset), count, at);
        } else {
            count = min_u64(end - at, BLOCK - skip);
            error =
                blocks_read(spill, number, block, min_u64(BLOCK, filled - (at - skip)), at - skip);
            memcpy(data + (at - offset), block + skip, count);
        }
    }
    return error;
}
