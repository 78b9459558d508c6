/* Keeps the writer's lock from children. The lock belongs to the open file, which fork() shares, so
 * a data loader's worker would otherwise hold it after its parent had died. */
#include "io/private.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list writers = {&writers, &writers}; /* lock */
static int register_error;

static void writers_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void writers_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static void writers_drop(void)
{
    while (!list_empty(&writers)) {
        struct system_file *file = CONTAINER_OF(list_pop(&writers), struct system_file, link);
        close(file->fd);
        file->fd = -1;
    }
    writers_unlock();
}

static void handlers_register(void)
{
    register_error = -pthread_atfork(writers_lock, writers_unlock, writers_drop);
}

int fork_postpone(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, handlers_register);
    if (!register_error)
        writers_lock();
    return register_error;
}

void fork_allow(struct system_file *writer)
{
    if (writer)
        list_append(&writers, &writer->link);
    writers_unlock();
}

void fork_forget(struct system_file *writer)
{
    writers_lock();
    list_remove(&writer->link);
    writers_unlock();
}
