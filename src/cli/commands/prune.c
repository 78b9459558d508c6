/* `epochfs prune`: forgets old versions, by itself or through the daemon that has the archive. */
#include "base/url.h"
#include "cli/cli.h"
#include "fuse/control.h"

enum { BASES_SHARE = 10 }; /* Bases are worth a word from this share of an archive on. */

static int show_version(void *context, const struct epochfs_save *save)
{
    (void)context;
    printf("%10s  ", size_text(save->size).text);
    print_name(save->path);
    printf(" (version %" PRIu64 ")\n", save->number);
    return 0;
}

static int collect_version(void *list, const struct epochfs_save *save)
{
    json_t *item = json_pack("{so sI sI}", "path", json_name(save->path), "version",
                             (json_int_t)save->number, "size", (json_int_t)save->size);

    return json_array_append_new(list, item) ? fail_memory() : 0;
}

json_t *pruned_json(const struct epochfs_pruned *pruned)
{
    return json_pack("{sI sI sI sI}", "versions", (json_int_t)pruned->versions, "kept",
                     (json_int_t)pruned->kept, "freed", (json_int_t)pruned->freed, "remnants",
                     (json_int_t)pruned->remnants);
}

void remnants_print(const struct epochfs_pruned *pruned, bool dry_run)
{
    if (pruned->remnants)
        printf("Some bytes of %" PRIu64 " forgotten version%s %s in the archive's file until "
               "`epochfs compact`.\n",
               pruned->remnants, pruned->remnants == 1 ? "" : "s", dry_run ? "would stay" : "stay");
}

void bases_print(const struct epochfs_usage *usage)
{
    if (usage->bases > max_u64(usage->stored / BASES_SHARE, MIB))
        printf("%s, %.0f%% of the archive, is old data that stays only as the base of deltas.\n"
               "`epochfs thin --rest exact` or `epochfs compact` frees it, and alters no file.\n",
               size_text(usage->bases).text, 100 * (double)usage->bases / (double)usage->stored);
}

/* The writer may be a daemon, so this looks at the archive afresh. */
static int bases_read(const struct call *call, struct epochfs *fs)
{
    struct epochfs_usage usage;

    (void)call;
    if (!epochfs_usage(fs, &usage, NULL, NULL))
        bases_print(&usage);
    return STATUS_OK;
}

void grace_print(const char *archive)
{
    if (path_is_url(archive))
        puts("The bucket keeps the old segments for its readers until EPOCHFS_GRACE is over, by\n"
             "default 5 minutes. Its writer then deletes them, or the next `epochfs prune`.");
}

static int limits_parse(const struct call *call, struct epochfs_retention *retention)
{
    const char *keep = call_flag(call, "keep"), *age = call_flag(call, "older-than");
    uint64_t count = 0;

    if (keep && parse_count(keep, INT32_MAX, &count))
        return usage_error(call->command, "--keep: %s", error_text());
    *retention = (struct epochfs_retention){keep ? (int64_t)count : -1, -1};
    if (age && parse_age(age, &retention->seconds))
        return usage_error(call->command, "--older-than: %s", error_text());
    return STATUS_OK;
}

static int archive_prune(const struct call *call, const struct epochfs_retention *retention,
                         bool dry_run, json_t *chosen, struct epochfs_pruned *pruned)
{
    epochfs_save_fn *each = call_flag(call, "json") ? collect_version : show_version;
    struct epochfs_options options = call->settings.options;
    struct mount_entry mount;
    struct epochfs *fs;

    options.read_only = dry_run;
    int error = archive_open(call->operands[0], &options, &fs);
    if (error == -EBUSY && mountinfo_writer_of(call->operands[0], &mount))
        return control_prune(&mount, retention, pruned) ? report(NULL) : STATUS_OK;
    if (error)
        return report(NULL);
    error = epochfs_prune(fs, retention, dry_run ? EPOCHFS_DRY_RUN : 0, pruned,
                          dry_run ? each : NULL, chosen);
    return archive_close(fs, error ? report(NULL) : STATUS_OK);
}

static void result_print(const struct epochfs_pruned *pruned,
                         const struct epochfs_retention *retention, bool dry_run)
{
    printf("%s %" PRIu64 " old version%s and %s %s; %" PRIu64 " %s in history.\n",
           dry_run ? "Would forget" : "Forgot", pruned->versions, pruned->versions == 1 ? "" : "s",
           dry_run ? "free" : "freed", size_text(pruned->freed).text, pruned->kept,
           dry_run             ? "would stay"
           : pruned->kept == 1 ? "stays"
                               : "stay");
    remnants_print(pruned, dry_run);
    if (pruned->kept && retention->keep < 0 && retention->seconds < 0)
        puts("To let old versions go, give --keep N or --older-than AGE.");
}

/* `chosen` is NULL but for a dry run. */
static int result_print_json(const struct epochfs_pruned *pruned, json_t *chosen)
{
    json_t *result = pruned_json(pruned);

    if (chosen && json_object_set(result, "chosen", chosen)) {
        json_decref(result);
        return fail_memory();
    }
    return json_print(result);
}

static int prune_run(const struct call *call)
{
    bool dry_run = call_flag(call, "dry-run"), json = call_flag(call, "json");
    struct epochfs_retention retention = {-1, -1};
    struct epochfs_pruned pruned = {0};
    json_t *chosen = dry_run ? json_array() : NULL;

    int status = limits_parse(call, &retention);
    if (status == STATUS_OK)
        status = archive_prune(call, &retention, dry_run, chosen, &pruned);
    if (status == STATUS_OK && !json)
        result_print(&pruned, &retention, dry_run);
    else if (status == STATUS_OK && result_print_json(&pruned, chosen))
        status = report(NULL);
    if (status == STATUS_OK && !json && !dry_run && pruned.freed)
        grace_print(call->operands[0]);
    if (status == STATUS_OK && !json && !dry_run)
        status = archive_read(call, bases_read);
    json_decref(chosen);
    return status;
}

const struct command command_prune = {
    .name = "prune",
    .usage = "[--keep N] [--older-than AGE] [--dry-run] [-o OPTS] ARCHIVE",
    .summary = "forget old versions, and give their space back",
    .description =
        "Forgets deleted and overwritten versions for good, and frees their space in\n"
        "place: also on a full disk, and while the archive is mounted. Current files\n"
        "stay, and so does the last complete save of a series that still exists. A save\n"
        "is kept or forgotten whole. With both limits, it stays if either keeps it. With\n"
        "neither, all versions stay, and only what none of them needs is freed.\n"
        "Some forgotten bytes stay in the archive's file until `epochfs compact`.\n",
    .example = "  epochfs prune --keep 2 run.epochs\n",
    .flags = {{0, "keep", "N", "keep the last N retired saves of each series"},
              {0, "older-than", "AGE", "keep those retired less than AGE ago, such as 7d"},
              {'n', "dry-run", NULL, "list what would go, and change nothing"},
              FLAG_JSON,
              FLAG_OPTIONS},
    .settings = FOR_CHANGING,
    .least = 1,
    .most = 1,
    .run = prune_run,
};
