#include "mappings.h"

#include "../sanitizers.h"
#include "base/util.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#if UNDER_ASAN
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#endif

void *__real_mmap64(void *at, size_t size, int access, int flags, int fd, off_t from);
void *__wrap_mmap64(void *at, size_t size, int access, int flags, int fd, off_t from);
int __real_munmap(void *start, size_t size);
int __wrap_munmap(void *start, size_t size);

bool (*mapping_fails)(void);

/* One is reused only at its exact size, and with what it last held, as a pool's spare block is.
 * While it is idle, AddressSanitizer reports any use of it. */
static struct mapping {
    void *start;
    size_t size;
    bool idle;
} mappings[64];
static size_t count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void *__wrap_mmap64(void *at, size_t size, int access, int flags, int fd, off_t from)
{
    void *start = NULL;

    if (mapping_fails && mapping_fails()) {
        errno = ENOMEM;
        return MAP_FAILED;
    }
    if (flags != (MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE))
        return __real_mmap64(at, size, access, flags, fd, from);
    pthread_mutex_lock(&lock);
    for (struct mapping *kept = mappings; kept < mappings + count && !start; kept++) {
        if (kept->idle && kept->size == size) {
            kept->idle = false;
            start = kept->start;
            ASAN_UNPOISON_MEMORY_REGION(start, size);
        }
    }
    if (!start) {
        start = __real_mmap64(at, size, access, flags, fd, from);
        if (start != MAP_FAILED && count < COUNT_OF(mappings))
            mappings[count++] = (struct mapping){.start = start, .size = size};
    }
    pthread_mutex_unlock(&lock);
    return start;
}

int __wrap_munmap(void *start, size_t size)
{
    bool found = false;

    pthread_mutex_lock(&lock);
    for (struct mapping *kept = mappings; kept < mappings + count && !found; kept++) {
        found = kept->start == start;
        if (found) {
            if (kept->idle || kept->size != size)
                abort();
            kept->idle = true;
            ASAN_POISON_MEMORY_REGION(start, size);
        }
    }
    pthread_mutex_unlock(&lock);
    return found ? 0 : __real_munmap(start, size);
}
