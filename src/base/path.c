#include "base/path.h"

#include "base/buffer.h"

#include <dirent.h>

enum { LINK_HOPS_MAX = 40 }; /* As in the kernel. */

void path_describe_error(const char *path, char message[PATH_MESSAGE_MAX])
{
    const char *text = error_text();
    size_t size = strlen(path);
    bool named = strncmp(text, path, size) == 0 && (text[size] == ':' || text[size] == ' ');

    snprintf(message, PATH_MESSAGE_MAX, "%s%s%s", named ? "" : path, named ? "" : ": ", text);
}

int path_push(struct path_buffer *buffer, const char *name)
{
    bool slash = buffer->size && buffer->text[buffer->size - 1] != '/';
    size_t size = strlen(name);

    if (buffer->size + slash + size >= sizeof buffer->text)
        return fail(-ENAMETOOLONG, "a path here is longer than %d bytes", PATH_MAX - 1);
    if (slash)
        buffer->text[buffer->size++] = '/';
    memcpy(buffer->text + buffer->size, name, size + 1);
    buffer->size += size;
    return 0;
}

void path_cut(struct path_buffer *buffer, size_t size)
{
    assert(size <= buffer->size);
    buffer->size = size;
    buffer->text[size] = '\0';
}

void path_pop(struct path_buffer *buffer)
{
    assert(buffer->text[0] == '/');
    path_cut(buffer, max_u64((size_t)(strrchr(buffer->text, '/') - buffer->text), 1));
}

bool name_is_dots(const char *name)
{
    return !name[0] || strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

int path_last_name(const char *path, char name[NAME_MAX + 1])
{
    size_t end = strlen(path);

    while (end && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start && path[start - 1] != '/')
        start--;
    if (end - start > NAME_MAX)
        return fail_plain(-ENAMETOOLONG);
    memcpy(name, path + start, end - start);
    name[end - start] = '\0';
    if (name_is_dots(name))
        name[0] = '\0';
    return 0;
}

/* Adds one name to a path without links, and leaves it without links. */
static int resolve_step(struct path_buffer *buffer, const char *name)
{
    char resolved[PATH_MAX];

    if (strcmp(name, "..") == 0)
        path_pop(buffer);
    if (name_is_dots(name))
        return 0;
    int error = path_push(buffer, name);
    if (error)
        return error;
    if (realpath(buffer->text, resolved)) {
        path_cut(buffer, 0);
        return path_push(buffer, resolved);
    }
    /* A FUSE mount of another user refuses even root. */
    return errno == ENOENT || errno == ENOTCONN || errno == EACCES ? 0 : fail_errno();
}

int path_absolute(const char *path, char result[PATH_MAX])
{
    struct path_buffer buffer = {"/", 1}, given = {0};
    int error = path[0] ? path_push(&given, path) : fail(-ENOENT, "the path is empty");

    if (!error && path[0] != '/') {
        if (!getcwd(buffer.text, sizeof buffer.text) || buffer.text[0] != '/')
            return fail(-ENOENT, "the working folder is gone; change to another one");
        buffer.size = strlen(buffer.text);
    }
    for (char *rest = given.text; rest && !error;)
        error = resolve_step(&buffer, strsep(&rest, "/"));
    memcpy(result, buffer.text, buffer.size + 1);
    return error;
}

int path_to_create(const char *path, char result[PATH_MAX])
{
    char target[PATH_MAX];
    int error = path_absolute(path, result);

    for (int hops = 0; !error && hops < LINK_HOPS_MAX; hops++) {
        ssize_t size = readlink(result, target, sizeof target - 1);
        struct path_buffer buffer = {0};
        if (size < 0)
            break;
        target[size] = '\0';
        strrchr(result, '/')[1] = '\0';
        error = path_push(&buffer, target[0] == '/' ? "" : result);
        if (!error)
            error = path_push(&buffer, target);
        if (!error)
            error = path_absolute(buffer.text, result);
    }
    return error;
}

bool paths_name_one_file(const char *first, const char *second)
{
    struct stat a, b;

    return strcmp(first, second) == 0 ||
           (stat(first, &a) == 0 && stat(second, &b) == 0 && same_file(&a, &b));
}

bool path_within(const char *path, const char *folder)
{
    size_t size = strlen(folder);

    return strncmp(path, folder, size) == 0 && (size == 1 || !path[size] || path[size] == '/');
}

int name_list_add(struct name_list *list, const char *name)
{
    if (array_reserve(&list->names, &list->capacity, list->count + 1, sizeof *list->names) ||
        !(list->names[list->count] = strdup(name)))
        return fail_memory();
    list->count++;
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

void name_list_sort(struct name_list *list)
{
    if (list->count)
        qsort(list->names, list->count, sizeof *list->names, compare_names);
}

int name_list_read(const char *folder, struct name_list *list)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, versionsort);
    int error = count < 0 ? fail_errno() : 0;

    *list = (struct name_list){0};
    for (int i = 0; i < count; i++) {
        if (!error && !name_is_dots(entries[i]->d_name))
            error = name_list_add(list, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    if (error)
        name_list_free(list);
    return error;
}

void name_list_free(struct name_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->names[i]);
    free(list->names);
    *list = (struct name_list){0};
}
