/* Pack one checkpoint as a fingerprint stores it. `pack_checkpoint` in plain.py is the definition. */
#include "walk.h"

typedef struct {
    PyObject *label, *digest;
} Change;

enum { FEW_CHANGES = 16 };

static int compare_labels(const void *one, const void *other)
{
    return PyUnicode_Compare(((const Change *)one)->label, ((const Change *)other)->label);
}

static void sort_changes(Change *changes, size_t count)
{
    if (count > FEW_CHANGES) {
        qsort(changes, count, sizeof *changes, compare_labels);
        return;
    }
    for (size_t next = 1; next < count; next++) {
        Change change = changes[next];
        size_t place = next;
        for (; place && compare_labels(&changes[place - 1], &change) > 0; place--)
            changes[place] = changes[place - 1];
        changes[place] = change;
    }
}

/* A label that has no index yet gets the next one. */
static Py_ssize_t index_of(PyObject *label, PyObject *indexes)
{
    PyObject *index = PyDict_GetItemWithError(indexes, label);
    if (index)
        return PyLong_AsSsize_t(index);
    Py_ssize_t next = PyDict_GET_SIZE(indexes);
    if (PyErr_Occurred() || !(index = PyLong_FromSsize_t(next)))
        return -1;
    int status = PyDict_SetItem(indexes, label, index);
    Py_DECREF(index);
    return status < 0 ? -1 : next;
}

static int write_changes(Bytes *out, PyObject *given, Change *changes, PyObject *indexes)
{
    size_t count = 0;
    PyObject *label, *digest;
    for (Py_ssize_t position = 0; PyDict_Next(given, &position, &label, &digest);) {
        if (!PyUnicode_CheckExact(label) || (digest != Py_None && !PyBytes_Check(digest))) {
            PyErr_SetString(PyExc_TypeError, "a change is a label and its digest or None");
            return -1;
        }
        changes[count++] = (Change){label, digest};
    }
    sort_changes(changes, count);
    int status = frame_map_head(out, count);
    for (Change *change = changes; change < changes + count && status == 0; change++) {
        Py_ssize_t index = index_of(change->label, indexes);
        if (index < 0 || frame_signed(out, index) < 0)
            return -1;
        digest = change->digest;
        status = digest == Py_None ? frame_byte(out, 0xC0)
                                   : frame_binary(out, PyBytes_AS_STRING(digest), (size_t)Py_SIZE(digest));
    }
    return status;
}

PyObject *pack_checkpoint(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t argument_count)
{
    if (argument_count != 3 || !PyDict_Check(arguments[1]) || !PyDict_Check(arguments[2]))
        return PyErr_Format(PyExc_TypeError, "pack_checkpoint takes a seq and two dicts");
    long long seq = PyLong_AsLongLong(arguments[0]);
    if (seq == -1 && PyErr_Occurred())
        return NULL;
    size_t count = (size_t)PyDict_GET_SIZE(arguments[1]);
    Change few[FEW_CHANGES], *changes = count <= FEW_CHANGES ? few : allocate_zeroed(count, sizeof *changes);
    Bytes out = {0};
    PyObject *packed = NULL;
    if (changes && RESERVE(out, 32 + 2 * DIGEST_BYTES * count) == 0 && frame_array_head(&out, 2) == 0 &&
        frame_signed(&out, seq) == 0 && write_changes(&out, arguments[1], changes, arguments[2]) == 0)
        packed = PyBytes_FromStringAndSize(out.items, (Py_ssize_t)out.count);
    RELEASE(out);
    if (changes != few)
        PyMem_Free(changes);
    return packed;
}
