#include "formats/bundle/bundle.h"

#include "formats/path_tree.h"

/* Enough to recognise a torch file, with the name of its first member. */
enum { PROBE_SIZE = 512 };

/* Arrays and plain pickles are left out, since datasets are made of those. */
static bool is_torch_format(enum format format)
{
    return format == FORMAT_TORCH_ZIP || format == FORMAT_TORCH_LEGACY || format == FORMAT_PT2 ||
           format == FORMAT_PACKAGE || format == FORMAT_SAFETENSORS;
}

/* What a file is, by its start alone. So an ordinary one costs one small read. */
static int file_probe(struct bundle *bundle, struct coded_range range, enum format *format)
{
    struct format_parser parser;
    struct graph graph;

    range.size = min_u64(range.size, PROBE_SIZE);
    graph_init(&graph);
    graph.share.policy = bundle->graph->share.policy;
    parser_start(&parser, &graph, PARSE_TO_FIND, NULL, range.offset);
    int error = parser_pull(&parser, bundle->reader, &range);
    *format = parser_recognised(&parser) ? parser.format->id : 0;
    parser_free(&parser);
    graph_free(&graph);
    return error;
}

bool bundle_is_ruled_out(const struct bundle *bundle)
{
    /* Files that overlap could make the same bytes be parsed many times. */
    return bundle->files > BUNDLE_FILES_MAX || bundle->bytes > bundle->size ||
           bundle->other_bytes > bundle->size / 2 || bundle->graph->full;
}

int bundle_add(struct bundle *bundle, const char *name, uint64_t offset, uint64_t size)
{
    const struct coded_range range = {NULL, offset, size};
    enum format format = 0;

    assert(!bundle_is_ruled_out(bundle));
    bundle->files++;
    bundle->bytes += size;
    int error = offset && !bundle_is_ruled_out(bundle) ? file_probe(bundle, range, &format) : 0;
    if (is_torch_format(format))
        bundle->torch_files[bundle->count++] = (struct inner_file){"member", name, .range = range};
    else
        bundle->other_bytes += size;
    return error;
}

static bool is_mostly_torch(const struct bundle *bundle)
{
    return bundle->other_bytes < bundle->bytes && bundle->other_bytes <= bundle->bytes / 2;
}

static int file_read(struct bundle *bundle, struct inner_file *file, enum parse_purpose purpose,
                     struct path_tree *tree)
{
    struct graph *graph = bundle->graph;
    const struct parse_result *result = &file->result;
    const bool flawed = graph->flaw[0];
    int error = read_inner(graph, bundle->reader, purpose, file);
    /* The first of several checkpoints in one file must not stand for all of them. */
    const bool alone = !result->ended || result->end == file->range.offset + file->range.size;

    if (graph->full || (is_torch_format(result->format) && alone)) {
        path_tree_add(tree, graph, file->name, file->root);
    } else {
        bundle->other_bytes += file->range.size;
        if (!flawed)
            graph->flaw[0] = '\0';
    }
    return error;
}

int bundle_read(struct bundle *bundle, enum format format, enum parse_purpose purpose,
                struct parse_result *result)
{
    struct graph *graph = bundle->graph;
    struct path_tree tree = {0};
    int error = 0;

    if (bundle_is_ruled_out(bundle) || !is_mostly_torch(bundle))
        return 0;
    for (size_t i = 0; i < bundle->count && !error && !graph->full; i++)
        error = file_read(bundle, &bundle->torch_files[i], purpose, &tree);
    struct value *root = path_tree_finish(&tree, graph);
    graph->metadata = NULL;
    if (!error && is_mostly_torch(bundle)) {
        graph->root = root;
        *result = (struct parse_result){format, .ended = true, .end = bundle->size,
                                        .trusted = bundle->size};
    }
    return error;
}
