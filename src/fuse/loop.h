/* The threads that take requests from the kernel.
 *
 * One more starts whenever all are busy, so writers that wait for room do not hold readers up.
 * Unlike libfuse's loop, this one bounds its memory with every version of the library: each thread
 * has one buffer, for the request and for the reply. */
#pragma once

#include "fuse/adapter.h"

struct request_loop;

/* Answers FUSE_INIT, and starts serving a mounted session. */
int loop_start(struct adapter *adapter, struct request_loop **loop);
/* A descriptor that turns readable when the kernel has ended the session. */
int loop_ended(const struct request_loop *loop);
/* Finishes the requests that are being served, and frees. Fails if the connection did. */
int loop_stop(struct request_loop *loop);

/* REQUEST_DATA_MAX bytes for the reply to this thread's request, which must carry no data. */
char *loop_reply_space(void);

/* init_compat.c: answers the session's first request. */
int handshake_answer(struct adapter *adapter, const struct fuse_buf *request);
