/* Choose how to write each value. */
#include "cache.h"

enum {
    KEPT_BYTES = 1 << 20,
    SIGNAL_INTERVAL = 4096,
    /* A constant this short cannot nest deep enough to pass the definition's limit. */
    CONSTANT_BYTES = 96,
    CONSTANTS_KEPT = 512,
};

/* The last walk's memory, for the next. A walk that starts inside another finds none. */
static Workspace idle;

void walk_begin(Walk *walk, Writer *writer, bool summarize)
{
    memset(walk, 0, offsetof(Walk, open));
    walk->space = idle;
    memset(&idle, 0, sizeof idle);
    walk->writer = writer;
    walk->summarize = summarize;
}

void walk_end(Walk *walk)
{
    Workspace *space = &walk->space;
    size_t size = space->out.capacity + space->values.capacity * sizeof(PyObject *);
    if (!idle.out.items && space->out.items && size < KEPT_BYTES) {
        space->out.count = 0;
        idle = *space;
    } else {
        RELEASE(space->out);
        RELEASE(space->scratch);
        RELEASE(space->keys);
        RELEASE(space->values);
        RELEASE(space->entries);
        RELEASE(space->cuts);
    }
    hasher_clear(&walk->hasher);
}

int give_up(void)
{
    PyErr_SetString(PyExc_RecursionError, "left to the definition");
    return -1;
}

/* Go one level in. The caller comes out again with `walk->nesting--`. */
int walk_enter(Walk *walk, PyObject *value)
{
    if (walk->nesting == MAX_NESTING)
        return give_up();
    walk->open[walk->nesting++] = value;
    return 0;
}

static int finish_leaf(Walk *walk, size_t start)
{
    size_t size = walk->space.out.count - start;
    if (size <= INLINE_BYTES || !walk->summarize)
        return 0;
    add_work(walk, size / BYTES_PER_WORK);
    return summarize_leaf(walk, start);
}

static int write_text(Walk *walk, PyObject *text)
{
    Bytes *out = &walk->space.out;
    size_t start = out->count;
    int status;
    if (PyUnicode_IS_COMPACT_ASCII(text)) {
        status = frame_text(out, PyUnicode_DATA(text), (size_t)PyUnicode_GET_LENGTH(text));
    } else {
        PyObject *encoded = PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass");
        if (!encoded)
            return -1;
        status = frame_text(out, PyBytes_AS_STRING(encoded), (size_t)PyBytes_GET_SIZE(encoded));
        Py_DECREF(encoded);
    }
    return status < 0 ? -1 : finish_leaf(walk, start);
}

static int write_binary(Walk *walk, PyObject *data)
{
    size_t start = walk->space.out.count;
    if (frame_binary(&walk->space.out, PyBytes_AS_STRING(data), (size_t)PyBytes_GET_SIZE(data)) < 0)
        return -1;
    return finish_leaf(walk, start);
}

/* Gives 1 if the integer needs more than 64 bits. */
static int write_integer(Bytes *out, PyObject *integer)
{
    int overflow;
    long long number = PyLong_AsLongLongAndOverflow(integer, &overflow);
    if (!overflow)
        return frame_signed(out, number);
    unsigned long long large = PyLong_AsUnsignedLongLong(integer);
    if (large == (unsigned long long)-1 && PyErr_Occurred()) {
        PyErr_Clear();
        return 1;
    }
    return frame_unsigned(out, large);
}

static int write_name(Walk *walk, PyObject *name)
{
    if (walk->writer->rename == Py_None)
        return write_text(walk, name);
    PyObject *old = PyObject_CallOneArg(walk->writer->rename, name);
    if (!old)
        return -1;
    int status = PyUnicode_Check(old) ? write_text(walk, old) : give_up();
    Py_DECREF(old);
    return status;
}

/* Ask the rules what stands for the value, and write that. */
int write_description(Walk *walk, PyObject *value)
{
    return write_made(walk, PyObject_CallOneArg(walk->writer->describe, value));
}

static int write_immutable(Walk *walk, PyObject *value)
{
    Visit *visit = walk->visit;
    size_t mutable_count = walk->mutable_count;
    add_work(walk, DESCRIPTION_WORK);
    walk->visit = NULL;
    int status = write_description(walk, value);
    walk->visit = visit;
    walk->mutable_count = mutable_count;
    return status;
}

static int write_by_route(Walk *walk, PyObject *value, Route *route)
{
    Bytes *out = &walk->space.out;
    int status = 1;
    switch (route->kind) {
    case ROUTE_FORM: return write_form(walk, value);
    case ROUTE_ITEMS: return write_container(walk, value, SHAPE_ITEMS);
    case ROUTE_FIELDS: return write_container(walk, value, SHAPE_FIELDS);
    case ROUTE_PAIRS: return write_container(walk, value, SHAPE_PAIRS);
    case ROUTE_NAME: return write_name(walk, value);
    case ROUTE_TUPLE: return write_wrapped(walk, "tuple", NULL, value, SHAPE_TUPLE);
    case ROUTE_SET: return write_wrapped(walk, "set", NULL, value, SHAPE_SET);
    case ROUTE_FROZENSET: return write_wrapped(walk, "set", NULL, value, SHAPE_FROZENSET);
    case ROUTE_DICT: return write_container(walk, value, SHAPE_DICT);
    case ROUTE_OBJECT: return write_object(walk, value, route);
    case ROUTE_IMMUTABLE: return write_immutable(walk, value);
    case ROUTE_OPAQUE: return guard_nothing(walk) < 0 ? -1 : write_description(walk, value);
    case ROUTE_MACHINERY: return write_as_seen_from_here(walk, value, true);
    case ROUTE_SENTINEL: return write_as_seen_from_here(walk, value, false);
    case ROUTE_WEAK: return write_weak(walk, value);
    case ROUTE_DATE: status = write_date(out, value); break;
    case ROUTE_DATETIME: status = write_datetime(out, value); break;
    case ROUTE_DECIMAL: status = write_decimal(out, value); break;
    case ROUTE_UUID: status = write_uuid(out, value); break;
    case ROUTE_FIXED_PARTS: break;
    }
    return status == 1 ? write_description(walk, value) : status;
}

static int remember_constant(Walk *walk, Route *route, PyObject *identity, PyObject *value, size_t start)
{
    Bytes *out = &walk->space.out;
    /* The entry keeps the value alive, so that its id stays its own. */
    PyObject *entry = Py_BuildValue("y#O", out->items + start, (Py_ssize_t)(out->count - start), value);
    if (!entry)
        return -1;
    if (PyDict_GET_SIZE(route->constants) >= CONSTANTS_KEPT)
        PyDict_Clear(route->constants);
    int status = PyDict_SetItem(route->constants, identity, entry);
    Py_DECREF(entry);
    return status;
}

/* An enum member, time zone or class, whose bytes are remembered unless it holds something mutable. */
static int write_constant(Walk *walk, PyObject *value, Route *route)
{
    Bytes *out = &walk->space.out;
    PyObject *identity = PyLong_FromVoidPtr(value);
    if (!identity)
        return -1;
    int status;
    PyObject *entry = PyDict_GetItem(route->constants, identity);
    if (entry) {
        PyObject *known = PyTuple_GET_ITEM(entry, 0);
        status = bytes_append(out, PyBytes_AS_STRING(known), (size_t)PyBytes_GET_SIZE(known));
    } else {
        size_t start = out->count, mutable_count = walk->mutable_count, hashed_count = walk->hashed_count;
        status = write_by_route(walk, value, route);
        /* With nothing hashed, the summary and the canonical bytes are the same. */
        if (status == 0 && mutable_count == walk->mutable_count && hashed_count == walk->hashed_count &&
            out->count - start <= CONSTANT_BYTES)
            status = remember_constant(walk, route, identity, value, start);
    }
    Py_DECREF(identity);
    return status;
}

static int write_other(Walk *walk, PyObject *value)
{
    PyObject *routes = walk->writer->routes, *cls = (PyObject *)Py_TYPE(value);
    Py_INCREF(cls);
    PyObject *found = Py_XNewRef(PyDict_GetItemWithError(routes, cls));
    if (!found && !PyErr_Occurred())
        found = PyObject_GetItem(routes, cls);
    int status = -1;
    if (found) {
        Route *route = (Route *)found;
        /* Choosing a route runs Python code, which could have given the value another class. */
        if (!Py_IS_TYPE(found, &RouteType) || cls != (PyObject *)Py_TYPE(value))
            status = give_up();
        else if (route->constants && !walk->from_scratch && walk->writer->rename == Py_None)
            status = write_constant(walk, value, route);
        else
            status = write_by_route(walk, value, route);
        Py_DECREF(found);
    }
    Py_DECREF(cls);
    return status;
}

static int write_compound(Walk *walk, PyObject *value)
{
    return PyDict_CheckExact(value)   ? write_container(walk, value, SHAPE_DICT)
           : PyList_CheckExact(value) ? write_container(walk, value, SHAPE_LIST)
                                      : write_other(walk, value);
}

/* The caller holds a reference to `value`. */
int write_value(Walk *walk, PyObject *value)
{
    PyTypeObject *cls = Py_TYPE(value);
    Bytes *out = &walk->space.out;
    int status;
    if (cls == &PyUnicode_Type)
        return write_text(walk, value);
    if (cls == &PyLong_Type && (status = write_integer(out, value)) != 1)
        return status;
    if (cls == &PyFloat_Type)
        return frame_real(out, PyFloat_AS_DOUBLE(value));
    if (value == Py_None || cls == &PyBool_Type)
        return frame_byte(out, value == Py_None ? 0xC0 : value == Py_False ? 0xC2 : 0xC3);
    if (cls == &PyBytes_Type)
        return write_binary(walk, value);
    /* Shared members can make a small value endless to write, and Ctrl-C or a time limit must still end it.
     */
    if (++walk->containers_entered % SIGNAL_INTERVAL == 0 && PyErr_CheckSignals() < 0)
        return -1;
    return write_unless_it_leads_back(walk, value, write_compound);
}

/* Call this with an exception set. If that means giving up, write what the definition gives. */
int write_by_definition(Walk *walk, PyObject *value, PyObject *label)
{
    if (!PyErr_ExceptionMatches(walk->writer->gives_up))
        return -1;
    PyErr_Clear();
    PyObject *summarize = walk->summarize ? Py_True : Py_False;
    PyObject *defined = PyObject_CallFunctionObjArgs(walk->writer->define, value, summarize, label, NULL);
    if (!defined)
        return -1;
    char *data;
    Py_ssize_t size;
    int status = PyBytes_AsStringAndSize(defined, &data, &size);
    if (status == 0)
        status = bytes_append(&walk->space.out, data, (size_t)size);
    Py_DECREF(defined);
    return status;
}

int write_or_define(Walk *walk, PyObject *value, PyObject *label)
{
    size_t start = walk->space.out.count;
    if (write_value(walk, value) == 0)
        return 0;
    walk->space.out.count = start;
    return write_by_definition(walk, value, label);
}
