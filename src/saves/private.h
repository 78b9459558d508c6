/* What is known of each folder, and the steps from its names to its saves.
 *
 *   folder.c    children  -> entries, kept up to date by what has changed
 *   roles.c     entries with equal words -> the meaning of each field, and their order
 *   series.c    families  -> series, whose files are saved side by side
 *   rounds.c    the versions under one value of the counters, a slot -> saves
 *   evidence.c  saves     -> whether each is complete
 *   latest.c    series    -> the one save to resume from
 *
 * All of it runs under the one lock of struct saves. */
#pragma once

#include "base/error.h"
#include "base/lru.h"
#include "saves/fields.h"
#include "saves/saves.h"

struct saves {
    struct tree *tree;
    pthread_mutex_t lock;
    struct lru folders, facts;
};

/* The values of a name's counters, the most significant first, and last its revision. */
enum { COUNTERS_MAX = 3 };
struct slot_key {
    uint64_t values[COUNTERS_MAX + 1];
};

int key_compare(const struct slot_key *a, const struct slot_key *b);

/* A child of a folder, living or not. */
struct run_entry {
    uint64_t id;
    struct family *family; /* NULL if it is temporary, a run of its own, or no file or folder. */
    struct slot_key key;
    uint64_t strand;
    int64_t time;        /* Of its last write. */
    enum file_kind kind; /* Of a folder: the highest in it. */
    bool is_folder, is_run, is_large_run, may_be_run, temporary;
    bool alive, overwritten;
    int64_t earlier;    /* If it has been overwritten twice or more, when it was written before. */
    bool has_records;   /* Some version is a save that opens by the file's name. */
    bool many_records;  /* Saves are appended to it. */
    uint8_t fractional; /* A bit for each field. */
    char *name;
    char *read_as;     /* The same, or what a deleted temporary folder was called before. */
    uint64_t values[]; /* Of its fields. */
};

/* A series only yields `latest` to one that stands at least as high. */
enum standing {
    STANDING_STRAY,       /* One name that is unlikely to be a save, such as "resnet50.pt". */
    STANDING_ASIDE,       /* The best save, or a backup. */
    STANDING_LONE_NAME,   /* One file, written once, with no number. */
    STANDING_LONE_NUMBER, /* One name whose number has no word before it. */
    STANDING_LONE_WORD,
    STANDING_SERIES,
};

/* The entries whose names have the same shape. */
struct family {
    uint64_t shape;
    bool is_folder, by_pattern, component, bare;
    enum name_tag tag;
    uint64_t revision;
    size_t field_count;
    struct family_field {
        uint8_t hint, unit; /* From the words. */
        uint8_t role;
        bool attached, varies;
    } fields[FIELDS_MAX];
    int former; /* The field that release 1.0.0 numbered by, or -1. */

    struct run_entry **entries; /* By key, then by time, unless `stale`. */
    size_t count, capacity, alive;
    bool stale; /* The fields must be read again. */
    uint8_t counters[COUNTERS_MAX];
    size_t counter_count;
    unsigned varying; /* A bit for each field that a fixed name leaves out. */
    uint64_t fixed;   /* A hash of the fixed name. */
    enum file_kind kind;
    bool overwritten, many_records;
    int64_t time;

    /* A series is a list of families, and the first holds what is said of all. */
    struct family *lead, *next; /* `lead` is NULL if it is in none. */
    bool numbered;
    enum standing standing;
    int64_t recent; /* Where the last few saves of a series with no numbers start. */
};

/* Equal for the entries of a series that take each other's place. A name whose counter was not
 * taken as one is a file like any other. */
static inline uint64_t entry_strand(const struct run_entry *entry)
{
    return !entry->family->numbered && entry->family->counter_count ? entry->id : entry->strand;
}

/* The folders that are no part of a save are runs. */
static inline bool entry_holds_series(const struct run_entry *entry)
{
    return entry->is_folder && !entry->temporary && !(entry->family && entry->family->lead);
}

struct save_list {
    struct save *all;
    size_t count, capacity;
};

struct run_folder {
    struct saves *saves;
    uint64_t id, generation;
    struct lru_entry cached;
    unsigned users;
    bool dedicated; /* It is one save that is overwritten, such as "last/". */
    char pattern[NAME_SIZE];
    struct map entries; /* By path id. */
    struct map shapes;  /* The families. */
    struct family **families;
    size_t family_count, family_capacity;
    struct id_list temporary, tagged; /* Those entries; and folders such as "last". */
    struct family **series;           /* The leads, the numbered and the largest first. */
    size_t series_count, series_capacity;
    /* All saves of one series, so that a walk through its records gathers them once. */
    const struct family *gathered;
    struct save_list gathered_saves;
};

/* Logs and settings are level 0, unknown data and arrays 1, and weights 2. */
static inline int kind_level(enum file_kind kind)
{
    return (kind >= KIND_DATA) + (kind >= KIND_WEIGHTS);
}

/* Whether the tag is of a copy that is kept beside the run's own saves. */
static inline bool tag_is_aside(enum name_tag tag)
{
    return tag == TAG_BEST || tag == TAG_OLD;
}

static inline bool tag_is_last(enum name_tag tag)
{
    return tag >= TAG_LAST;
}

/* ---- folder.c ---- */

/* The folder, up to date. It stays so until it is released. */
int folder_get(struct saves *saves, uint64_t id, struct run_folder **folder);
void folder_release(struct run_folder *folder); /* Takes NULL too. */
/* These two take and drop the lock as well. */
int folder_enter(struct saves *saves, uint64_t id, struct run_folder **folder);
int folder_leave(struct run_folder *folder, int result);
void entry_parse(const struct run_folder *folder, const struct run_entry *entry,
                 struct parsed_name *parsed);

/* ---- survey.c ---- */

/* Fills in what the tree says of an entry: its kind, its time and the flags from `is_run` on. */
int entry_survey(struct tree *tree, const struct path_info *path, const struct parsed_name *parsed,
                 struct run_entry *entry);
/* When a version was written, as far as its own times tell. */
int64_t version_time(const struct version_info *version);

/* ---- family.c ---- */

/* Adds an entry in order if the others' fields explain it, and else makes the family stale. */
int family_add(struct family *family, struct run_entry *entry, const struct parsed_name *parsed);
/* Gives the entries their keys and strands from the fields' roles, and sorts them by those. */
void family_sort(struct family *family);
void family_sort_by_time(struct family *family);
/* The index of the first entry whose key is at least `key`, or with `above`, greater. */
size_t family_search(const struct family *family, const struct slot_key *key, bool above);

static inline bool family_has_several(const struct family *family)
{
    return key_compare(&family->entries[0]->key, &family->entries[family->count - 1]->key);
}

/* ---- roles.c ---- */

/* Works out what each field of a stale family means, and sorts its entries. */
int family_read(struct family *family);

/* ---- series.c ---- */

int series_form(struct run_folder *folder);
/* Moves `key` to the series' next key below or above it. False if there is none. */
bool series_step(const struct family *series, struct slot_key *key, bool up);
/* Whether there is an entry with this key. */
bool series_has(const struct family *series, const struct slot_key *key);
bool series_has_number(const struct family *series, uint64_t number);
bool series_alive(const struct family *series);

#define KEY_TOP(number) ((struct slot_key){{number, UINT64_MAX, UINT64_MAX, UINT64_MAX}})

/* ---- doubts.c: for the fields of struct series_saves ---- */

bool series_needs_two(const struct run_folder *folder, const char *path,
                      const struct family *series);
bool series_may_be_parts(const struct run_folder *folder, const struct family *series);

/* ---- members.c ---- */

/* Whether a later save is incomplete without such a file. */
enum file_need { NEED_ALWAYS, NEED_IF_RECURRING, NEED_NEVER };

/* The versions written at or after `since` in a slot, or in all of a series with no numbers. */
int slot_collect(struct run_folder *folder, const struct family *series, const struct slot_key *key,
                 int64_t since, struct save *versions);
static inline const char *file_base_name(const struct save_file *file)
{
    return strrchr(file->name, '/') ? strrchr(file->name, '/') + 1 : file->name;
}

static inline uint64_t file_record_number(const struct save_file *file)
{
    return file->version.record + (file->record == SAVE_WHOLE_FILE ? 0 : file->record);
}

/* Adds a copy. */
int save_add_file(struct save *save, const struct save_file *file);
void save_list_clear(struct save_list *list);

/* ---- rounds.c ---- */

/* Appends the saves of the slots from `first` to `last`. */
int slots_gather(struct run_folder *folder, const struct family *series, struct slot_key first,
                 const struct slot_key *last, struct save_list *list);
/* Appends the saves of a series with no numbers, from a time at which one starts. */
int rounds_gather(struct run_folder *folder, const struct family *series, int64_t since,
                  struct save_list *list);
int series_gather(struct run_folder *folder, const struct family *series, struct save_list *list);
/* The highest level among its files. */
int save_level(const struct save *save);
/* How many files are of that level, and the first of them. */
size_t save_main_files(const struct save *save, const struct save_file **first);
/* The first file by name that opens as records of the save's folder, or NULL. */
const struct save_file *save_first_file(const struct save *save);
/* The last time at which all its files were current, or 0 if they still are. */
int64_t save_moment(const struct save *save);

/* ---- facts.c ---- */

/* What a file's content says. It is valid until the next call. */
struct file_facts {
    struct lru_entry cached;
    bool valid;              /* It could be parsed. */
    struct id_list promised; /* Hashes of the names of the files that it lists. */
    struct save_metrics metrics;
    char *text; /* Of a marker, trimmed. */
};

enum facts_type {
    FACTS_MARKER,
    FACTS_JSON,
    FACTS_DISTRIBUTED, /* What the .metadata of a distributed checkpoint promises. */
    FACTS_CHECKPOINT,
    FACTS_JOINED, /* The metrics of the checkpoint that such a file joins. */
};

/* A file that is damaged or was pruned has facts that are not valid. Only FACTS_JOINED needs
 * the file's `save`. */
int facts_get(struct saves *saves, enum facts_type type, const struct save *save,
              const struct save_file *file, const struct file_facts **facts);
void facts_free_all(struct saves *saves);

/* ---- metrics.c ---- */

#define TRAINER_STATE "trainer_state.json"

struct json_t;

void metrics_clear(struct save_metrics *metrics);
int metrics_from_checkpoint(const struct checkpoint *checkpoint, const struct byte_source *source,
                            struct save_metrics *metrics);
int metrics_from_trainer_state(struct json_t *state, struct save_metrics *metrics);
/* Adds what the files of a save hold. */
int metrics_from_files(struct saves *saves, const struct save *save, struct save_metrics *metrics);
int metrics_from_names(const struct run_folder *folder, const struct save *save,
                       struct save_metrics *metrics);
struct save_progress metrics_progress(const struct save_metrics *metrics);

/* ---- promises.c ---- */

/* Sets `sound`, `vouched` and `awaits_file` from the save's own files. */
int save_examine(struct run_folder *folder, struct save *save);

/* ---- evidence.c ---- */

/* Sets `complete` for saves that follow each other. `certain`, if given, gets the index from which
 * earlier saves could not change the result, or the list's size. */
int saves_judge(struct run_folder *folder, const struct family *series, struct save_list *list,
                size_t *certain);
/* What the archive remembers of a settled save. */
uint64_t save_identity(const struct save *save);
/* `settled` is the value of that setting. */
bool save_is_settled(const struct save *save, const struct buffer *settled);

/* ---- latest.c ---- */

/* The furthest complete save of a series, among those with `number` if that is given. `found` has
 * no files if there is none. The caller clears it. */
int series_furthest(struct run_folder *folder, struct family *series, const uint64_t *number,
                    unsigned flags, struct save *found);
/* The series of the folder's latest save, or NULL if that is in a subfolder. */
int folder_latest(struct run_folder *folder, unsigned flags, const struct family **series,
                  struct save_place *place);
/* A place that shows exactly this save, whatever else has its number. */
struct save_place save_own_place(const struct save *save);

/* ---- parts.c ---- */

/* The name of an entry without the fields that vary. */
void entry_fixed_name(const struct run_folder *folder, const struct run_entry *entry,
                      char fixed[NAME_SIZE]);
/* Whether two names say the same of their files, as "G_last.pt" and "G_5.pt" do, or one says
 * nothing. */
bool entries_are_kin(const struct run_folder *folder, const struct run_entry *first,
                     const struct run_entry *second);
