"""Source text that several stand-in projects share."""


def module(name, *headers, answer="Py_NewRef(Py_True)", declare=""):
    """A Python extension in C or C++, whose `answer()` evaluates an expression."""
    includes = "".join(f"#include <{header}>\n" for header in ("Python.h", *headers))
    return f"""{includes}{declare}
static PyObject* answer(PyObject* self, PyObject* args) {{ return {answer}; }}
static PyMethodDef methods[] = {{{{"answer", answer, METH_NOARGS, 0}}, {{0, 0, 0, 0}}}};
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}", 0, -1, methods}};
PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModule_Create(&definition); }}
"""


def kernel(name):
    """A Python extension with a GPU kernel in it."""
    return module(name, "hip/hip_runtime.h", declare="__global__ void twice(float* x) { *x *= 2; }")
