#include "cli/save_rows.h"

#include "base/error.h"

int save_rows_add(void *context, const struct epochfs_save_info *info)
{
    struct save_rows *rows = context;

    if (array_reserve(&rows->all, &rows->capacity, rows->count + 1, sizeof *rows->all))
        return -ENOMEM;
    struct save_row *row = &rows->all[rows->count++];
    struct epochfs_metric *metrics = calloc(info->metric_count + 1, sizeof *metrics);
    *row = (struct save_row){*info, strdup(info->label)};
    row->info.paths = NULL;
    row->info.view = row->info.lasting = row->info.label = NULL;
    row->info.folder = strdup(info->folder);
    row->info.series = strdup(info->series);
    row->info.metrics = metrics;
    row->info.metric_count = metrics ? info->metric_count : 0;
    bool copied = metrics && row->label && row->info.folder && row->info.series;
    for (size_t i = 0; i < row->info.metric_count; i++) {
        metrics[i] = (struct epochfs_metric){strdup(info->metrics[i].name), info->metrics[i].value};
        copied &= metrics[i].name != NULL;
    }
    return copied ? 0 : fail_memory();
}

void save_rows_free(struct save_rows *rows)
{
    while (rows->count) {
        struct save_row *row = &rows->all[--rows->count];
        for (size_t i = 0; i < row->info.metric_count; i++)
            free((char *)row->info.metrics[i].name);
        free((void *)row->info.metrics);
        free((char *)row->info.folder);
        free((char *)row->info.series);
        free(row->label);
    }
    free(rows->all);
}
