/* `epochfs saves`: prints a row for each save, and on a terminal a sparkline for each metric. */
#include "base/hash.h"
#include "base/map.h"
#include "cli/cli.h"
#include "cli/save_rows.h"

#include <math.h>

enum {
    LABEL_MIN = 12,
    LABEL_MAX = 36,
    FIXED_WIDTH = 44,     /* Of the columns from the number to the stored size. */
    NUMBER_WIDTH = 9,     /* Of a metric's column, at the least. */
    LONE_METRICS_MAX = 6, /* Shown for one save, where none can be seen to vary. */
};

static int show_json(void *list, const struct epochfs_save_info *save)
{
    json_t *paths = json_array(), *metrics = json_object();

    for (size_t i = 0; i < save->path_count; i++)
        paths = json_append(paths, json_name(save->paths[i]));
    for (size_t i = 0; i < save->metric_count; i++) {
        json_t *key = json_name(save->metrics[i].name);
        json_object_set_new(metrics, json_string_value(key), json_amount(save->metrics[i].value));
        json_decref(key);
    }
    return json_list_add(
        list, json_pack("{so so sI so so sf so so sI so sb sb sb so so}", "folder",
                        json_name(save->folder), "series", json_name(save->series), "number",
                        (json_int_t)save->number, "epoch", json_amount(save->epoch), "step",
                        json_amount(save->step), "time", (double)save->time / NANOSECONDS, "paths",
                        paths, "view", json_name(save->view), "size", (json_int_t)save->size,
                        "stored", save->stored < 0 ? json_null() : json_integer(save->stored),
                        "complete", save->complete, "retired", save->retired, "thinned",
                        save->thinned, "metrics", metrics, "nonfinite",
                        save->nonfinite < 0 ? json_null() : json_integer(save->nonfinite)));
}

/* ---- A table for each folder ---- */

struct saves_table {
    const struct save_row *rows;
    size_t count;
    int label_width;
    const char **metrics; /* The names of those worth a column, epoch and step first. */
    size_t metric_count, progress_count, capacity, shown;
};

/* Trainers have many names for how far they have come. The table has these two. */
static const char *const progress_names[] = {"epoch", "step"};

static bool metric_of(const struct save_row *row, const char *name, double *value)
{
    if (name == progress_names[0] || name == progress_names[1]) {
        *value = name == progress_names[0] ? row->info.epoch : row->info.step;
        return !isnan(*value);
    }
    for (size_t i = 0; i < row->info.metric_count; i++) {
        *value = row->info.metrics[i].value;
        if (!strcmp(row->info.metrics[i].name, name))
            return true;
    }
    return false;
}

/* Settings are numbers too, but they never change. A copy of another column says nothing new. */
static bool metric_tells(const struct saves_table *table, const char *name, bool is_progress)
{
    bool varies = false, is_number = true, is_epoch = !is_progress, is_step = !is_progress;
    double first = 0, value;
    size_t seen = 0;

    for (const struct save_row *row = table->rows; row < table->rows + table->count; row++) {
        if (!metric_of(row, name, &value))
            continue;
        first = seen++ ? first : value;
        varies |= value != first;
        is_number &= value == (double)row->info.number;
        is_epoch &= value == row->info.epoch;
        is_step &= value == row->info.step;
    }
    return !is_number && !is_epoch && !is_step && (varies || seen == 1) &&
           (table->count > 1 || table->metric_count < LONE_METRICS_MAX);
}

static int metrics_choose(struct saves_table *table)
{
    struct map seen = {0};
    int error = 0;

    for (size_t i = 0; i < COUNT_OF(progress_names) && !error; i++)
        if (metric_tells(table, progress_names[i], true))
            error = ARRAY_APPEND(table->metrics, table->metric_count, table->capacity,
                                 progress_names[i]);
    table->progress_count = table->metric_count;
    for (const struct save_row *row = table->rows; row < table->rows + table->count; row++) {
        for (size_t i = 0; i < row->info.metric_count && !error; i++) {
            const char *name = row->info.metrics[i].name;
            uint64_t key = hash_text(name, 0);
            if (!map_get(&seen, key) && !(error = map_add(&seen, key, table)) &&
                metric_tells(table, name, false))
                error = ARRAY_APPEND(table->metrics, table->metric_count, table->capacity, name);
        }
    }
    map_free(&seen);
    return error;
}

static int column_width(const char *name)
{
    return (int)max_u64(NUMBER_WIDTH, min_u64(name_width(name), 24));
}

struct row_note {
    char text[64];
};

static struct row_note row_note(const struct epochfs_save_info *save)
{
    struct row_note note;
    int size = snprintf(note.text, sizeof note.text, "%s%s%s", save->retired ? "  retired" : "",
                        save->thinned ? "  thinned" : "", save->complete ? "" : "  incomplete");

    if (save->nonfinite > 0)
        snprintf(note.text + size, sizeof note.text - (size_t)size, "  %" PRId64 " NaN or inf",
                 save->nonfinite);
    return note;
}

/* On a terminal, the metrics that do not fit are left to their sparklines. */
static void columns_fit(struct saves_table *table)
{
    size_t label = strlen("Save"), note = 0;

    for (const struct save_row *row = table->rows; row < table->rows + table->count; row++) {
        label = max_u64(label, name_width(row->label));
        note = max_u64(note, strlen(row_note(&row->info).text));
    }
    int room = terminal_width() - FIXED_WIDTH - (int)note;
    if (isatty(STDOUT_FILENO))
        label = min_u64(label, room > LABEL_MAX   ? LABEL_MAX
                               : room > LABEL_MIN ? (size_t)room
                                                  : LABEL_MIN);
    table->label_width = (int)label;
    room -= table->label_width;
    while (table->shown < table->metric_count &&
           (room -= 1 + column_width(table->metrics[table->shown])) >= 0)
        table->shown++;
}

static void show_row(const struct saves_table *table, const struct save_row *row)
{
    const struct epochfs_save_info *save = &row->info;
    double value;

    print_name_fitted(row->label, table->label_width, true);
    /* The time is given without its year and seconds. */
    printf(" %8" PRIu64 "  %.11s %10s %10s", save->number,
           time_text(save->time / NANOSECONDS).text + 5, size_text(save->size).text,
           save->stored < 0 ? "-" : size_text((uint64_t)save->stored).text);
    for (size_t i = 0; i < table->shown; i++) {
        int width = column_width(table->metrics[i]);
        if (!metric_of(row, table->metrics[i], &value))
            printf(" %*s", width, "-");
        else
            printf(value == floor(value) && fabs(value) < 1e9 ? " %*.0f" : " %*.4g", width, value);
    }
    puts(row_note(save).text);
}

/* One character for each save, or for every few. A gap is a save without a finite value. */
static void show_sparkline(const struct save_row *rows, size_t count, const char *name)
{
    static const char *const levels[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const struct save_row *lowest = NULL, *highest = NULL;
    double low = INFINITY, high = -INFINITY, value;
    char range[128];

    for (const struct save_row *row = rows; row < rows + count; row++) {
        if (!metric_of(row, name, &value) || !isfinite(value))
            continue;
        lowest = value < low ? row : lowest;
        highest = value > high ? row : highest;
        low = fmin(low, value);
        high = fmax(high, value);
    }
    if (!lowest || !highest || low == high)
        return;
    int used = snprintf(range, sizeof range, "  min %.4g at %" PRIu64 ", max %.4g at %" PRIu64, low,
                        lowest->info.number, high, highest->info.number);
    int room = terminal_width() - used - 21;
    size_t width = min_u64(count, room > 8 ? (size_t)room : 8);
    fputs("  ", stdout);
    print_name_fitted(name, 18, true);
    putchar(' ');
    for (size_t i = 0; i < width; i++) {
        bool has = metric_of(&rows[i * (count - 1) / max_u64(width - 1, 1)], name, &value) &&
                   isfinite(value);
        fputs(has ? levels[lround((value / 2 - low / 2) / (high / 2 - low / 2) * 7)] : " ", stdout);
    }
    puts(range);
}

/* How many rows from the first have its folder, and with `series` its series too. */
static size_t rows_alike(const struct save_row *rows, size_t count, bool series)
{
    size_t size = 1;

    while (size < count && !strcmp(rows[size].info.folder, rows->info.folder) &&
           (!series || !strcmp(rows[size].info.series, rows->info.series)))
        size++;
    return size;
}

static int show_table(const struct save_row *rows, size_t count)
{
    struct saves_table table = {rows, .count = count};
    int error = metrics_choose(&table);

    columns_fit(&table);
    printf("%-*s %8s  %-11s %10s %10s", table.label_width, "Save", "Number", "Time", "Size",
           "Stored");
    for (size_t i = 0; i < table.shown; i++) {
        int width = column_width(table.metrics[i]),
            spare = width - (int)name_width(table.metrics[i]);
        printf(" %*s", spare > 0 ? spare : 0, "");
        print_name_fitted(table.metrics[i], width, false);
    }
    putchar('\n');
    for (size_t at = 0, size; at < count; at += size) {
        size = rows_alike(rows + at, count - at, true);
        for (size_t i = at; i < at + size; i++)
            show_row(&table, &rows[i]);
        for (size_t i = table.progress_count; i < table.metric_count && isatty(STDOUT_FILENO); i++)
            show_sparkline(rows + at, size, table.metrics[i]);
    }
    free(table.metrics);
    return error;
}

static int saves_read(const struct call *call, struct epochfs *fs)
{
    const char *folder = call->operands[1];
    unsigned flags = (call_flag(call, "all") ? EPOCHFS_ALL_SAVES : 0) |
                     (call_flag(call, "check") ? EPOCHFS_CHECK_TENSORS : 0);
    struct json_list list = {0};
    struct save_rows rows = {0};
    int error = call_flag(call, "json") ? epochfs_saves(fs, folder, flags, show_json, &list)
                                        : epochfs_saves(fs, folder, flags, save_rows_add, &rows);

    if (call_flag(call, "json") && (!error || list.count))
        json_list_end(&list);
    else if (!error && !rows.count)
        say("found no saves%s", flags & EPOCHFS_ALL_SAVES ? "" : "; --all adds the retired ones");
    for (size_t at = 0, size; at < rows.count && !error; at += size) {
        size = rows_alike(rows.all + at, rows.count - at, false);
        if (at)
            putchar('\n');
        error = show_table(rows.all + at, size);
    }
    save_rows_free(&rows);
    return error ? report(error == -ENOENT || error == -ENOTDIR ? folder : NULL) : STATUS_OK;
}

const struct command command_saves = {
    .name = "saves",
    .usage = "[--all] [--check] [--json] [-o OPTS] ARCHIVE [FOLDER]",
    .summary = "list the saves of a run, with their metrics",
    .description = "Prints a row for each save in and below FOLDER: its number under .epochs, its\n"
                   "size, and the metrics that change. A terminal also gets a sparkline for each\n"
                   "metric. The best save by one opens as .epochs/min-NAME or .epochs/max-NAME.\n",
    .example = "  epochfs saves run.epochs\n"
               "  epochfs get --files run.epochs .epochs/min-val_loss best\n",
    .flags = {{'a', "all", NULL, "also list the saves that were deleted or overwritten"},
              {0, "check", NULL, "read the tensors, and count NaN and infinite values"},
              FLAG_JSON,
              FLAG_OPTIONS},
    .settings = FOR_WORKING | FOR_PAST | FOR_NAMING,
    .least = 1,
    .most = 2,
    .read = saves_read,
};
