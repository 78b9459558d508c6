#include "fuse/loop.h"

#include "base/pool.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>

enum {
    THREADS_MAX = 48,
    HEAP_BLOCK_MAX = 2 << 20,
    HEAP_SPARE_MAX = 1 << 20,
    WAKE_SIGNAL = SIGURG, /* Makes libfuse's loop see that it was told to end. */
};

static pthread_key_t reply_space;

char *loop_reply_space(void)
{
    char *space = pthread_getspecific(reply_space);

    if (!space && (space = malloc(REQUEST_DATA_MAX)) && pthread_setspecific(reply_space, space)) {
        free(space);
        return NULL;
    }
    return space;
}

static int loop_in_parallel(struct fuse_session *session)
{
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 12)
    struct fuse_loop_config *config = fuse_loop_cfg_create();

    if (!config)
        return -ENOMEM;
    fuse_loop_cfg_set_max_threads(config, THREADS_MAX);
    int result = fuse_session_loop_mt(session, config);
    fuse_loop_cfg_destroy(config);
    return result;
#else
    /* These releases limit only the idle threads. */
    return fuse_session_loop_mt(session,
                                &(struct fuse_loop_config){.max_idle_threads = THREADS_MAX});
#endif
}

static void *serve(void *context)
{
    struct request_loop *loop = context;
    sigset_t wake;

    sigemptyset(&wake);
    sigaddset(&wake, WAKE_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &wake, NULL);
    loop->result =
        loop->in_order ? fuse_session_loop(loop->session) : loop_in_parallel(loop->session);
    /* The loop clears this mark, without which libfuse logs each late reply that is refused. */
    fuse_session_exit(loop->session);
    eventfd_write(loop->ended, 1);
    return NULL;
}

static void on_wake(int number)
{
    (void)number;
}

int loop_start(struct request_loop *loop, struct fuse_session *session, bool in_order)
{
    if (pthread_key_create(&reply_space, free))
        return fail_memory();
    /* Left alone, malloc() raises both limits with each large free(). The heap of every thread then
     * keeps room for the largest thing that it ever held, such as the archive's whole index. */
    mallopt(M_MMAP_THRESHOLD, HEAP_BLOCK_MAX);
    mallopt(M_TRIM_THRESHOLD, HEAP_SPARE_MAX);
    sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = on_wake}, NULL);
    *loop = (struct request_loop){session, in_order, .ended = eventfd(0, EFD_CLOEXEC)};
    if (loop->ended < 0)
        return fail(-EMFILE, "too many open files");
    int error = thread_start(&loop->thread, serve, loop);
    if (error)
        close(loop->ended);
    return error;
}

int loop_stop(struct request_loop *loop)
{
    fuse_session_exit(loop->session);
    /* A signal that comes just before the loop starts to wait is lost, so repeat it. */
    do
        pthread_kill(loop->thread, WAKE_SIGNAL);
    while (poll(&(struct pollfd){.fd = loop->ended, .events = POLLIN}, 1, 1) < 1);
    pthread_join(loop->thread, NULL);
    close(loop->ended);
    /* An unmount gives this, and not ENODEV, to a read that had just taken a request. */
    if (!loop->result || abs(loop->result) == ECONNABORTED)
        return 0;
    return fail(-EIO, "cannot take requests from /dev/fuse: %s", error_name(abs(loop->result)));
}
