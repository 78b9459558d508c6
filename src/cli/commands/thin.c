/* `epochfs thin`: thins old saves, by itself or through the daemon that has the archive. */
#include "thin/thin.h"
#include "cli/cli.h"
#include "fuse/control.h"

enum { LABEL_WIDTH = 32 };

struct thin_report {
    bool dry_run, drops;
    json_t *saves; /* NULL for a table. */
    size_t rows;
    struct epochfs_thinned totals;
};

static int save_show(void *context, const struct epochfs_thinned_save *save)
{
    struct thin_report *report = context;

    if (report->saves) {
        json_t *item =
            json_pack("{so sI ss sb sb sI sI so}", "label", json_name(save->label), "number",
                      (json_int_t)save->number, "becomes", save->becomes, "changed", save->changed,
                      "retired", save->retired, "before", (json_int_t)save->before, "after",
                      (json_int_t)save->after, "note", json_name(save->note));
        return json_array_append_new(report->saves, item) ? fail_memory() : 0;
    }
    if (!report->rows++)
        printf("%-*s %8s  %-15s %10s %10s\n", LABEL_WIDTH, "Save", "Number", "Becomes", "Stored",
               report->dry_run ? "Estimate" : "Now");
    if (isatty(STDOUT_FILENO) || name_width(save->label) <= LABEL_WIDTH)
        print_name_fitted(save->label, LABEL_WIDTH, true);
    else
        print_name(save->label);
    printf(" %8" PRIu64 "  %-15s %10s %10s%s\n", save->number, save->becomes,
           size_text(save->before).text, size_text(save->after).text,
           save->retired ? "  retired" : "");
    if (save->note) {
        fputs("  Left as it is: ", stdout);
        print_name(save->note);
        putchar('\n');
    }
    fflush(stdout);
    return 0;
}

static int totals_show(const struct thin_report *report, const char *archive)
{
    static const char *const verbs[2][2] = {{"Thinned", "Would thin"}, {"Dropped", "Would drop"}};
    const struct epochfs_thinned *totals = &report->totals;

    if (report->saves)
        return json_print(json_pack("{sO sI sI sI sb}", "saves", report->saves, "changed",
                                    (json_int_t)totals->changed, "before",
                                    (json_int_t)totals->before, "after", (json_int_t)totals->after,
                                    "needs_compact", totals->needs_compact));
    printf("%s %" PRIu64 " of %" PRIu64 " save%s. The archive %s %s, from %s.\n",
           verbs[report->drops][report->dry_run], totals->changed, totals->saves,
           totals->saves == 1 ? "" : "s", report->dry_run ? "would take about" : "takes",
           size_text(totals->after).text, size_text(totals->before).text);
    if (totals->needs_compact)
        puts("This filesystem cannot free space within a file; `epochfs compact` gives it back.");
    else if (!report->dry_run && totals->after < totals->before)
        grace_print(archive);
    return 0;
}

static int rules_parse(const struct call *call, struct epochfs_thin_rules *rules)
{
    const char *last = call_flag(call, "last"), *every = call_flag(call, "every");

    *rules = (struct epochfs_thin_rules){.rest = call_flag(call, "rest"),
                                         .folder = call->operands[1],
                                         .best = call_flag(call, "best"),
                                         .flags = call_flag(call, "dry-run") ? EPOCHFS_DRY_RUN : 0};
    /* The saves that the first was meant to keep would be lost. */
    if (call->repeated)
        return usage_error(call->command, "--%s is given twice; join several metrics with commas",
                           call->repeated->name);
    if (!rules->rest)
        return usage_error(call->command, "--rest must say what becomes of the other saves");
    if (last && parse_count(last, INT32_MAX, &rules->last))
        return usage_error(call->command, "--last: %s", error_text());
    if (every && (parse_count(every, INT64_MAX, &rules->every) || !rules->every))
        return usage_error(call->command, "--every takes a whole number from 1 up");
    return thin_rules_check(rules) < 0 ? usage_error(call->command, "%s", error_text()) : STATUS_OK;
}

static int archive_thin(const struct call *call, const struct epochfs_thin_rules *rules,
                        struct thin_report *result)
{
    struct epochfs_options options = call->settings.options;
    const struct epochfs_thinned_save *save;
    struct epochfs_thinning *thinning;
    struct mount_entry mount;
    struct epochfs *fs;

    options.read_only = result->dry_run;
    int error = archive_open(call->operands[0], &options, &fs);
    if (error == -EBUSY && mountinfo_writer_of(call->operands[0], &mount))
        return control_thin(&mount, rules, save_show, result, &result->totals) ? report(NULL)
                                                                               : STATUS_OK;
    if (error)
        return report(NULL);
    if (epochfs_thin_open(fs, rules, &thinning))
        return archive_close(fs, report(NULL));
    while ((error = epochfs_thin_next(thinning, &save, &result->totals)) > 0 &&
           !(error = save_show(result, save)))
        continue;
    int status = error ? report(NULL) : STATUS_OK;
    epochfs_thin_close(thinning);
    return archive_close(fs, status);
}

static int thin_run(const struct call *call)
{
    struct thin_report result = {.dry_run = call_flag(call, "dry-run")};
    struct epochfs_thin_rules rules;
    int status = rules_parse(call, &rules);

    if (status != STATUS_OK)
        return status;
    result.drops = !strcmp(rules.rest, "drop");
    if (call_flag(call, "json") && !(result.saves = json_array())) {
        (void)fail_memory();
        return report(NULL);
    }
    status = archive_thin(call, &rules, &result);
    if (status == STATUS_OK && totals_show(&result, call->operands[0]))
        status = report(NULL);
    json_decref(result.saves);
    return status;
}

const struct command command_thin = {
    .name = "thin",
    .usage = "[SELECTOR...] --rest HOW [--dry-run] ARCHIVE [FOLDER]",
    .summary = "round, strip or drop old saves for good, to make room",
    .description =
        "Keeps exact what --last, --every or --best picks, and always the last of each\n"
        "series. It changes the rest for good, those in history too, and frees their\n"
        "space in place, also while the archive is mounted. They become:\n"
        "  round-optimizer  exact weights, and the optimizer's moments rounded to 2 bits\n"
        "  round-all        the same, and weight matrices rounded as to bfloat16\n"
        "  weights          exact weights and plain values, without the optimizer's state\n"
        "  drop             nothing\n"
        "  exact            what they are; this only frees old bases\n"
        "What is not understood stays exact, and is reported.\n",
    .example = "  epochfs thin --last 2 --rest round-all --dry-run run.epochs\n"
               "  epochfs thin --every 10 --best min-val_loss --rest drop run.epochs\n",
    .flags = {{0, "last", "N", "keep the last N complete saves of each series"},
              {0, "every", "N", "keep a save at each multiple of N, by its number"},
              {0, "best", "KEY", "keep the best by min-NAME or max-NAME; add :N for more"},
              {0, "rest", "HOW", "what the other saves become"},
              {'n', "dry-run", NULL, "list what each save would become, and change nothing"},
              FLAG_JSON,
              FLAG_OPTIONS},
    .settings = FOR_WORKING | FOR_CODING,
    .least = 1,
    .most = 2,
    .run = thin_run,
};
