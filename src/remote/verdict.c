/* What a server's answer means, in words that tell the user what to do. Of its body only the code
 * and the region are ever shown, since the rest may quote a key or a token. */
#include "base/text.h"
#include "remote/client.h"

#define KEYS_ADVICE "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile"

static const struct known_code {
    const char *codes; /* Each has a space before and after it. */
    int error;
    bool renew;
    const char *cause;
} known_codes[] = {
    {" NoSuchBucket InvalidBucketName ", -ENXIO, false,
     "the bucket does not exist; make it, or check its name and AWS_ENDPOINT_URL"},
    {" RequestTimeTooSkewed ", -ETIME, false,
     "this machine's clock is too far from the store's; set the clock"},
    {" InvalidAccessKeyId InvalidToken InvalidTokenId ", -EACCES, true,
     "the store does not know this access key or token; " KEYS_ADVICE},
    {" SignatureDoesNotMatch ", -EACCES, true, "the secret key is wrong; " KEYS_ADVICE},
    {" ExpiredToken TokenRefreshRequired ", -EAGAIN, true,
     "the credentials have expired; renew those of the profile, or give it a credential_process"},
    {" SlowDown ", -EAGAIN, false, "the store is throttling requests"},
    {" RequestTimeout IncompleteBody BadDigest XAmzContentChecksumMismatch "
     "ConditionalRequestConflict OperationAborted ",
     -EAGAIN, false, "the upload did not arrive"},
};

/* Copies what follows an XML tag, if that is one plain word and no secret of the request. */
static void element_take(const struct http_request *request, const char *text, const char *tag,
                         char word[HTTP_WORD_MAX])
{
    const struct aws_credentials *keys = request->credentials;
    const char *start = strstr(text, tag);

    start = start ? start + strlen(tag) : "";
    snprintf(word, HTTP_WORD_MAX, "%.*s", (int)strcspn(start, "<"), start);
    if (!text_is_word(word) ||
        (keys && (strcmp(keys->secret, word) == 0 || text_starts_with(keys->token, word))))
        word[0] = '\0';
}

static int region_check(const struct client *client, const struct http_request *request,
                        const struct http_response *response, const char *code)
{
    char region[HTTP_WORD_MAX];

    if (!client->is_s3 || (response->status / 100 != 3 && !strstr(code, "Region") &&
                           strcmp(code, "AuthorizationHeaderMalformed") != 0))
        return 0;
    element_take(request, response->complaint, "<Region>", region);
    if (!*region || strcmp(region, client->profile.region) == 0)
        element_take(request, response->region, "", region);
    if (*region && strcmp(region, client->profile.region) != 0)
        return fail(-EREMOTE, "the bucket is in the region %s, not %s; set AWS_REGION=%s", region,
                    client->profile.region, region);
    return fail(-EREMOTE, "the bucket is not in the region %s at this endpoint; check AWS_REGION",
                client->profile.region);
}

static int access_refused(const struct client *client, const struct http_request *request,
                          long status)
{
    if (!client->is_s3)
        return fail(-EACCES,
                    "the server refuses access (HTTP %ld); check the URL, and for Hugging Face "
                    "HF_TOKEN",
                    status);
    if (!*request->credentials->key)
        return fail(-EACCES, "the store wants credentials, and none were found; set "
                             "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE");
    return fail(-EACCES,
                "the store refuses this key a %s (HTTP %ld); it needs s3:GetObject and "
                "s3:ListBucket, and to write s3:PutObject and s3:DeleteObject",
                request->method, status);
}

int response_judge(const struct client *client, const struct http_request *request,
                   const struct http_response *response, bool *renew)
{
    char code[HTTP_WORD_MAX], spaced[HTTP_WORD_MAX + 2];
    long status = response->status;

    if (status / 100 == 2 || status == HTTP_NOT_MODIFIED || status == HTTP_CONDITION_FAILED ||
        status == HTTP_NO_SUCH_RANGE)
        return 0;
    element_take(request, response->complaint, "<Code>", code);
    snprintf(spaced, sizeof spaced, " %s ", code);
    for (const struct known_code *known = known_codes;
         client->is_s3 && known < known_codes + COUNT_OF(known_codes); known++) {
        *renew = known->renew;
        if (strstr(known->codes, spaced))
            return fail(known->error, "%s (%s)", known->cause, code);
    }
    *renew = status == 401 || status == 403;
    if (*renew)
        return access_refused(client, request, status);
    /* A store always gives a code. A gateway whose store is down may answer 404 without one. */
    if (status == 404 && client->is_s3 && !*code)
        return fail(-EAGAIN, "the server answers HTTP 404 as no S3 store does; check "
                             "AWS_ENDPOINT_URL");
    if (status == 404 || status == 410)
        return fail(-ENOENT, "there is no such object; check the URL");
    int error = region_check(client, request, response, code);
    if (error)
        return error;
    bool passing = status == 408 || status == 429 || (status >= 500 && status != 501);
    return fail(passing ? -EAGAIN : -EREMOTEIO, "the server answers a %s with HTTP %ld%s%s",
                request->method, status, *code ? " " : "", code);
}

int response_check_range(const struct http_response *response, uint64_t offset, uint64_t size)
{
    if (response->ranged ? response->first == offset && response->total
                         : !offset && response->total && response->total <= size)
        return 0;
    return fail(-EOPNOTSUPP, "the server ignores requests for a range of bytes; download the "
                             "archive, or put it on another server");
}
