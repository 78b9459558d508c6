/* Starts a thinning. thin/ has the calls that carry it out. */
#include "thin/thin.h"
#include "api/handle.h"

int epochfs_thin_open(struct epochfs *fs, const struct epochfs_thin_rules *rules,
                      struct epochfs_thinning **thinning)
{
    struct thin_request request = {.rules = rules};
    struct buffer path = {0};
    int error = handle_find_folder(fs, rules->folder ? rules->folder : "", &request.folder, &path);

    if (error)
        error_set("%s: %s", rules->folder, error_text());
    request.folder_path = (char *)path.data;
    if (!error)
        error = thinning_open(fs->tree, &request, thinning);
    buffer_free(&path);
    return error;
}
