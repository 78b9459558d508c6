/* `epochfs info`: prints where an archive's space went. */
#include "cli/cli.h"
#include "cli/save_rows.h"

enum { BAR_WIDTH = 24, BARS_MAX = 40, FIGURES_WIDTH = 32 /* Of all but the bar and the name. */ };

/* The versions that hold checkpoints. */
struct info_saves {
    struct epochfs_save *items;
    size_t count, capacity;
};

static int on_save(void *context, const struct epochfs_save *save)
{
    struct info_saves *saves = context;
    struct epochfs_save copy = *save;

    if (!save->checkpoints)
        return 0;
    if (array_reserve(&saves->items, &saves->capacity, saves->count + 1, sizeof copy) ||
        !(copy.path = strdup(save->path)))
        return fail_memory();
    saves->items[saves->count++] = copy;
    return 0;
}

static int show_json(const struct epochfs_usage *usage, const struct info_saves *saves)
{
    json_t *list = json_array();

    for (size_t i = 0; i < saves->count; i++) {
        const struct epochfs_save *save = &saves->items[i];
        json_t *item = json_pack("{so sI sb sb sb sI sI}", "path", json_name(save->path), "version",
                                 (json_int_t)save->number, "retired", save->retired, "incomplete",
                                 save->incomplete, "thinned", save->thinned, "size",
                                 (json_int_t)save->size, "stored", (json_int_t)save->stored);
        list = json_append(list, item);
    }
#define FIELD(name) #name, (json_int_t)usage->name
    return json_print(json_pack(
        "{sI sI sI sI sI sI sI sI sI sI sI sI sI sI sI sI sI sI so}", FIELD(files), FIELD(versions),
        FIELD(unreadable), FIELD(commits), FIELD(original), FIELD(saved_dedup), FIELD(saved_coding),
        FIELD(saved_deltas), FIELD(data), FIELD(bases), FIELD(metadata), FIELD(unused),
        FIELD(stored), FIELD(history), FIELD(freed), FIELD(unrecognized), FIELD(unrecognized_size),
        FIELD(parity), "checkpoints", list));
#undef FIELD
}

static double percent(uint64_t part, uint64_t whole)
{
    return whole ? 100 * (double)part / (double)whole : 0;
}

/* Ends a line of which `used` columns are taken, with a note if the terminal has room for it. */
__attribute__((format(printf, 2, 3))) static void end_line(int used, const char *format, ...)
{
    char note[128];

    FORMAT_ARGUMENTS(note, format);
    if (used + 2 + (int)strlen(note) <= terminal_width())
        printf("  %s", note);
    putchar('\n');
}

static int show_total(const char *label, uint64_t bytes)
{
    return printf("%-13s %10s        ", label, size_text(bytes).text);
}

/* A line of the sum that leads from the original size to the stored one. */
static void show_step(const char *label, int64_t change, uint64_t original, const char *note)
{
    uint64_t bytes = (uint64_t)llabs(change);

    end_line(printf("  %-9s %c %10s %6.1f%%", label, change > 0 ? '+' : '-', size_text(bytes).text,
                    percent(bytes, original)),
             "%s", note);
}

static void show_totals(const struct epochfs_usage *usage)
{
    uint64_t original = usage->original;

    end_line(show_total("Original", original), "%" PRIu64 " file%s and %" PRIu64 " old version%s",
             usage->files, usage->files == 1 ? "" : "s", usage->versions,
             usage->versions == 1 ? "" : "s");
    show_step("dedup", -usage->saved_dedup, original, "equal data, stored once");
    show_step("coding", -usage->saved_coding, original, "compression");
    show_step("deltas", -usage->saved_deltas, original, "differences from earlier saves");
    if (usage->bases)
        show_step("bases", (int64_t)usage->bases, original, "old data that newer data still needs");
    show_step("metadata", (int64_t)(usage->metadata - usage->parity), original,
              "names, commits and checksums");
    if (usage->parity)
        show_step("parity", (int64_t)usage->parity, original, "to repair damage with");
    if (usage->unused)
        show_step("unused", (int64_t)usage->unused, original, "`epochfs prune` frees it");
    int used = printf("Stored        %10s %6.1f%%", size_text(usage->stored).text,
                      percent(usage->stored, original));
    if (original > usage->stored)
        end_line(used, "%.2f times smaller", (double)original / (double)usage->stored);
    else
        putchar('\n');
    if (usage->history)
        end_line(show_total("History", usage->history),
                 "of that; `epochfs prune --keep N` frees it");
    if (usage->freed)
        end_line(show_total("Freed", usage->freed), "by pruning or thinning");
    if (usage->unrecognized)
        end_line(show_total("Unrecognized", usage->unrecognized_size),
                 "%" PRIu64 " large file%s not read as %s", usage->unrecognized,
                 usage->unrecognized == 1 ? "" : "s",
                 usage->unrecognized == 1 ? "a checkpoint" : "checkpoints");
    bases_print(usage);
}

static int row_compare_times(const void *first, const void *second)
{
    const struct epochfs_save_info *a = first, *b = second;

    return a->time != b->time ? compare_u64((uint64_t)a->time, (uint64_t)b->time)
                              : compare_u64(a->number, b->number);
}

/* A bar's length is the save's size, and its filled part is what the save added to the archive. */
static void show_bar(const struct save_row *row, uint64_t largest)
{
    const struct epochfs_save_info *save = &row->info;
    const char *note = !save->complete ? " (incomplete)"
                       : save->thinned ? " (thinned)"
                       : save->retired ? " (retired)"
                                       : "";
    int room = terminal_width() - FIGURES_WIDTH;
    int width = room >= 2 * BAR_WIDTH ? BAR_WIDTH : room / 3;

    printf("%10s  %10s %4.0f%%  ", size_text(save->size).text,
           size_text((uint64_t)save->stored).text, percent((uint64_t)save->stored, save->size));
    for (int i = 0; i < width; i++) {
        double middle = (i + 0.5) * (double)largest / width;
        putchar(middle < (double)save->stored       ? '#'
                : middle < (double)save->size || !i ? '.'
                                                    : ' ');
    }
    fputs("  ", stdout);
    print_name_fitted(row->label, room - width - (int)strlen(note), false);
    puts(note);
}

static int show_bars(struct epochfs *fs)
{
    struct save_rows rows = {0};
    int error =
        epochfs_saves(fs, NULL, EPOCHFS_ALL_SAVES | EPOCHFS_NO_METRICS, save_rows_add, &rows);
    size_t first = rows.count > BARS_MAX ? rows.count - BARS_MAX : 0;
    uint64_t largest = 1;

    if (!error && rows.count) {
        qsort(rows.all, rows.count, sizeof *rows.all, row_compare_times);
        printf("\n%10s  %10s\n", "Original", "Stored");
    }
    if (!error && first)
        printf("(%zu earlier; see `epochfs saves --all`)\n", first);
    for (size_t i = first; i < rows.count; i++)
        largest = max_u64(largest, rows.all[i].info.size);
    for (size_t i = first; i < rows.count && !error; i++)
        show_bar(&rows.all[i], largest);
    save_rows_free(&rows);
    return error;
}

static int info_read(const struct call *call, struct epochfs *fs)
{
    struct epochfs_usage usage;
    struct info_saves saves = {0};
    int error = epochfs_usage(fs, &usage, on_save, &saves);

    if (!error && call_flag(call, "json")) {
        error = show_json(&usage, &saves);
    } else if (!error) {
        show_totals(&usage);
        if (isatty(STDOUT_FILENO))
            error = show_bars(fs);
    }
    if (!error && usage.unreadable)
        error = fail(-EDAMAGED,
                     "%s: damage keeps %" PRIu64 " of its files and versions from being counted; "
                     "run `epochfs verify`",
                     call->operands[0], usage.unreadable);
    for (size_t i = 0; i < saves.count; i++)
        free((char *)saves.items[i].path);
    free(saves.items);
    return error ? report(NULL) : STATUS_OK;
}

const struct command command_info = {
    .name = "info",
    .usage = "[--json] ARCHIVE",
    .summary = "show where the space went",
    .description = "Shows the original and the stored size, what dedup, coding and deltas each\n"
                   "saved, and what history and metadata take. On a terminal it also draws a bar\n"
                   "for each save, filled as far as that save made the archive grow.\n",
    .example = "  epochfs info run.epochs\n",
    .flags = {FLAG_JSON},
    .least = 1,
    .most = 1,
    .read = info_read,
};
