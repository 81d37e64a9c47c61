/* Pack plain data as MessagePack, with each dict in its own order. No Python code runs, so this is quick. */
#include "walk.h"

enum { NOT_PLAIN = 1, DEEPEST = 32 };

static int pack(Bytes *out, PyObject *value, int depth);

static int pack_text(Bytes *out, PyObject *text)
{
    if (PyUnicode_IS_COMPACT_ASCII(text))
        return frame_text(out, PyUnicode_DATA(text), (size_t)PyUnicode_GET_LENGTH(text));
    PyObject *encoded = PyUnicode_AsUTF8String(text);
    /* Making the error for a lone surrogate can run finalizers, so nothing may be read after it. */
    if (!encoded) {
        PyErr_Clear();
        return NOT_PLAIN;
    }
    int status = frame_text(out, PyBytes_AS_STRING(encoded), (size_t)Py_SIZE(encoded));
    Py_DECREF(encoded);
    return status;
}

static int pack_list(Bytes *out, PyObject *list, int depth)
{
    int status = frame_array_head(out, (size_t)Py_SIZE(list));
    for (Py_ssize_t index = 0; status == 0 && index < Py_SIZE(list); index++)
        status = pack(out, PyList_GET_ITEM(list, index), depth);
    return status;
}

static int pack_dict(Bytes *out, PyObject *dict, int depth)
{
    Py_ssize_t left = PyDict_GET_SIZE(dict), position = 0;
    int status = frame_map_head(out, (size_t)left);
    for (PyObject *key, *value; status == 0 && left-- && PyDict_Next(dict, &position, &key, &value);)
        if ((status = pack(out, key, depth)) == 0)
            status = pack(out, value, depth);
    return status;
}

static int pack(Bytes *out, PyObject *value, int depth)
{
    PyTypeObject *cls = Py_TYPE(value);
    if (cls == &PyUnicode_Type)
        return pack_text(out, value);
    if (cls == &PyLong_Type) {
        int overflow;
        long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
        return overflow ? NOT_PLAIN : frame_signed(out, number);
    }
    if (cls == &PyFloat_Type)
        return isnan(PyFloat_AS_DOUBLE(value)) ? NOT_PLAIN : frame_real(out, PyFloat_AS_DOUBLE(value));
    if (value == Py_None || cls == &PyBool_Type)
        return frame_byte(out, value == Py_None ? 0xC0 : value == Py_False ? 0xC2 : 0xC3);
    if (cls == &PyBytes_Type)
        return frame_binary(out, PyBytes_AS_STRING(value), (size_t)Py_SIZE(value));
    if (depth == DEEPEST)
        return NOT_PLAIN;
    return cls == &PyDict_Type   ? pack_dict(out, value, depth + 1)
           : cls == &PyList_Type ? pack_list(out, value, depth + 1)
                                 : NOT_PLAIN;
}

PyObject *pack_if_plain(PyObject *Py_UNUSED(module), PyObject *value)
{
    Bytes out = {0};
    int status = RESERVE(out, 256) < 0 ? -1 : pack(&out, value, 0);
    PyObject *packed = status < 0            ? NULL
                       : status == NOT_PLAIN ? Py_NewRef(Py_None)
                                             : PyBytes_FromStringAndSize(out.items, (Py_ssize_t)out.count);
    RELEASE(out);
    return packed;
}
