#include "fuse/loop.h"

#include "base/pool.h"

#include <signal.h>
#include <sys/eventfd.h>

enum {
    THREADS_MAX = 48,
    HEADER_ROOM = 4096,
    BUFFER_SIZE = HEADER_ROOM + REQUEST_DATA_MAX,
    WAKE_SIGNAL = SIGURG, /* Interrupts a thread that waits for a request. */
};

struct loop_server {
    struct request_loop *loop;
    pthread_t thread;
    char *buffer;
    atomic_bool done;
};

struct request_loop {
    struct adapter *adapter;
    int ended;
    atomic_uint idle;
    atomic_bool stopping; /* Set under the lock, after which no thread starts. */

    pthread_mutex_t lock;
    struct failure failure;                  /* lock */
    unsigned count;                          /* lock */
    struct loop_server servers[THREADS_MAX]; /* lock */
};

static _Thread_local char *reply_space;

char *loop_reply_space(void)
{
    assert(reply_space);
    return reply_space;
}

/* Gives -EINTR if it is worth another try, and -ENODEV once unmounted. */
static int receive(struct request_loop *loop, char *buffer, struct fuse_buf *request)
{
    ssize_t size = read(fuse_session_fd(loop->adapter->session), buffer, BUFFER_SIZE);
    int number = errno;

    *request = (struct fuse_buf){.mem = buffer, .size = (size_t)size};
    if (size > 0)
        return 0;
    if (size == 0 || number == ENODEV || number == ECONNABORTED)
        return fail(-ENODEV, "the kernel closed the connection");
    if (number == EINTR || number == EAGAIN || number == ENOENT)
        return -EINTR;
    return fail(-number, "cannot read from /dev/fuse: %s", error_name(number));
}

static void *serve(void *context);

static int server_add(struct request_loop *loop)
{
    int error = 0;

    pthread_mutex_lock(&loop->lock);
    if (!loop->stopping && loop->count < THREADS_MAX) {
        struct loop_server *server = &loop->servers[loop->count];
        server->loop = loop;
        server->buffer = malloc(BUFFER_SIZE);
        loop->idle++;
        error = server->buffer ? thread_start(&server->thread, serve, server) : fail_memory();
        if (error) {
            loop->idle--;
            free(server->buffer);
        } else {
            loop->count++;
        }
    }
    pthread_mutex_unlock(&loop->lock);
    return error;
}

static void *serve(void *context)
{
    struct loop_server *server = context;
    struct request_loop *loop = server->loop;
    struct fuse_buf request;
    sigset_t wake;
    int error = 0;

    sigemptyset(&wake);
    sigaddset(&wake, WAKE_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &wake, NULL);
    reply_space = server->buffer + HEADER_ROOM;
    while (!loop->stopping && (!error || error == -EINTR)) {
        error = receive(loop, server->buffer, &request);
        if (error)
            continue;
        /* A failure is ignored: the existing threads go on serving. */
        if (--loop->idle == 0)
            server_add(loop);
        fuse_session_process_buf(loop->adapter->session, &request);
        loop->idle++;
    }
    pthread_mutex_lock(&loop->lock);
    if (error != -EINTR && error != -ENODEV)
        failure_keep(&loop->failure, error);
    pthread_mutex_unlock(&loop->lock);
    /* Otherwise libfuse logs an error for each reply that the closed connection refuses. */
    if (error == -ENODEV)
        fuse_session_exit(loop->adapter->session);
    eventfd_write(loop->ended, 1);
    server->done = true;
    return NULL;
}

static int answer_init(struct request_loop *loop)
{
    char *buffer = malloc(BUFFER_SIZE);
    struct fuse_buf request;
    int error = buffer ? -EINTR : fail_memory();

    while (error == -EINTR)
        error = receive(loop, buffer, &request);
    if (!error)
        error = handshake_answer(loop->adapter, &request);
    free(buffer);
    return error;
}

static void on_wake(int number)
{
    (void)number;
}

int loop_start(struct adapter *adapter, struct request_loop **result)
{
    struct request_loop *loop = calloc(1, sizeof *loop);

    if (!loop)
        return fail_memory();
    sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = on_wake}, NULL);
    pthread_mutex_init(&loop->lock, NULL);
    loop->adapter = adapter;
    loop->ended = eventfd(0, EFD_CLOEXEC);
    int error = loop->ended < 0 ? fail(-EMFILE, "too many open files") : answer_init(loop);
    if (!error)
        error = server_add(loop);
    if (error)
        loop_stop(loop);
    else
        *result = loop;
    return error;
}

int loop_ended(const struct request_loop *loop)
{
    return loop->ended;
}

int loop_stop(struct request_loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    loop->stopping = true;
    pthread_mutex_unlock(&loop->lock);
    for (unsigned i = 0; i < loop->count; i++) {
        struct loop_server *server = &loop->servers[i];
        /* A signal that comes just before the thread starts to wait is lost, so repeat it. */
        while (!server->done) {
            pthread_kill(server->thread, WAKE_SIGNAL);
            usleep(500);
        }
        pthread_join(server->thread, NULL);
        free(server->buffer);
    }
    int error = failure_raise(&loop->failure);
    if (loop->ended >= 0)
        close(loop->ended);
    free(loop);
    return error;
}
