/* The module lzreplay._encoding._native and its Writer. Its stub, _native.pyi, describes them. */
#include "cache.h"

static PyObject *finish(Walk *walk, int status)
{
    Bytes *out = &walk->space.out;
    PyObject *written = status < 0 ? NULL : PyBytes_FromStringAndSize(out->items, (Py_ssize_t)out->count);
    walk_end(walk);
    return written;
}

static PyObject *writer_encode(PyObject *writer, PyObject *value)
{
    Walk walk;
    walk_begin(&walk, (Writer *)writer, false);
    return finish(&walk, write_or_define(&walk, value, Py_None));
}

static PyObject *writer_summarize(PyObject *writer, PyObject *value)
{
    Walk walk;
    walk_begin(&walk, (Writer *)writer, true);
    return finish(&walk, write_or_define(&walk, value, Py_None));
}

static int write_record(Walk *walk, PyObject *record, PyObject *names)
{
    int status = frame_array_head(&walk->space.out, (size_t)PyTuple_GET_SIZE(names));
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(names) && status == 0; index++) {
        PyObject *field = PyObject_GetAttr(record, PyTuple_GET_ITEM(names, index));
        status = field ? write_value(walk, field) : -1;
        Py_XDECREF(field);
    }
    return status;
}

/* Call this where `write_record` has failed. The definition is given the list of the fields. */
static int define_record(Walk *walk, PyObject *record, PyObject *names)
{
    if (!PyErr_ExceptionMatches(walk->writer->gives_up))
        return -1;
    PyErr_Clear();
    PyObject *fields = PySequence_List(names);
    for (Py_ssize_t index = 0; fields && index < PyTuple_GET_SIZE(names); index++) {
        PyObject *field = PyObject_GetAttr(record, PyTuple_GET_ITEM(names, index));
        if (!field || PyList_SetItem(fields, index, field) < 0)
            Py_CLEAR(fields);
    }
    int status = fields ? write_or_define(walk, fields, Py_None) : -1;
    Py_XDECREF(fields);
    return status;
}

static PyObject *writer_encode_records(PyObject *writer, PyObject *arguments)
{
    PyObject *records, *names;
    if (!PyArg_ParseTuple(arguments, "OO!", &records, &PyTuple_Type, &names) ||
        !(records = PySequence_Tuple(records)))
        return NULL;
    Walk walk;
    walk_begin(&walk, (Writer *)writer, false);
    int status = 0;
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(records) && status == 0; index++) {
        size_t start = walk.space.out.count;
        if (write_record(&walk, PyTuple_GET_ITEM(records, index), names) < 0) {
            walk.space.out.count = start;
            status = define_record(&walk, PyTuple_GET_ITEM(records, index), names);
        }
    }
    Py_DECREF(records);
    return finish(&walk, status);
}

static PyObject *writer_look_from(PyObject *object, PyObject *view)
{
    Writer *writer = (Writer *)object;
    if (!PyTuple_Check(view) || PyTuple_GET_SIZE(view) != 2)
        return PyErr_Format(PyExc_TypeError, "a view is a subject and a bool");
    writer->subject = PyTuple_GET_ITEM(view, 0);
    Py_XSETREF(writer->view, Py_NewRef(view));
    Py_RETURN_NONE;
}

static PyObject *writer_new(PyTypeObject *cls, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"routes",         "describe", "rename",     "define", "describe_here",
                            "the_subject", "gives_up", "new_hasher", NULL};
    PyObject *routes, *describe, *rename, *define, *describe_here, *the_subject, *gives_up, *new_hasher;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!OOOOOOO", names, &PyDict_Type, &routes,
                                     &describe, &rename, &define, &describe_here, &the_subject, &gives_up,
                                     &new_hasher))
        return NULL;
    Writer *writer = (Writer *)cls->tp_alloc(cls, 0);
    if (!writer)
        return NULL;
    writer->routes = Py_NewRef(routes);
    writer->describe = Py_NewRef(describe);
    writer->rename = Py_NewRef(rename);
    writer->define = Py_NewRef(define);
    writer->describe_here = Py_NewRef(describe_here);
    writer->the_subject = Py_NewRef(the_subject);
    writer->gives_up = Py_NewRef(gives_up);
    writer->new_hasher = Py_NewRef(new_hasher);
    return (PyObject *)writer;
}

/* These can lead back to the writer, by way of an object that the collector can clear. */
static int writer_traverse(PyObject *object, visitproc visit, void *arg)
{
    Writer *writer = (Writer *)object;
    Py_VISIT(writer->define);
    Py_VISIT(writer->describe_here);
    Py_VISIT(writer->view);
    return 0;
}

static void writer_dealloc(PyObject *object)
{
    Writer *writer = (Writer *)object;
    PyObject_GC_UnTrack(object);
    Py_DECREF(writer->routes);
    Py_DECREF(writer->describe);
    Py_DECREF(writer->rename);
    Py_DECREF(writer->define);
    Py_DECREF(writer->describe_here);
    Py_DECREF(writer->the_subject);
    Py_XDECREF(writer->view);
    Py_DECREF(writer->gives_up);
    Py_DECREF(writer->new_hasher);
    Py_TYPE(object)->tp_free(object);
}

static PyMethodDef writer_methods[] = {
    {"encode", writer_encode, METH_O, NULL},
    {"encode_records", writer_encode_records, METH_VARARGS, NULL},
    {"look_from", writer_look_from, METH_O, NULL},
    {"summarize", writer_summarize, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject WriterType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "lzreplay._encoding._native.Writer",
    .tp_basicsize = sizeof(Writer),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = writer_new,
    .tp_dealloc = writer_dealloc,
    .tp_traverse = writer_traverse,
    .tp_methods = writer_methods,
};

static PyObject *fill_slots(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count)
{
    if (count < 2 || !PyTuple_Check(arguments[1]) || PyTuple_GET_SIZE(arguments[1]) != count - 2)
        return PyErr_Format(PyExc_TypeError, "fill_slots takes an object, its slots, and a value for each");
    for (Py_ssize_t index = 0; index < count - 2; index++) {
        PyObject *slot = PyTuple_GET_ITEM(arguments[1], index);
        if (!Py_IS_TYPE(slot, &PyMemberDescr_Type))
            return PyErr_Format(PyExc_TypeError, "%R is not a slot", slot);
        if (PyMemberDescr_Type.tp_descr_set(slot, arguments[0], arguments[2 + index]) < 0)
            return NULL;
    }
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"fill_slots", (PyCFunction)(void (*)(void))fill_slots, METH_FASTCALL, NULL},
    {"pack_checkpoint", (PyCFunction)(void (*)(void))pack_checkpoint, METH_FASTCALL, NULL},
    {"pack_if_plain", pack_if_plain, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "lzreplay._encoding._native",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void)
{
    if (tree_init() < 0 || standard_init() < 0)
        return NULL;
    dict_watch_init();
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &RouteType) < 0 || PyModule_AddType(module, &WriterType) < 0 ||
                   PyModule_AddType(module, &TrackerType) < 0))
        Py_CLEAR(module);
    return module;
}
