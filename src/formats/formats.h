/* Finds the checkpoints in a file, opens them, and finds tensors in a stream of writes.
 *
 * The results are only advice on how to store and show a file. Bad bytes are never an error here,
 * and memory and time stay bounded whatever they are. registry.h says how to add a format. */
#pragma once

#include "base/buffer.h"
#include "checkpoint/byte_source.h"
#include "codec/codec.h"

struct checkpoint;
struct notes;

/* The table of formats, in the order of detection. A row has the format's constant, its number,
 * which archives store, and its struct format_ops. The number 0 means no checkpoint.
 *
 * The storages of a bundle, and some of a pt2, lie in a file within the file, and each of the two
 * may have a checksum over them. Those of a zstd frame have ranges in what that decodes to. */
#define FORMATS(ROW)                                                                               \
    ROW(FORMAT_NPZ, 6, npz_format) /* Before torch's, so that data/x.npy counts as an array. */    \
    ROW(FORMAT_PT2, 7, pt2_format) /* Before torch's too, which takes all of data/. */             \
    ROW(FORMAT_TORCH_ZIP, 1, torch_zip_format)                                                     \
    ROW(FORMAT_PACKAGE, 8, package_format)                                                         \
    ROW(FORMAT_ZIP_BUNDLE, 9, zip_bundle_format)                                                   \
    ROW(FORMAT_TAR_BUNDLE, 10, tar_bundle_format)                                                  \
    ROW(FORMAT_ZSTD, 11, zstd_format) /* Before pickle, as both can start with "(". */             \
    ROW(FORMAT_NPY, 5, npy_format)                                                                 \
    ROW(FORMAT_SAFETENSORS, 4, safetensors_format) /* Before pickle: its start can look alike. */  \
    ROW(FORMAT_PICKLE, 3, pickle_format)                                                           \
    ROW(FORMAT_TORCH_LEGACY, 2, torch_legacy_format)

#define FORMAT_NUMBER(constant, number, ops) constant = (number),
enum format { FORMATS(FORMAT_NUMBER) };

/* What thinning has done to a checkpoint. Archives store these bits. */
enum thin_mark {
    MARK_MOMENTS_ROUNDED = 1,
    MARK_WEIGHTS_ROUNDED = 2,
    MARK_NO_OPTIMIZER = 4,
    MARKS_ALL = 7,
};

/* Where one checkpoint lies in a file. */
struct span {
    uint64_t offset, length;
    enum format format;
    bool complete;
    bool checked;    /* If it is torn, the spans after it are known to be no part of its data. */
    uint8_t thinned; /* Its thin_marks. No parser sets or needs them. */
};

/* Reports the checkpoints at and after `from`, in order, without overlap and none of them empty.
 * `from` is 0 or the end of a complete checkpoint. A file that does not start with a checkpoint
 * has none, which takes one small read to see. Tensor data is not read, except to find what
 * follows a torn checkpoint. Fails only if `source` or `each` does, or for lack of memory. */
int find_checkpoints(const struct byte_source *source, uint64_t from,
                     int (*each)(void *context, const struct span *span), void *context);
/* What is known of how a file came to be. */
struct file_history {
    /* The rising offsets after `from` at which a new writer began to append. Only those can show
     * that a checkpoint within the data of a torn one is no part of that data. */
    const uint64_t *appends;
    size_t count;
    /* What the last search left, and how many bytes at the start are as they were then. This search
     * goes on from there, with the same result as from the start, and replaces the notes. */
    struct buffer *notes;
    uint64_t same;
};

/* The same, for a file that has been written to. */
int find_appended_checkpoints(const struct byte_source *source, uint64_t from,
                              const struct file_history *history,
                              int (*each)(void *context, const struct span *span), void *context);
/* Among spans that release 1.0.0 found, gives those that are only data of a torn checkpoint the
 * format 0 and makes them incomplete. They keep their places, so that no record is renumbered. */
int refute_false_spans(const struct byte_source *source, struct span *spans, size_t count);

/* Reads headers and pickles, never tensor data, and executes nothing. Bad bytes give a checkpoint
 * with a flaw, holding what could be read. Fails only if `source` does, or for lack of memory. */
int checkpoint_open(const struct byte_source *source, const struct span *span,
                    struct checkpoint **checkpoint);
/* Opens a whole .distcp file as one checkpoint. `metadata` is the opened .metadata of its folder,
 * which names the parts of `file_name`, and may be freed afterwards. -ENOENT if it names none. */
int checkpoint_open_distcp(const struct byte_source *source, const struct checkpoint *metadata,
                           const char *file_name, struct checkpoint **checkpoint);

/* Gives the file of each part that an opened .metadata names, or NULL where that is no text. */
int distcp_each_file(const struct checkpoint *metadata,
                     int (*each)(void *context, const char *name), void *context);

/* A joined checkpoint is several files of one folder, its shards, and an index that names them. */
enum index_kind {
    INDEX_NONE,
    INDEX_SHARDED_MODEL, /* model.safetensors.index.json */
    INDEX_DISTRIBUTED,   /* .metadata */
    INDEX_BY_RANK,       /* __0.metadata, which stands for those of all ranks */
};

/* What a file of that name would be an index of. If anything, `stem` gets the name for that. */
enum index_kind index_kind_of(const char *file, char *stem, size_t capacity);

/* The files as one source, in which the index comes first. No read spans two files. */
struct shard_folder {
    struct byte_source source; /* It needs no `size`. */
    uint64_t index_size;
    /* Where a file lies in the source, whose context it takes. It is asked many times for each.
     * -ENOENT comes with a text that names the file. */
    int (*find)(void *context, const char *name, uint64_t *offset, uint64_t *size);
};

/* Like checkpoint_open(). A missing or torn shard is a flaw. -ENOENT if the file is no index. */
int checkpoint_open_joined(const struct shard_folder *folder, enum index_kind kind,
                           struct checkpoint **checkpoint);

/* A scanner follows bytes as they are written, from an offset where a checkpoint may start. */
struct scanner;

/* The `total` of a tensor whose size is written only after its data. */
#define SCAN_TOTAL_UNKNOWN (UINT64_C(1) << 62)

struct scan_run {
    size_t size; /* How many of the bytes fed this describes: at least one. */
    bool tensor; /* Raw data of one tensor or storage. The fields below count only then. */
    enum element element;
    uint64_t done;  /* Bytes of this tensor before this run. */
    uint64_t total; /* Bytes of the whole tensor. */
    uint64_t name;  /* A hash of its name or position, which the next save will repeat. */
    /* With SCAN_TOTAL_UNKNOWN, runs go on through the mark that ends the tensor. In the last one
     * this is the size of that mark, which may have begun in an earlier run. Otherwise it is 0. */
    size_t excess;
};

struct scanner *scanner_new(void);
void scanner_free(struct scanner *scanner);
/* Takes a prefix of `size` > 0 bytes and says what it is. Without memory it finds no tensors. */
void scanner_feed(struct scanner *scanner, const uint8_t *data, size_t size, struct scan_run *run);
/* Whether the bytes so far end inside a checkpoint, or may, as it had no memory to follow one. */
bool scanner_unfinished(const struct scanner *scanner);
/* Whether all the bytes so far are too few to tell if they start one. */
bool scanner_undecided(const struct scanner *scanner);
