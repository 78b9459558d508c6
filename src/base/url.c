#include "base/url.h"

#include "base/text.h"

static bool is_http(const char *text)
{
    return text_starts_with(text, "http://") || text_starts_with(text, "https://");
}

bool path_is_url(const char *path)
{
    return is_http(path) || text_starts_with(path, "s3://") || text_starts_with(path, URL_UNSENT);
}

static void text_cut(char *from, const char *to)
{
    memmove(from, to, strlen(to) + 1);
}

void url_redact(char *text)
{
    for (char *url = text; (url = strstr(url, "http")); url++) {
        if (!is_http(url))
            continue;
        char *host = strchr(url, '/') + 2, *user_end = memrchr(host, '@', strcspn(host, "/? "));
        if (user_end)
            text_cut(host, user_end + 1);
        char *query = host + strcspn(host, "? "), *end = query + strcspn(query, " ");
        /* The sentence around it keeps its punctuation. */
        text_cut(query, end - (end > query && *end && strchr(":;,", end[-1])));
    }
}
