/* Writing a value: its canonical bytes, or the summary that gets hashed.
 *
 * lzreplay/_encoding/rules/definition.py defines both. This code explains no error: where it gives up,
 * the definition is asked, and gives either the bytes or the error with its path.
 *
 * A function that returns int gives -1, with an exception set, if it fails.
 */
#ifndef LZ_WALK_H
#define LZ_WALK_H

#include "frames.h"

#if defined(Py_GIL_DISABLED) || defined(PYPY_VERSION) || SIZEOF_VOID_P != 8
#error "the compiled core needs a 64-bit CPython that has the GIL"
#endif

enum {
    INLINE_BYTES = 2048,
    CHUNK_MEMBERS = 64,
    BUCKET_ENTRIES = 32,
    ADDRESS_DIGITS = 8,
    HASH_BYTES = 32,
    DIGEST_BYTES = 16,
    /* Far enough under the definition's limit of 400 that only the definition has to enforce it. */
    MAX_NESTING = 300,
};

typedef struct Part Part;
typedef struct Visit Visit;

/* How to write the instances of one class. lzreplay/_encoding/cores/compiled.py chooses it. */
typedef enum {
    ROUTE_FORM,
    ROUTE_ITEMS,
    ROUTE_FIELDS,
    ROUTE_PAIRS,
    ROUTE_NAME,
    ROUTE_TUPLE,
    ROUTE_SET,
    ROUTE_FROZENSET,
    ROUTE_DICT,
    ROUTE_DATE,
    ROUTE_DATETIME,
    ROUTE_DECIMAL,
    ROUTE_UUID,
    ROUTE_IMMUTABLE,
    ROUTE_FIXED_PARTS,
    ROUTE_OBJECT,
    ROUTE_OPAQUE,
    ROUTE_MACHINERY,
    ROUTE_SENTINEL,
    ROUTE_WEAK,
} RouteKind;

/* How to notice a change in what an object holds by being a built-in container. */
typedef enum { CONTENTS_FIXED, CONTENTS_DICT, CONTENTS_REFERENTS } Contents;

typedef struct {
    PyObject *name;
    Py_ssize_t offset;
    bool is_store; /* It holds None or a dict of further attributes. */
    bool is_judged;
} Slot;

typedef struct {
    PyObject_HEAD
    RouteKind kind;
    PyObject *constants; /* id -> (bytes, value), for a class with few instances. Otherwise NULL. */
    /* The rest is for ROUTE_OBJECT. */
    PyObject *plain_name; /* NULL if only the rules can describe an instance. */
    PyObject *special;    /* Attribute name -> True if the rules judge it, False if it never counts. */
    bool has_dict;
    Contents contents;
    VECTOR(Slot) slots;
} Route;

/* The rules of one run. lzreplay/_encoding/_native.pyi describes the fields. */
typedef struct {
    PyObject_HEAD
    PyObject *routes, *describe, *rename, *define, *describe_here, *the_subject, *gives_up, *new_hasher;
    PyObject *view;    /* NULL, or the subject and whether the cells are its attributes. */
    PyObject *subject; /* Borrowed from the view. */
} Writer;

/* The methods of one hasher of the blake3 package. */
typedef struct {
    PyObject *reset, *update, *digest;
} Hasher;

/* One entry of a mapping: the bytes of its key, and then those of its value. */
typedef struct {
    const char *bytes;
    size_t size, key_size;
    uint32_t address;
    Part *part;
} Entry;

/* Working memory. All but `scratch` are stacks, which a container leaves as it found them. */
typedef struct {
    Bytes out, scratch;
    Objects keys, values;
    VECTOR(Entry) entries;
    VECTOR(size_t) cuts;
} Workspace;

typedef struct {
    Workspace space;
    Writer *writer;
    bool summarize;
    bool from_scratch;    /* Do not even use the remembered bytes of constants. */
    Hasher hasher;        /* For the nodes of trees. It is made when first needed. */
    Visit *visit;         /* The part of a tracked cell that is being written, if any. */
    size_t mutable_count; /* Goes up at each thing that could change later. */
    size_t hashed_count;  /* Goes up at each node that is hashed. */
    size_t containers_entered;
    PyObject *label;       /* Of the tracked cell that is being written, if any. Borrowed. */
    int nesting;
    PyObject *open[MAX_NESTING];
} Walk;

/* What holds a container's members. ITEMS, FIELDS and PAIRS were made for one description. */
typedef enum {
    SHAPE_LIST,
    SHAPE_TUPLE,
    SHAPE_ITEMS,
    SHAPE_DICT,
    SHAPE_SET,
    SHAPE_FROZENSET,
    SHAPE_FIELDS,
    SHAPE_PAIRS,
} Shape;

static inline bool is_mapping(Shape shape)
{
    return shape >= SHAPE_DICT;
}

/* The member at one place of a set's table, or NULL. A place whose member was removed has the hash -1. */
static inline PyObject *set_entry_key(const setentry *entry)
{
    return entry->hash == -1 ? NULL : entry->key;
}

/* walk.c */
void walk_begin(Walk *walk, Writer *writer, bool summarize);
void walk_end(Walk *walk);
int walk_enter(Walk *walk, PyObject *value);
int give_up(void);
int write_value(Walk *walk, PyObject *value);
int write_description(Walk *walk, PyObject *value);
int write_by_definition(Walk *walk, PyObject *value, PyObject *label);
int write_or_define(Walk *walk, PyObject *value, PyObject *label);

/* references.c */
int write_made(Walk *walk, PyObject *description);
int write_unless_it_leads_back(Walk *walk, PyObject *value, int (*write)(Walk *, PyObject *));
int write_weak(Walk *walk, PyObject *reference);
int write_as_seen_from_here(Walk *walk, PyObject *value, bool depends_on_view);

/* containers.c */
Py_ssize_t push_members(Walk *walk, PyObject *container, Shape shape);
int write_container(Walk *walk, PyObject *container, Shape shape);
int write_form(Walk *walk, PyObject *form);
int write_wrapped(Walk *walk, const char *kind, PyObject *name, PyObject *container, Shape shape);

/* objects.c */
int write_object(Walk *walk, PyObject *object, Route *route);

/* standard.c. These give 1 if the value is unusual, and so needs its rule. */
int standard_init(void);
int write_date(Bytes *out, PyObject *value);
int write_datetime(Bytes *out, PyObject *value);
int write_decimal(Bytes *out, PyObject *value);
int write_uuid(Bytes *out, PyObject *value);

/* checkpoints.c */
PyObject *pack_checkpoint(PyObject *module, PyObject *const *arguments, Py_ssize_t argument_count);

/* plain_data.c */
PyObject *pack_if_plain(PyObject *module, PyObject *value);

/* tree.c */
typedef enum { ROLE_CHUNK, ROLE_CHUNKS, ROLE_BUCKET, ROLE_BUCKETS, ROLE_LEAF } Role;
typedef struct {
    char bytes[HASH_BYTES];
} Hash;

int tree_init(void);
int hasher_bind(Hasher *hasher, PyObject *blake3);
void hasher_clear(Hasher *hasher);
PyObject *digest_with(Hasher *hasher, PyObject *data, bool short_digest);
int hash_node(Walk *walk, Role role, size_t children, const void *data, size_t size, Hash *hash);
int hash_bucket(Walk *walk, Entry *entries, size_t count, Hash *hash);
uint32_t address_of(const char *key, size_t size);
bool sort_canonically(Entry *entries, size_t count);
int refer_to_root(Walk *walk, size_t head_start, size_t head_end, const Hash *root);
int summarize_leaf(Walk *walk, size_t start);
int summarize_array(Walk *walk, size_t head_start, size_t count, const size_t *chunk_starts);
int summarize_mapping(Walk *walk, size_t head_start, Entry *entries, size_t count);

static inline int address_digit(uint32_t address, int depth)
{
    return (address >> 4 * (ADDRESS_DIGITS - 1 - depth)) & 0xF;
}

extern PyTypeObject RouteType, WriterType, TrackerType;

#endif
