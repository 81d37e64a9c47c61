/* Which of a stream's cells changed since its last checkpoint. */
#include "cache.h"

typedef struct {
    PyObject *label;
    Part *part;         /* NULL if nothing is kept of the value. */
    PyObject *digest;   /* Of the value when it was last read. */
    PyObject *reported; /* The digest that the caller last heard of. */
    bool present;
} Cell;

typedef struct {
    PyObject_HEAD
    Writer *writer;
    Hasher keyed_hasher, node_hasher;
    PyObject *labelled;
    VECTOR(Cell) cells;
    PyObject *indexes; /* Label -> index among the cells. */
    Lookout lookout;
    PyObject *rules_token, *known_token;
    PyObject *subject_class;
    bool busy;
} Tracker;

static void forget_value(Tracker *self, Cell *cell)
{
    if (cell->part)
        part_free(&self->lookout, cell->part);
    cell->part = NULL;
}

static void free_cell(Tracker *self, Cell *cell)
{
    forget_value(self, cell);
    Py_CLEAR(cell->label);
    Py_CLEAR(cell->digest);
    Py_CLEAR(cell->reported);
}

/* The token is another object once a user has taught the encoding something, which outdates every summary. */
static PyObject *current_token(Tracker *self)
{
    PyObject *token;
    Py_ssize_t position = 0;
    if (PyDict_Next(self->rules_token, &position, NULL, &token))
        return Py_NewRef(token);
    token = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type);
    if (token && PyDict_SetItem(self->rules_token, Py_None, token) < 0)
        Py_CLEAR(token);
    return token;
}

static int begin(Tracker *self, Walk *walk)
{
    if (self->busy) {
        PyErr_SetString(PyExc_RuntimeError, "a tracker takes one checkpoint at a time");
        return -1;
    }
    PyObject *token = current_token(self);
    if (!token)
        return -1;
    self->busy = true;
    PyObject *subject_class = self->writer->subject ? (PyObject *)Py_TYPE(self->writer->subject) : NULL;
    for (size_t index = 0; index < self->cells.count; index++) {
        self->cells.items[index].present = false;
        if (token != self->known_token || subject_class != self->subject_class)
            forget_value(self, &self->cells.items[index]);
    }
    Py_XSETREF(self->known_token, token);
    Py_XSETREF(self->subject_class, Py_XNewRef(subject_class));
    walk_begin(walk, self->writer, true);
    walk->hasher = self->node_hasher;
    lookout_poll(&self->lookout);
    return 0;
}

static void end(Tracker *self, Walk *walk)
{
    self->node_hasher = walk->hasher;
    walk->hasher = (Hasher){0};
    walk_end(walk);
    lookout_sweep(&self->lookout);
    self->busy = false;
}

static int set_index(Tracker *self, PyObject *label, size_t index)
{
    PyObject *number = PyLong_FromSize_t(index);
    int status = number ? PyDict_SetItem(self->indexes, label, number) : -1;
    Py_XDECREF(number);
    return status;
}

/* Labels tend to come in the same order each time, so `guess` is tried first. */
static Cell *cell_for(Tracker *self, PyObject *label, size_t guess)
{
    if (guess < self->cells.count && self->cells.items[guess].label == label)
        return &self->cells.items[guess];
    PyObject *index = PyDict_GetItem(self->indexes, label);
    if (index)
        return &self->cells.items[PyLong_AsSize_t(index)];
    if (RESERVE(self->cells, 1) < 0 || set_index(self, label, self->cells.count) < 0)
        return NULL;
    self->cells.items[self->cells.count] = (Cell){.label = Py_NewRef(label)};
    return &self->cells.items[self->cells.count++];
}

static int set_digest(Tracker *self, Cell *cell, const char *summary, size_t size)
{
    PyObject *data = PyBytes_FromStringAndSize(summary, (Py_ssize_t)size);
    PyObject *digest = data ? digest_with(&self->keyed_hasher, data, true) : NULL;
    Py_XDECREF(data);
    if (!digest) {
        forget_value(self, cell);
        return -1;
    }
    Py_XSETREF(cell->digest, digest);
    return 0;
}

static int read_cell(Tracker *self, Walk *walk, Cell *cell, PyObject *value)
{
    if (cell->part && cell->part->value == value && !cell->part->stale)
        return 0;
    if (cell->part)
        part_set_value(&self->lookout, cell->part, value);
    else if (!(cell->part = part_new(NULL, NULL, value)))
        return -1;
    walk->label = cell->label;
    int changed = part_refresh(walk, &self->lookout, cell->part);
    walk->label = NULL;
    if (changed >= 0)
        return changed ? set_digest(self, cell, cell->part->summary, cell->part->size) : 0;
    Py_INCREF(value);
    forget_value(self, cell);
    Bytes *out = &walk->space.out;
    int status = write_by_definition(walk, value, cell->label);
    if (status == 0)
        status = set_digest(self, cell, out->items, out->count);
    out->count = 0;
    discard(&self->lookout, value);
    return status;
}

/* Gives 1, having read only some, if a label is not exactly a str. */
static int read_cells(Tracker *self, Walk *walk, PyObject *cells)
{
    PyObject *label, *value;
    size_t guess = 0;
    for (Py_ssize_t position = 0; PyDict_Next(cells, &position, &label, &value);) {
        if (!PyUnicode_CheckExact(label))
            return 1;
        Cell *cell = cell_for(self, label, guess);
        if (!cell || read_cell(self, walk, cell, value) < 0)
            return -1;
        cell->present = true;
        guess = (size_t)(cell - self->cells.items) + 1;
    }
    return 0;
}

/* The last cell takes the place of each that is gone. */
static int remove_absent(Tracker *self)
{
    for (size_t index = self->cells.count; index--;) {
        Cell *cell = &self->cells.items[index], *last = &self->cells.items[self->cells.count - 1];
        if (cell->present)
            continue;
        if (set_index(self, last->label, index) < 0 || PyDict_DelItem(self->indexes, cell->label) < 0)
            return -1;
        free_cell(self, cell);
        *cell = *last;
        self->cells.count--;
    }
    return 0;
}

static bool same_digest(PyObject *one, PyObject *other)
{
    return one == other ||
           (one && other && memcmp(PyBytes_AS_STRING(one), PyBytes_AS_STRING(other), DIGEST_BYTES) == 0);
}

/* Changes count as reported only here, so those found before an error are reported by the next call. */
static PyObject *report(Tracker *self)
{
    PyObject *changes = PyDict_New();
    bool any_absent = false;
    for (size_t index = 0; changes && index < self->cells.count; index++) {
        Cell *cell = &self->cells.items[index];
        PyObject *digest = cell->present ? cell->digest : NULL;
        any_absent |= !cell->present;
        if (same_digest(digest, cell->reported))
            continue;
        if (PyDict_SetItem(changes, cell->label, digest ? digest : Py_None) < 0)
            Py_CLEAR(changes);
        Py_XSETREF(cell->reported, Py_XNewRef(digest));
    }
    if (changes && any_absent && remove_absent(self) < 0)
        Py_CLEAR(changes);
    return changes;
}

static PyObject *tracker_changes(PyObject *object, PyObject *cells)
{
    Tracker *self = (Tracker *)object;
    Walk walk;
    if (begin(self, &walk) < 0)
        return NULL;
    int status = PyDict_CheckExact(cells) ? read_cells(self, &walk, cells) : 1;
    if (status == 1) {
        PyObject *labelled = PyObject_CallOneArg(self->labelled, cells);
        status = !labelled ? -1 : PyDict_CheckExact(labelled) ? read_cells(self, &walk, labelled) : 1;
        if (status == 1)
            PyErr_SetString(PyExc_TypeError, "the cells must be a dict whose keys are str");
        Py_XDECREF(labelled);
    }
    PyObject *changes = status == 0 ? report(self) : NULL;
    end(self, &walk);
    return changes;
}

/* Gives 1 if the kept summary, once brought up to date, is not the one that is written from scratch. */
static int disagrees(Tracker *self, Walk *walk, Cell *cell)
{
    Bytes *out = &walk->space.out;
    if (read_cell(self, walk, cell, cell->part->value) < 0)
        return -1;
    Part *part = cell->part;
    if (!part)
        return 0;
    walk->from_scratch = true;
    int status = write_or_define(walk, part->value, cell->label);
    walk->from_scratch = false;
    if (status == 0)
        status = out->count != part->size || memcmp(out->items, part->summary, part->size) != 0;
    out->count = 0;
    return status;
}

static PyObject *tracker_disagreements(PyObject *object, PyObject *Py_UNUSED(ignored))
{
    Tracker *self = (Tracker *)object;
    Walk walk;
    if (begin(self, &walk) < 0)
        return NULL;
    PyObject *found = PyDict_New();
    for (size_t index = 0; found && index < self->cells.count; index++) {
        Cell *cell = &self->cells.items[index];
        int status = cell->part ? disagrees(self, &walk, cell) : 0;
        if (status < 0 || (status && PyDict_SetItem(found, cell->label, cell->part->value) < 0))
            Py_CLEAR(found);
    }
    end(self, &walk);
    return found;
}

static PyObject *tracker_new(PyTypeObject *cls, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *writer, *keyed_hasher, *labelled, *rules_token;
    if (!PyArg_ParseTuple(arguments, "O!OOO!", &WriterType, &writer, &keyed_hasher, &labelled, &PyDict_Type,
                          &rules_token))
        return NULL;
    Tracker *self = (Tracker *)cls->tp_alloc(cls, 0);
    if (!self)
        return NULL;
    self->writer = (Writer *)Py_NewRef(writer);
    self->labelled = Py_NewRef(labelled);
    self->rules_token = Py_NewRef(rules_token);
    if (!(self->indexes = PyDict_New()) || hasher_bind(&self->keyed_hasher, keyed_hasher) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* Only the observed values can lead back to the tracker. */
static int tracker_traverse(PyObject *object, visitproc visit, void *arg)
{
    Tracker *self = (Tracker *)object;
    int status = 0;
    /* During a checkpoint the parts are in flux. The tracker is in use then, and so is all that it holds. */
    for (size_t index = 0; index < self->cells.count && !self->busy && !status; index++)
        if (self->cells.items[index].part)
            status = part_traverse(self->cells.items[index].part, visit, arg);
    return status;
}

static int tracker_clear(PyObject *object)
{
    Tracker *self = (Tracker *)object;
    self->busy = true;
    for (size_t index = 0; index < self->cells.count; index++)
        forget_value(self, &self->cells.items[index]);
    lookout_free(&self->lookout);
    self->busy = false;
    return 0;
}

static void tracker_dealloc(PyObject *object)
{
    Tracker *self = (Tracker *)object;
    PyObject_GC_UnTrack(object);
    tracker_clear(object);
    for (size_t index = 0; index < self->cells.count; index++)
        free_cell(self, &self->cells.items[index]);
    RELEASE(self->cells);
    Py_XDECREF(self->indexes);
    Py_XDECREF(self->known_token);
    Py_XDECREF(self->subject_class);
    Py_XDECREF(self->rules_token);
    Py_XDECREF(self->labelled);
    hasher_clear(&self->node_hasher);
    hasher_clear(&self->keyed_hasher);
    Py_XDECREF(self->writer);
    Py_TYPE(object)->tp_free(object);
}

static PyMethodDef tracker_methods[] = {
    {"changes", tracker_changes, METH_O, NULL},
    {"disagreements", tracker_disagreements, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject TrackerType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lzreplay._encoding._native.Tracker",
    .tp_basicsize = sizeof(Tracker),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = tracker_new,
    .tp_dealloc = tracker_dealloc,
    .tp_traverse = tracker_traverse,
    .tp_clear = tracker_clear,
    .tp_methods = tracker_methods,
};
