/* Features: what an archive uses beyond format version 1.
 *
 * The header is never rewritten, so the log states them. A feature is committed before anything
 * that needs it, and every later index repeats it, so each replay meets it. Release 1.0.0 refuses
 * the change that states one, as it refuses every change that it does not know. */
#include "log/private.h"

enum { SHOWN_NAME_MAX = 64 };

/* To add a feature: give it a row here and in epochfs(5), and call log_use_feature() before writing
 * the first record or change that needs it. */
const struct feature features_known[] = {
    {FEATURE_PATTERN, .readable = true},
    {FEATURE_PARITY, .readable = true},
    {FEATURE_CODEC2, .readable = false},
    /* It also covers a sparse delta within a cast. */
    {FEATURE_CAST, .readable = false},
    {FEATURE_THIN, .readable = false},
    {0},
};

/* The row of the feature with this name, or -1. */
static int feature_find(const struct log *log, struct cursor name)
{
    const struct feature *known = log->options.features;

    for (int row = 0; known[row].name; row++) {
        assert(row < 64); /* Each has a bit in log->features. */
        if (strlen(known[row].name) == name.left && !memcmp(known[row].name, name.data, name.left))
            return row;
    }
    return -1;
}

static void feature_put(struct buffer *out, const struct feature *feature)
{
    size_t start = change_begin(out, CHANGE_FEATURE);

    field_put_bytes(out, FIELD_NAME, feature->name, strlen(feature->name));
    field_put(out, FIELD_READABLE, feature->readable);
    change_end(out, start);
}

void features_put(struct log *log, struct buffer *index)
{
    for (unsigned row = 0; log->options.features[row].name; row++)
        if (log->features >> row & 1)
            feature_put(index, &log->options.features[row]);
}

int feature_unknown(struct log *log, const char *name, bool readable)
{
    error_set("%s uses %s, which this epochfs %s; install a newer epochfs%s", log->path, name,
              readable ? "can only read" : "does not know", readable ? ", or use -o ro" : "");
    pthread_mutex_lock(&log->lock);
    failure_keep(&log->unknown_feature, -EPROTONOSUPPORT);
    pthread_mutex_unlock(&log->lock);
    return readable && log->options.mode == IO_READ ? 0 : -EPROTONOSUPPORT;
}

static int feature_take(struct log *log, struct cursor in)
{
    char text[SHOWN_NAME_MAX + 16];
    struct fields fields;

    bool parsed = fields_parse(in, &fields);
    struct cursor name = field_bytes(&fields, FIELD_NAME);
    int row = parsed ? feature_find(log, name) : -1;
    if (row >= 0) {
        log->features |= UINT64_C(1) << row;
        return 0;
    }
    snprintf(text, sizeof text, "the feature \"%.*s\"", (int)min_u64(name.left, SHOWN_NAME_MAX),
             (const char *)name.data);
    return feature_unknown(log, text, parsed && field_number(&fields, FIELD_READABLE) == 1);
}

int log_read_features(struct log *log, struct cursor changes)
{
    int error = 0;

    for (struct cursor fields; changes.left && !error;)
        if (change_take(&changes, &fields) == CHANGE_FEATURE)
            error = feature_take(log, fields);
    return error;
}

int log_check_features(struct log *log)
{
    pthread_mutex_lock(&log->lock);
    int error = failure_raise(&log->unknown_feature);
    pthread_mutex_unlock(&log->lock);
    return error;
}

bool log_uses(const struct log *log, const char *name)
{
    int row = feature_find(log, cursor_over(name, strlen(name)));

    return row >= 0 && log->features >> row & 1;
}

int feature_commit(struct log *log, const char *name, struct cursor changes)
{
    int row = feature_find(log, cursor_over(name, strlen(name)));
    struct buffer all = {0};

    assert(row >= 0);
    feature_put(&all, &log->options.features[row]);
    if (changes.left)
        buffer_put(&all, changes.data, changes.left);
    int error = buffer_status(&all);
    if (!error)
        error = append_commit(log, (struct commit){.changes = cursor_over(all.data, all.size)});
    if (!error)
        log->features |= UINT64_C(1) << row;
    buffer_free(&all);
    return error;
}

int log_use_feature(struct log *log, const char *name)
{
    int error = 0;

    pthread_mutex_lock(&log->lock);
    if (!log_uses(log, name) && !(error = feature_commit(log, name, (struct cursor){0})))
        log->replay_cost += INDEX_DUE; /* So that damage to this commit does not hide it. */
    pthread_mutex_unlock(&log->lock);
    return error;
}
