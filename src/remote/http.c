#include "remote/http.h"

#include "base/path.h"
#include "base/text.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <dlfcn.h>

#ifndef LIBCURL /* The wheel has its own, under another name. */
#define LIBCURL "libcurl.so.4"
#endif

enum { SIGNS_FROM = 0x075700, CONNECT_SECONDS = 10, REDIRECTS_MAX = 8, BUFFER_SIZE = 256 << 10 };
enum { IDLE_MAX = 64 };

/* clang-format off */
#define CURL_FUNCTIONS(each) \
    each(global_init) each(version_info) each(free) each(slist_append) each(slist_free_all) \
    each(easy_init) each(easy_cleanup) each(easy_reset) each(easy_setopt) each(easy_perform) \
    each(easy_getinfo) each(easy_strerror) each(easy_escape)
/* clang-format on */

#define CURL_DECLARE(name) __typeof__(curl_##name) *(name);
#define CURL_FIND(name) *(void **)&curl.name = dlsym(library, "curl_" #name);

static struct {
    CURL_FUNCTIONS(CURL_DECLARE)
    struct failure failure;
} curl;

/* Handles with their connections, which threads take in turn. Each holds three descriptors or so,
 * and a mount may merge many URLs, so all archives share them. */
static struct {
    pthread_mutex_t lock; /* Guards the rest. */
    CURL *handles[IDLE_MAX];
    size_t count, users;
} idle = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void idle_lock(void)
{
    pthread_mutex_lock(&idle.lock);
}

static void idle_unlock(void)
{
    pthread_mutex_unlock(&idle.lock);
}

/* A child must neither use its parent's connections nor shut them down. */
static void idle_forget(void)
{
    idle.count = 0;
    idle_unlock();
}

static CURL *handle_take(void)
{
    idle_lock();
    CURL *handle = idle.count ? idle.handles[--idle.count] : curl.easy_init();
    idle_unlock();
    return handle;
}

static void handle_give(CURL *handle)
{
    idle_lock();
    bool kept = idle.count < IDLE_MAX;
    if (kept)
        idle.handles[idle.count++] = handle;
    idle_unlock();
    if (!kept)
        curl.easy_cleanup(handle);
}

static void libcurl_load(void)
{
    void *library = dlopen(LIBCURL, RTLD_NOW);

    if (!library) {
        failure_keep(&curl.failure,
                     fail(-ELIBACC, "%s; install libcurl (libcurl4 on Debian)", dlerror()));
        return;
    }
    CURL_FUNCTIONS(CURL_FIND)
    if (curl.global_init(CURL_GLOBAL_DEFAULT))
        failure_keep(&curl.failure, fail(-ELIBBAD, "libcurl does not start"));
    else if (pthread_atfork(idle_lock, idle_unlock, idle_forget))
        failure_keep(&curl.failure, fail_memory());
}

/* A libcurl that came in a wheel does not know where this system keeps them. */
static const char *system_certificates(void)
{
    static const char *const files[] = {"/etc/ssl/certs/ca-certificates.crt",
                                        "/etc/pki/tls/certs/ca-bundle.crt",
                                        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};

    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (access(files[i], R_OK) == 0)
            return files[i];
    return NULL;
}

int http_start(struct http *http, bool signs)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, libcurl_load);
    if (curl.failure.code)
        return failure_raise(&curl.failure);
    const curl_version_info_data *version = curl.version_info(CURLVERSION_FIRST);
    if (signs && version->version_num < SIGNS_FROM)
        return fail(-ELIBBAD,
                    "libcurl signs for S3 from 7.87 on, and this is %s; install a newer one, or "
                    "the wheel of epochfs, which has its own",
                    version->version);
    if (!http->certificates)
        http->certificates = system_certificates();
    http->started = true;
    idle_lock();
    idle.users++;
    idle_unlock();
    return 0;
}

void http_end(struct http *http)
{
    idle_lock();
    idle.users -= http->started;
    while (!idle.users && idle.count)
        curl.easy_cleanup(idle.handles[--idle.count]);
    idle_unlock();
}

void http_escape(struct buffer *url, const char *text, bool keep_slashes)
{
    for (size_t size; *text; text += size) {
        size = keep_slashes ? strcspn(text, "/") : strlen(text);
        char *escaped = size ? curl.easy_escape(NULL, text, (int)size) : NULL;
        url->failed |= size && !escaped;
        buffer_printf(url, "%s", escaped ? escaped : "/");
        curl.free(escaped);
        size += !size;
    }
}

/* ---- A transfer ---- */

struct transfer {
    struct http *http;
    const struct http_request *request;
    struct http_response *response;
    struct curl_slist *headers;
    size_t sent;
    struct failure failure; /* On this side. */
};

/* Copies the value, if this is that header. */
static bool header_take(const char *line, const char *name, char *value, size_t capacity)
{
    size_t size = strlen(name);

    if (strncasecmp(line, name, size) != 0 || line[size] != ':')
        return false;
    line += size + 1 + strspn(line + size + 1, " \t");
    snprintf(value, capacity, "%.*s", (int)strcspn(line, "\r\n"), line);
    return true;
}

static size_t on_header(const char *data, size_t one, size_t size, void *context)
{
    struct http_response *response = ((struct transfer *)context)->response;
    char line[2 * ETAG_MAX], value[HTTP_WORD_MAX];

    snprintf(line, sizeof line, "%.*s", (int)size, data);
    if (text_starts_with(line, "HTTP/")) { /* Only the revision outlasts a redirect. */
        memcpy(value, response->revision, sizeof value);
        *response = (struct http_response){.status = strtol(strchrnul(line, ' '), NULL, 10)};
        memcpy(response->revision, value, sizeof value);
    }
    header_take(line, "etag", response->etag, sizeof response->etag);
    header_take(line, "last-modified", response->modified, sizeof response->modified);
    header_take(line, "x-amz-bucket-region", response->region, sizeof response->region);
    header_take(line, "x-repo-commit", response->revision, sizeof response->revision);
    if (header_take(line, "content-length", value, sizeof value) && !response->ranged)
        response->total = strtoull(value, NULL, 10);
    if (header_take(line, "content-range", value, sizeof value) && strchr(value, '/')) {
        response->ranged = true;
        response->first = strtoull(strchrnul(value, ' '), NULL, 10);
        response->total = strtoull(strchr(value, '/') + 1, NULL, 10);
    }
    return one * size;
}

static size_t on_body(const char *data, size_t one, size_t size, void *context)
{
    struct transfer *transfer = context;
    const struct http_request *request = transfer->request;
    struct http_response *response = transfer->response;
    size_t kept = strlen(response->complaint);

    if (response->status / 100 != 2)
        snprintf(response->complaint + kept, sizeof response->complaint - kept, "%.*s", (int)size,
                 data);
    else if (request->sink)
        failure_keep(&transfer->failure,
                     request->sink(request->context, response, (const uint8_t *)data, size));
    response->received += size;
    return transfer->failure.code ? 0 : one * size;
}

static size_t on_send(char *data, size_t one, size_t room, void *context)
{
    struct transfer *transfer = context;
    const struct http_body *body = transfer->request->body;
    size_t size = min_u64(one * room, body->size - transfer->sent);

    if (body->data) {
        memcpy(data, body->data + transfer->sent, size);
    } else if (pread(body->fd, data, size, (off_t)transfer->sent) != (ssize_t)size) {
        failure_keep(&transfer->failure, fail(-EIO, "the spool cannot be read"));
        return CURL_READFUNC_ABORT;
    }
    transfer->sent += size;
    return size;
}

/* libcurl sends a body again if the server had closed an idle connection. */
static int on_rewind(void *context, curl_off_t offset, int origin)
{
    ((struct transfer *)context)->sent = (size_t)offset;
    return origin == SEEK_SET ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_CANTSEEK;
}

static int on_progress(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    return ((struct transfer *)context)->http->stopping;
}

static int on_socket(void *context, curl_socket_t fd, curlsocktype purpose)
{
    (void)context, (void)purpose;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return CURL_SOCKOPT_OK;
}

/* Adds nothing for a value that is NULL or empty. */
static void header_add(struct transfer *transfer, const char *name, const char *value)
{
    char line[AWS_TOKEN_MAX + HTTP_WORD_MAX];

    if (!value || !*value)
        return;
    snprintf(line, sizeof line, "%s: %s", name, value);
    struct curl_slist *longer = curl.slist_append(transfer->headers, line);
    if (longer)
        transfer->headers = longer;
    else
        failure_keep(&transfer->failure, fail_memory());
}

static void body_prepare(CURL *handle, struct transfer *transfer)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const struct http_body *body = transfer->request->body;
    char crc[] = "......==";

    /* In base 64. With it the store refuses bytes that changed on their way. */
    for (int i = 0; i < 6; i++)
        crc[i] = digits[(uint64_t)body->crc << 4 >> (30 - 6 * i) & 63];
    header_add(transfer, "x-amz-checksum-crc32", crc);
    curl.easy_setopt(handle, CURLOPT_UPLOAD, 1L);
    curl.easy_setopt(handle, CURLOPT_INFILESIZE_LARGE, (curl_off_t)body->size);
    curl.easy_setopt(handle, CURLOPT_UPLOAD_BUFFERSIZE, (long)BUFFER_SIZE);
    curl.easy_setopt(handle, CURLOPT_EXPECT_100_TIMEOUT_MS, 0L); /* It would cost a round trip. */
    curl.easy_setopt(handle, CURLOPT_READFUNCTION, on_send);
    curl.easy_setopt(handle, CURLOPT_READDATA, transfer);
    curl.easy_setopt(handle, CURLOPT_SEEKFUNCTION, on_rewind);
    curl.easy_setopt(handle, CURLOPT_SEEKDATA, transfer);
}

/* libcurl sends neither kind of credentials on to another host. */
static void credentials_prepare(CURL *handle, struct transfer *transfer)
{
    const struct http_request *request = transfer->request;
    char scope[2 * AWS_WORD_MAX];

    if (request->bearer) {
        curl.easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl.easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, request->bearer);
    }
    if (!request->credentials || !*request->credentials->key)
        return;
    snprintf(scope, sizeof scope, "aws:amz:%s:s3", request->region);
    curl.easy_setopt(handle, CURLOPT_AWS_SIGV4, scope);
    curl.easy_setopt(handle, CURLOPT_USERNAME, request->credentials->key);
    curl.easy_setopt(handle, CURLOPT_PASSWORD, request->credentials->secret);
    header_add(transfer, "x-amz-content-sha256", "UNSIGNED-PAYLOAD");
    header_add(transfer, "x-amz-security-token", request->credentials->token);
}

static void transfer_prepare(CURL *handle, struct transfer *transfer)
{
    const struct http_request *request = transfer->request;
    bool secure = text_starts_with(request->url, "https:");
    char range[48];

    curl.easy_setopt(handle, CURLOPT_URL, request->url);
    curl.easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request->method);
    curl.easy_setopt(handle, CURLOPT_USERAGENT, "epochfs/" PACKAGE_VERSION);
    curl.easy_setopt(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl.easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(handle, CURLOPT_FOLLOWLOCATION, (long)request->follows);
    curl.easy_setopt(handle, CURLOPT_MAXREDIRS, (long)REDIRECTS_MAX);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* Its successor needs libcurl 7.85. */
    curl.easy_setopt(handle, CURLOPT_PROTOCOLS, CURLPROTO_HTTPS | (secure ? 0L : CURLPROTO_HTTP));
#pragma GCC diagnostic pop
    if (transfer->http->certificates)
        curl.easy_setopt(handle, CURLOPT_CAINFO, transfer->http->certificates);
    curl.easy_setopt(handle, CURLOPT_CONNECTTIMEOUT,
                     (long)min_u64(CONNECT_SECONDS, (uint64_t)transfer->http->stall_seconds));
    curl.easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl.easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, transfer->http->stall_seconds);
    curl.easy_setopt(handle, CURLOPT_BUFFERSIZE, (long)BUFFER_SIZE);
    curl.easy_setopt(handle, CURLOPT_SOCKOPTFUNCTION, on_socket);
    curl.easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
    curl.easy_setopt(handle, CURLOPT_HEADERDATA, transfer);
    curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
    curl.easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
    curl.easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl.easy_setopt(handle, CURLOPT_XFERINFODATA, transfer);
    curl.easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, request->offset,
             request->offset + request->size - 1);
    curl.easy_setopt(handle, CURLOPT_RANGE, request->size ? range : NULL);
    header_add(transfer, "if-match", request->if_match);
    header_add(transfer, "if-none-match", request->if_none_match);
    if (request->body)
        body_prepare(handle, transfer);
    credentials_prepare(handle, transfer);
    curl.easy_setopt(handle, CURLOPT_HTTPHEADER, transfer->headers);
}

static int transfer_failed(CURLcode code, const char *detail)
{
    const char *cause = *detail ? detail : curl.easy_strerror(code);

    switch (code) {
    case CURLE_OUT_OF_MEMORY:
        return fail_memory();
    case CURLE_ABORTED_BY_CALLBACK:
        return fail(-ECANCELED, "it is being closed");
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return fail(-EKEYREJECTED, "%s; name the certificates to trust in SSL_CERT_FILE", cause);
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_TOO_MANY_REDIRECTS:
        return fail(-EREMOTEIO, "%s", cause);
    default:
        return fail(-EAGAIN, "%s", cause);
    }
}

static int transfer_run(CURL *handle, struct transfer *transfer)
{
    char detail[CURL_ERROR_SIZE] = "", *url = NULL;
    long redirects = 0;

    transfer_prepare(handle, transfer);
    curl.easy_setopt(handle, CURLOPT_ERRORBUFFER, detail);
    CURLcode code = transfer->failure.code ? CURLE_OK : curl.easy_perform(handle);
    curl.easy_getinfo(handle, CURLINFO_REDIRECT_COUNT, &redirects);
    if (!code && redirects && !curl.easy_getinfo(handle, CURLINFO_EFFECTIVE_URL, &url))
        transfer->response->redirected = strdup(url);
    curl.easy_reset(handle);
    curl.slist_free_all(transfer->headers);
    if (transfer->failure.code)
        return failure_raise(&transfer->failure);
    /* A store may refuse an upload, and hang up while that is still being sent. */
    return code && !(transfer->request->body && transfer->response->status >= 300)
               ? transfer_failed(code, detail)
               : 0;
}

int http_perform(struct http *http, const struct http_request *request,
                 struct http_response *response)
{
    struct transfer transfer = {.http = http, .request = request, .response = response};

    *response = (struct http_response){0};
    if (http->stopping)
        return transfer_failed(CURLE_ABORTED_BY_CALLBACK, "");
    CURL *handle = handle_take();
    if (!handle)
        return fail_memory();
    int error = transfer_run(handle, &transfer);
    handle_give(handle);
    return error;
}
