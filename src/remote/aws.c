#include "remote/aws.h"

#include "base/error.h"
#include "base/spawn.h"
#include "base/text.h"
#include "base/units.h"
#include "remote/settings.h"

#include <jansson.h>

#define BLANKS " \t\r\n"

/* Cuts the blanks off both ends. */
static char *trimmed(char *text)
{
    size_t size = strlen(text += strspn(text, BLANKS));

    while (size && strchr(BLANKS, text[size - 1]))
        text[--size] = '\0';
    return text;
}

/* The config file puts the word "profile" before each name but "default". */
static bool section_matches(char *title, const char *name)
{
    title = trimmed(strsep(&title, "]"));
    return strcmp(text_starts_with(title, "profile ") ? trimmed(strchr(title, ' ')) : title,
                  name) == 0;
}

/* Sets `value` if the profile has the key in this file. Tells whether the file has the profile. */
static bool file_look_up(const char *path, const char *name, const char *key, char *value,
                         size_t capacity)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t room = 0, nested = SIZE_MAX; /* Lines indented further belong to the key above. */
    bool inside = false, found = false;

    while (file && getline(&line, &room, file) > 0) {
        size_t indent = strspn(line, " \t");
        char *rest = trimmed(line);
        if (!*rest || strchr("#;", *rest) || indent > nested)
            continue;
        nested = *rest == '[' ? SIZE_MAX : indent;
        if (*rest == '[')
            found |= inside = section_matches(rest + 1, name);
        else if (inside && strcasecmp(trimmed(strsep(&rest, "=")), key) == 0 && rest)
            snprintf(value, capacity, "%s", trimmed(rest));
    }
    free(line);
    if (file)
        fclose(file);
    return found;
}

/* Takes the first of two variables that is set, or else the key in the config file. */
static void setting_find(const struct aws_profile *profile, const char *first, const char *second,
                         const char *key, char *value, size_t capacity)
{
    const char *given = variable(first) ? variable(first) : variable(second);

    if (given)
        snprintf(value, capacity, "%s", given);
    else
        file_look_up(profile->config, profile->name, key, value, capacity);
}

int aws_profile_load(struct aws_profile *profile)
{
    const char *name = variable("AWS_PROFILE");
    char none[1];

    *profile = (struct aws_profile){.region = "us-east-1"};
    snprintf(profile->name, sizeof profile->name, "%s", name ? name : "default");
    /* Where there is no home folder, variables alone must do. */
    if (home_path("AWS_CONFIG_FILE", ".aws/config", NULL, profile->config))
        profile->config[0] = '\0';
    if (home_path("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials", NULL, profile->credentials))
        profile->credentials[0] = '\0';
    if (name && !file_look_up(profile->config, name, "", none, sizeof none) &&
        !file_look_up(profile->credentials, name, "", none, sizeof none))
        return fail(-EINVAL, "AWS_PROFILE is %s, and neither %s nor %s has such a profile", name,
                    profile->config, profile->credentials);
    setting_find(profile, "AWS_REGION", "AWS_DEFAULT_REGION", "region", profile->region,
                 sizeof profile->region);
    setting_find(profile, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "endpoint_url",
                 profile->endpoint, sizeof profile->endpoint);
    setting_find(profile, "AWS_CA_BUNDLE", "SSL_CERT_FILE", "ca_bundle", profile->certificates,
                 sizeof profile->certificates);
    if (!text_is_word(profile->region))
        return fail(-EINVAL, "the region may have only letters, digits and dashes; set AWS_REGION");
    return 0;
}

static void credentials_set(struct aws_credentials *credentials, const char *key,
                            const char *secret, const char *token)
{
    snprintf(credentials->key, sizeof credentials->key, "%s", key);
    snprintf(credentials->secret, sizeof credentials->secret, "%s", secret ? secret : "");
    snprintf(credentials->token, sizeof credentials->token, "%s", token ? token : "");
}

/* Neither the command nor its output goes into a message, as both may hold secrets. */
static int process_ask(const struct aws_profile *profile, const char *command,
                       struct aws_credentials *credentials)
{
    const char *key, *secret;
    json_t *answer = NULL;
    struct buffer output = {0};

    int result = spawn_capture((const char *[]){"/bin/sh", "-c", command, NULL}, 1, &output);
    if (!result)
        answer = json_loadb((const char *)output.data, output.size, 0, NULL);
    if (!json_unpack(answer, "{s:s, s:s}", "AccessKeyId", &key, "SecretAccessKey", &secret)) {
        const char *expiry = json_string_value(json_object_get(answer, "Expiration"));
        credentials_set(credentials, key, secret,
                        json_string_value(json_object_get(answer, "SessionToken")));
        if (expiry && parse_time(expiry, &credentials->expiry))
            credentials->expiry = 0; /* The store will tell. */
    } else if (result >= 0) {
        result = fail(-EACCES, "the credential_process of the profile %s %s; run it to see why",
                      profile->name, result ? "failed" : "printed no credentials");
    }
    json_decref(answer);
    buffer_free(&output);
    return result;
}

static bool keys_look_up(const char *path, const char *name, struct aws_credentials *to)
{
    file_look_up(path, name, "aws_access_key_id", to->key, sizeof to->key);
    file_look_up(path, name, "aws_secret_access_key", to->secret, sizeof to->secret);
    file_look_up(path, name, "aws_session_token", to->token, sizeof to->token);
    return *to->key;
}

int aws_credentials_load(const struct aws_profile *profile, struct aws_credentials *credentials)
{
    char command[PATH_MAX] = "";
    int error = 0;

    *credentials = (struct aws_credentials){0};
    if (variable("AWS_ACCESS_KEY_ID")) {
        credentials_set(credentials, variable("AWS_ACCESS_KEY_ID"),
                        variable("AWS_SECRET_ACCESS_KEY"), variable("AWS_SESSION_TOKEN"));
    } else if (!keys_look_up(profile->credentials, profile->name, credentials)) {
        file_look_up(profile->config, profile->name, "credential_process", command, sizeof command);
        file_look_up(profile->credentials, profile->name, "credential_process", command,
                     sizeof command);
        if (*command)
            error = process_ask(profile, command, credentials);
        else
            keys_look_up(profile->config, profile->name, credentials);
    }
    if (!error && *credentials->key && !*credentials->secret)
        return fail(-EACCES, "the access key has no secret; set AWS_SECRET_ACCESS_KEY too");
    if (!error && (strpbrk(credentials->key, BLANKS) || strpbrk(credentials->token, BLANKS)))
        return fail(-EACCES, "the access key or the session token has a blank in it");
    return error;
}
