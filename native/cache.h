/* What a tracker keeps between checkpoints, so that it writes again only what has changed.
 *
 * A *part* is a cell, or one member of a branch. It keeps its summary, and *guards* that between
 * them notice every change to the objects that the summary was written from. A *branch* stands for a
 * large container inside a part. It keeps a part for each member, and the hash tree over them.
 *
 * A guard that fires makes its part *stale*, and every part above it. A checkpoint polls the
 * guards that cannot fire by themselves, and then writes the stale parts again.
 *
 * Three rules keep this exact:
 * - A guard is set before the objects that it guards are read, so no change falls between the two.
 * - Objects are compared by address, never by ==. Each one compared is kept alive by a reference,
 *   since a freed object's address is soon used again.
 * - Python code can change anything. It never runs while borrowed pointers are in use, so a
 *   reference is given up through `discard`, which puts off finalizers.
 */
#ifndef LZ_CACHE_H
#define LZ_CACHE_H

#include "walk.h"

typedef struct Branch Branch;
typedef struct Guard Guard;

/* Lists whose nodes can unlink themselves: `link` is the pointer that leads to the node. */
#define LINK(head, node, next, link)                                                                         \
    do {                                                                                                     \
        if (((node)->next = *(head)))                                                                        \
            (node)->next->link = &(node)->next;                                                              \
        *((node)->link = (head)) = (node);                                                                   \
    } while (0)
#define UNLINK(node, next, link)                                                                             \
    do {                                                                                                     \
        if ((*(node)->link = (node)->next))                                                                  \
            (node)->next->link = (node)->link;                                                               \
    } while (0)

/* One change to a dict or set. `value` is NULL if the key was removed. */
typedef struct {
    PyObject *key, *value;
    bool added;
} Edit;

/* The changes to a large container since its branch last read it. */
typedef struct {
    VECTOR(Edit) edits;
    size_t limit;
    bool complete;
} Journal;

typedef enum { GUARD_WORD, GUARD_LIST, GUARD_SET, GUARD_REFERENTS, GUARD_DICT } GuardKind;

struct Guard {
    Guard *next;
    Part *part;
    PyObject *object;
    union {
        size_t place; /* Among the lookout's polls of its kind. */
        struct {
            Guard *next_alike, **alike_link;
            Journal *journal;
        };
    };
    uint32_t held_count;
    uint8_t kind;
    bool fired;
    PyObject *held[]; /* References. Some kinds keep a copy of raw memory after these. */
};

typedef struct {
    const void *where;
    uintptr_t expected;
} WordPoll;

enum { INLINE_ITEMS = 4 };

typedef struct {
    PyListObject *list;
    Py_ssize_t count;
    union {
        PyObject *few[INLINE_ITEMS], **items;
    };
} ListPoll;

typedef VECTOR(Guard *) Guards;

/* A tracker's polled guards. Polling is bound by memory, so what it reads lies in flat arrays. */
typedef struct {
    VECTOR(WordPoll) words;
    VECTOR(ListPoll) lists;
    Guards word_guards, list_guards, other_guards;
    Objects discarded;
} Lookout;

typedef enum { KEY_UNREAD, KEY_IMMUTABLE, KEY_MUTABLE } KeyState;

struct Part {
    Branch *branch; /* NULL for a cell. */
    PyObject *key, *value;
    Guard *guards;
    Branch *branches;
    Part *next, **link, *next_stale, **stale_link;
    char *summary;
    uint32_t size, key_size;
    uint32_t place; /* Its index in a sequence, or its address in a mapping. */
    uint8_t key_state;
    bool stale;
    bool split; /* It was costly to write, so even its small containers get branches. */
    bool filed; /* It is in its branch's buckets. */
};

struct Visit {
    Lookout *lookout;
    Part *part;
    Branch *spare; /* The part's branches from last time, until each is claimed. */
    size_t work;
    bool unguarded; /* The part is written again at every checkpoint, so it needs no more guards. */
};

typedef struct {
    VECTOR(Hash) hashes;
    VECTOR(bool) stale;
} Level;

/* 64 ** 6 is more than the longest sequence. */
typedef struct {
    Level levels[6];
} Chunks;

typedef struct Bucket {
    struct Bucket *children; /* Sixteen, or NULL if it holds its parts itself. */
    VECTOR(Part *) parts;
    size_t count;
    Hash hash;
    bool hashed;
} Bucket;

struct Branch {
    Branch *next;
    Part *owner;
    bool is_mapping;
    int nesting;
    PyObject *source; /* The container that was last read, unless it was made for a description. */
    Guard *guard;     /* On the source. */
    Journal journal;
    Part *members, *stale_members;
    size_t count, size, mutable_keys;
    /* The members in the source's order. Following a journal leaves these behind. */
    bool in_order;
    Objects keys, values;
    VECTOR(Part *) parts;
    union {
        Chunks chunks;
        Bucket buckets;
    };
};

/* guards.c. The first group guard the part being visited, and do nothing if there is none. */
int guard_field(Walk *walk, PyObject *object, const void *field);
int guard_container(Walk *walk, PyObject *container, Shape shape);
int guard_referents(Walk *walk, PyObject *object);
int guard_nothing(Walk *walk);
int guard_source(Lookout *lookout, Branch *branch, Shape shape);
void guards_free(Lookout *lookout, Guard *first);
int guards_traverse(Guard *first, visitproc visit, void *arg);

/* lookout.c */
void guard_fire(Guard *guard);
void lookout_poll(Lookout *lookout);
void lookout_sweep(Lookout *lookout);
void lookout_free(Lookout *lookout);
void discard(Lookout *lookout, PyObject *object);

/* dict_watch.c */
void dict_watch_init(void);
bool dicts_are_watched(void);
int dict_watch(Guard *guard);
void dict_unwatch(Guard *guard);

/* parts.c */
Part *part_new(Branch *branch, PyObject *key, PyObject *value);
void part_free(Lookout *lookout, Part *part);
void part_queue(Part *part);
void part_set_key(Lookout *lookout, Part *part, PyObject *key);
void part_set_value(Lookout *lookout, Part *part, PyObject *value);
int part_store(Part *part, const char *summary, size_t size, size_t key_size);
int part_refresh(Walk *walk, Lookout *lookout, Part *part);
int part_traverse(Part *part, visitproc visit, void *arg);

/* branches.c */
int write_branch(Walk *walk, PyObject *container, Shape shape);
void branches_free(Lookout *lookout, Branch *first);
int branches_traverse(Branch *first, visitproc visit, void *arg);

/* alignment.c */
int align(Lookout *lookout, Branch *branch, PyObject **keys, PyObject **values, size_t count);

/* journal.c */
void journal_add(Journal *journal, PyObject *key, PyObject *value, bool added);
void journal_clear(Lookout *lookout, Journal *journal);
void journal_set_changes(Journal *journal, setentry *before, const PySetObject *set);
int journal_follow(Walk *walk, Branch *branch, size_t expected_count);

/* live_trees.c */
void chunks_touch(Chunks *chunks, size_t index);
int chunks_root(Walk *walk, Branch *branch, Hash *root);
void chunks_free(Chunks *chunks);
int buckets_add(Bucket *root, Part *part);
void buckets_remove(Bucket *root, Part *part);
void buckets_touch(Bucket *root, uint32_t address);
Bucket *buckets_find(Bucket *root, uint32_t address);
int buckets_root(Walk *walk, Bucket *root, Hash *hash);
int buckets_write_inline(Walk *walk, Bucket *root);
void buckets_free(Bucket *root);

/* What writing something adds to a visit's work, in units of one plain member. */
enum { DESCRIPTION_WORK = 8, BRANCH_WORK = 4, BYTES_PER_WORK = 32 };

static inline void add_work(Walk *walk, size_t work)
{
    if (walk->visit)
        walk->visit->work += work;
}

#endif
