/* A disk in memory that fails calls and loses power.
 *
 * A power loss keeps what was synced. Of the rest it keeps any length, with any sectors dropped,
 * torn or full of noise, and any of the holes that were punched. The disk never allocates, so tests
 * may make allocations fail. */
#ifndef FAULTS_DISK_H
#define FAULTS_DISK_H

#include "io/io.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    DISK_FILE_MAX = 16 << 20,
    DISK_BLOCK = 4096,
    DISK_FILES = 4,
    DISK_OPENS = 8,
    DISK_NAME_MAX = 128
};

enum fault {
    FAULT_NONE,
    FAULT_DEATH, /* The process dies: this call and all later ones fail. Only changes count. */
    FAULT_IO,    /* One call gives EIO. */
    FAULT_FULL,  /* An append stops part way, and all that needs room gives ENOSPC from then on. */
    FAULT_SHORT, /* One read or append does less than asked. */
};

struct disk_file {
    char name[DISK_NAME_MAX]; /* Empty if it has none. */
    size_t size, synced;
    size_t changed;                              /* Before here, `data` and `stable` are equal. */
    bool unreadable[DISK_FILE_MAX / DISK_BLOCK]; /* Until the block is written whole. */
    uint8_t data[DISK_FILE_MAX], stable[DISK_FILE_MAX];
};

struct disk {
    struct io io;
    pthread_mutex_t lock;
    uint64_t seed;

    enum fault fault;
    uint64_t countdown; /* Calls until it strikes. */
    atomic_bool struck, sync_failed;
    atomic_bool skips_syncs;
    atomic_bool reserves_nothing; /* Only the spare is left. */
    atomic_bool may_punch, may_repair, may_resize;
    atomic_bool overwritten; /* Written bytes were cut off, or punched or changed without leave. */

    struct disk_open {
        struct disk *disk;
        struct disk_file *file; /* NULL if unused. */
        bool writes;
    } opens[DISK_OPENS];
    struct disk_file files[DISK_FILES];
};

/* Makes it empty and sound. */
void disk_reset(struct disk *disk, uint64_t seed);
void disk_set_fault(struct disk *disk, enum fault fault, uint64_t countdown);
struct disk_file *disk_find(struct disk *disk, const char *name);
/* Makes or replaces a file, all of it synced. */
struct disk_file *disk_put(struct disk *disk, const char *name, const void *data, size_t size);
/* Nothing may be open. */
void disk_lose_power(struct disk *disk);

#endif
