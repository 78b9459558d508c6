/* `epochfs diff`: prints how two checkpoints differ. */
#include "cli/cli.h"

static const char *const change_names[] = {
    [EPOCHFS_IDENTICAL] = "identical", [EPOCHFS_ADDED] = "added",     [EPOCHFS_REMOVED] = "removed",
    [EPOCHFS_RESHAPED] = "reshaped",   [EPOCHFS_CHANGED] = "changed",
};

struct diff_output {
    struct json_list items;
    uint64_t tensors[COUNT_OF(change_names)], values;
};

static json_t *side_json(const struct epochfs_difference *difference, int side)
{
    const char *value = difference->side[side].value, *dtype = difference->side[side].dtype;

    if (!difference->tensor && value) {
        /* Jansson holds no integer beyond 64 bits, so such a value stays text. */
        json_t *parsed = json_loads(value, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        return json_pack("{so}", "value", parsed ? parsed : json_name(value));
    }
    if (!difference->tensor || !dtype)
        return json_null();
    json_t *shape = json_array();
    for (size_t i = 0; i < difference->side[side].rank; i++)
        shape = json_append(shape, json_integer((json_int_t)difference->side[side].shape[i]));
    if (difference->change != EPOCHFS_CHANGED)
        return json_pack("{so so}", "dtype", json_name(dtype), "shape", shape);
    return json_pack("{so so sI sI}", "dtype", json_name(dtype), "shape", shape, "nans",
                     (json_int_t)difference->side[side].nans, "infinities",
                     (json_int_t)difference->side[side].infinities);
}

static int show_json(void *context, const struct epochfs_difference *difference)
{
    struct diff_output *output = context;
    bool measured = difference->tensor && difference->change == EPOCHFS_CHANGED;

    return json_list_add(
        &output->items,
        json_pack("{so ss ss so so so so}", "name", json_name(difference->name), "kind",
                  difference->tensor ? "tensor" : "value", "change",
                  change_names[difference->change], "first", side_json(difference, 0), "second",
                  side_json(difference, 1), "max_difference",
                  measured ? json_measure(difference->max_difference) : json_null(), "relative_l2",
                  measured ? json_measure(difference->relative_l2) : json_null()));
}

static void show_side(const struct epochfs_difference *difference, int side)
{
    if (!difference->tensor) {
        print_name(difference->side[side].value);
        return;
    }
    print_name(difference->side[side].dtype);
    putchar('[');
    for (size_t i = 0; i < difference->side[side].rank; i++)
        printf("%s%" PRIu64, i ? ", " : "", difference->side[side].shape[i]);
    putchar(']');
}

static void show_counts(const char *what, uint64_t first, uint64_t second)
{
    if (first || second)
        printf(", %s %" PRIu64 " -> %" PRIu64, what, first, second);
}

static int show_text(void *context, const struct epochfs_difference *difference)
{
    struct diff_output *output = context;
    const char *first = difference->tensor ? difference->side[0].dtype : difference->side[0].value;
    const char *second = difference->tensor ? difference->side[1].dtype : difference->side[1].value;
    bool measured = difference->tensor && difference->change == EPOCHFS_CHANGED;

    output->tensors[difference->change] += difference->tensor;
    output->values += !difference->tensor;
    if (difference->change == EPOCHFS_IDENTICAL)
        return 0;
    printf("%-9s ", change_names[difference->change]);
    print_name(difference->name);
    fputs("  ", stdout);
    if (first)
        show_side(difference, 0);
    if (second && !(first && measured && strcmp(first, second) == 0)) {
        fputs(first ? " -> " : "", stdout);
        show_side(difference, 1);
    }
    if (measured) {
        printf("  max %.3g, relative L2 %.3g", difference->max_difference, difference->relative_l2);
        show_counts("NaN", difference->side[0].nans, difference->side[1].nans);
        show_counts("infinite", difference->side[0].infinities, difference->side[1].infinities);
    }
    putchar('\n');
    return 0;
}

static void show_summary(const struct diff_output *output)
{
    fputs("Tensors:", stdout);
    for (size_t i = 0; i < COUNT_OF(change_names); i++)
        if (i == EPOCHFS_IDENTICAL || output->tensors[i])
            printf("%s %" PRIu64 " %s", i ? "," : "", output->tensors[i], change_names[i]);
    printf(". Other values that differ: %" PRIu64 ".\n", output->values);
}

static int diff_read(const struct call *call, struct epochfs *fs)
{
    bool json = call_flag(call, "json");
    struct diff_output output = {0};

    if (epochfs_diff(fs, call->operands[1], call->operands[2], json ? show_json : show_text,
                     &output))
        return report(NULL);
    if (json)
        json_list_end(&output.items);
    else
        show_summary(&output);
    return STATUS_OK;
}

const struct command command_diff = {
    .name = "diff",
    .usage = "[--json] [-o OPTS] ARCHIVE PATH PATH",
    .summary = "compare two checkpoints, tensor by tensor",
    .description =
        "Shows which tensors were added, removed, reshaped or changed, and by how much,\n"
        "then the plain values that differ. The two may be of different formats. The\n"
        "exit status is 0 whenever the comparison ran.\n",
    .example = "  epochfs diff run.epochs epoch3.pt epoch4.pt\n",
    .flags = {FLAG_JSON, FLAG_OPTIONS},
    .settings = FOR_READING,
    .least = 3,
    .most = 3,
    .read = diff_read,
};
