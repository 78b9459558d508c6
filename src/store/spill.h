/* A temporary file in which chunks are filled once memory is spent, so that the number of writers
 * never decides where a file is cut.
 *
 * Each chunk has a slot of CHUNK_MAX bytes, which is filled in order and checked when it is read.
 * The file exists only while some slot is taken. The caller holds `lock` for every call. */
#pragma once

#include "base/error.h"

struct chunk;

enum { NO_SLOT = UINT16_MAX };

/* A zeroed one is ready. */
struct spill {
    pthread_mutex_t lock;
    int fd;
    struct spill_slot **slots; /* NULL where one is free. */
    size_t count, capacity, taken;
    int64_t resting_until;
    bool warned;
};

/* Finds a slot for `chunk`, and puts its first bytes there. False if there is none to be had. */
bool spill_take(struct spill *spill, struct chunk *chunk, const uint8_t *data, size_t size,
                uint16_t *slot);
/* Adds bytes, or zeros for NULL. If that fails, the slot keeps those that it had. */
bool spill_append(struct spill *spill, uint16_t slot, const uint8_t *data, size_t size);
int spill_read(struct spill *spill, uint16_t slot, uint8_t *data, size_t size, size_t offset);
void spill_give(struct spill *spill, uint16_t slot);
/* The chunk in a slot below `count`, or NULL. */
struct chunk *spill_owner(const struct spill *spill, size_t slot);
/* Hands out no slots for some seconds. */
void spill_rest(struct spill *spill);
