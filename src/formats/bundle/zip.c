/* A bundle that is a zip. */
#include "formats/zip/zip.h"

#include "base/text.h"
#include "formats/bundle/bundle.h"

static bool member_is_plain(const struct zip_member *member)
{
    return member->method == ZIP_STORED && !(member->flags & ZIP_FLAG_ENCRYPTED);
}

/* The directory alone rules out most zips, since their members are deflated. */
static bool is_mostly_plain(const struct zip *zip)
{
    uint64_t bytes[2] = {0};

    for (size_t i = 0; i < zip->count; i++)
        bytes[member_is_plain(&zip->members[i])] += zip->members[i].packed_size;
    return bytes[true] >= bytes[false];
}

static bool members_add(struct zip_loader *loader, struct bundle *bundle)
{
    for (size_t i = 0; i < loader->zip->count && !loader->error; i++) {
        struct zip_member *member = &loader->zip->members[i];
        struct coded_range content = {.size = member->packed_size};

        if (text_ends_with(member->name, "/"))
            continue;
        if (bundle_is_ruled_out(bundle) ||
            (member_is_plain(member) && !zip_locate(loader, member, &content)))
            return false;
        loader->error = bundle_add(bundle, member->name, content.offset, content.size);
    }
    return !loader->error;
}

static int zip_bundle_read(struct graph *graph, struct range_reader *reader,
                           const struct coded_range *range, enum parse_purpose purpose,
                           struct parse_result *result)
{
    struct zip zip = {.of_files = true};
    struct zip_loader loader = {&zip, graph, reader, range, purpose, 0};
    bool found = false;

    if (bundle_may_fill(range))
        loader.error = zip_read_directory(&loader, &found);
    if (!loader.error && found && is_mostly_plain(&zip)) {
        struct bundle bundle = {graph, reader, .size = range->size};

        if (members_add(&loader, &bundle))
            loader.error = bundle_read(&bundle, FORMAT_ZIP_BUNDLE, purpose, result);
    }
    zip_free(&zip);
    return loader.error;
}

const struct format_ops zip_bundle_format = {
    .id = FORMAT_ZIP_BUNDLE,
    .name = "zip",
    .read_index = zip_bundle_read,
};
