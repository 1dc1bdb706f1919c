#include "arrays.hpp"

#include <algorithm>

namespace
{

using Array = nb::ndarray<nb::ro>;

/* DLPack's numbers. */
enum : uint8_t {
    DL_INT = 0,
    DL_UINT = 1,
    DL_FLOAT = 2,
    DL_BFLOAT = 4,
    DL_COMPLEX = 5,
    DL_BOOL = 6,
    DL_FLOAT8_E4M3FN = 10,
    DL_FLOAT8_E4M3FNUZ = 11,
    DL_FLOAT8_E5M2 = 12,
    DL_FLOAT8_E5M2FNUZ = 13,
    DL_FLOAT8_E8M0FNU = 14,
    DL_FLOAT4_E2M1FN = 17
};

/* DLPack's code for a type, or -1. There is no default, so the compiler reports a missing type. */
int dlpack_code(tsr_dtype dtype)
{
    switch (dtype) {
    case TSR_BOOL:
        return DL_BOOL;
    case TSR_I8:
    case TSR_I16:
    case TSR_I32:
    case TSR_I64:
        return DL_INT;
    case TSR_U8:
    case TSR_U16:
    case TSR_U32:
    case TSR_U64:
        return DL_UINT;
    case TSR_F8E4M3:
        return DL_FLOAT8_E4M3FN;
    case TSR_F8E5M2:
        return DL_FLOAT8_E5M2;
    case TSR_F16:
    case TSR_F32:
    case TSR_F64:
        return DL_FLOAT;
    case TSR_BF16:
        return DL_BFLOAT;
    case TSR_C64:
    case TSR_C128:
        return DL_COMPLEX;
    case TSR_F8E8M0:
        return DL_FLOAT8_E8M0FNU;
    case TSR_F8E4M3FNUZ:
        return DL_FLOAT8_E4M3FNUZ;
    case TSR_F8E5M2FNUZ:
        return DL_FLOAT8_E5M2FNUZ;
    case TSR_F4E2M1X2:
        return DL_FLOAT4_E2M1FN;
    case TSR_DTYPE_NONE:
        break;
    }
    return -1;
}

bool has_dtype(const Array &array, tsr_dtype dtype)
{
    nb::dlpack::dtype given = array.dtype();
    size_t lanes = dtype == TSR_F4E2M1X2 ? 2 : 1;
    return given.code == dlpack_code(dtype) && given.bits == tsr_dtype_size(dtype) * 8 / lanes &&
           given.lanes == lanes;
}

tsr_dtype dtype_of(const Array &array)
{
    for (int value = 1; tsr_dtype_size(static_cast<tsr_dtype>(value)) != 0; value++)
        if (has_dtype(array, static_cast<tsr_dtype>(value)))
            return static_cast<tsr_dtype>(value);
    return TSR_DTYPE_NONE;
}

struct Side {
    const char *name;
    bool written;
    const tsr_layout *layout;
    tsr_dtype dtype;
};

std::string shape_text(size_t ndim, const int64_t *shape)
{
    return nb::repr(tuple_from(ndim, shape)).c_str();
}

tsr_status check_elements(const Array &array, const Side &side, int rank)
{
    if (!has_dtype(array, side.dtype)) {
        tsr_dtype dtype = dtype_of(array);
        return tsr_fail(TSR_ERR_INVALID, "the %s has dtype %s, not %s", side.name,
                        dtype ? tsr_dtype_name(dtype) : "unknown", tsr_dtype_name(side.dtype));
    }
    int64_t shape[TSR_MAX_DIMS];
    size_t ndim = tsr_layout_ndim(side.layout);
    if (tsr_status status = tsr_layout_local_shape(side.layout, rank, shape))
        return status;
    bool both_empty = array.size() == 0 && tsr_layout_local_count(side.layout, rank) == 0;
    if (both_empty || (array.ndim() == ndim && std::equal(shape, shape + ndim, array.shape_ptr())))
        return TSR_OK;
    return tsr_fail(TSR_ERR_INVALID, "the %s has shape %s, but its layout gives rank %d %s",
                    side.name, shape_text(array.ndim(), array.shape_ptr()).c_str(), rank,
                    shape_text(ndim, shape).c_str());
}

tsr_status check_device(Arrays &arrays, const Array &array, const Side &side)
{
    int type = array.device_type();
    bool cuda = type == nb::device::cuda::value || type == nb::device::cuda_managed::value;
    if (!cuda && type != nb::device::cpu::value && type != nb::device::cuda_host::value)
        return tsr_fail(TSR_ERR_UNSUPPORTED, "the %s is on DLPack device type %d", side.name, type);
    tsr_memory memory = cuda ? TSR_MEMORY_CUDA : TSR_MEMORY_HOST;
    int device = cuda ? array.device_id() : 0;
    if (!arrays.owners.empty() && (memory != arrays.memory || device != arrays.device))
        return tsr_fail(TSR_ERR_INVALID, "the %s is not on the device of the arrays before it",
                        side.name);
    arrays.memory = memory;
    arrays.device = device;
    return TSR_OK;
}

/* DLPack drops the mark of a PyTorch view whose values are not those in its memory. */
bool is_lazy_view(nb::handle given)
{
    for (const char *query : {"is_conj", "is_neg"})
        if (nb::hasattr(given, query) && given.attr(query)().is(Py_True))
            return true;
    return false;
}

/* DLPack before 1.0, which JAX speaks, cannot say so. */
bool is_read_only(nb::handle given)
{
    Py_buffer view;
    if (!PyObject_CheckBuffer(given.ptr()))
        return false;
    if (PyObject_GetBuffer(given.ptr(), &view, PyBUF_FULL_RO) != 0) {
        PyErr_Clear();
        return false;
    }
    bool read_only = view.readonly;
    PyBuffer_Release(&view);
    return read_only;
}

bool import_array(nb::handle given, bool written, Array &array)
{
    if (!written)
        return nb::try_cast(given, array, false);
    nb::ndarray<> writable;
    if (is_read_only(given) || !nb::try_cast(given, writable, false))
        return false;
    array = Array(writable);
    return true;
}

tsr_status import_side(nb::handle given, const Side &side, Array &array)
{
    if (!PyCapsule_CheckExact(given.ptr()) && is_lazy_view(given))
        return tsr_fail(TSR_ERR_INVALID, "the %s is a lazily conjugated or negated view",
                        side.name);
    if (!import_array(given, side.written, array))
        return tsr_fail(TSR_ERR_INVALID, "the %s, of type %s, cannot be %s through DLPack",
                        side.name, nb::inst_name(given).c_str(), side.written ? "written" : "read");
    return TSR_OK;
}

bool is_row_major(const Array &array)
{
    int64_t stride = 1;
    for (size_t dim = array.ndim(); dim-- > 0; stride *= array.shape_ptr()[dim])
        if (array.shape(dim) > 1 && array.stride(dim) != stride)
            return array.size() == 0;
    return true;
}

tsr_status borrow_one(Arrays &arrays, nb::handle given, const Side &side, int rank, void *&data,
                      const int64_t *&strides)
{
    if (tsr_mesh_position(tsr_layout_mesh(side.layout), rank) < 0)
        return TSR_OK;
    if (given.is_none())
        return tsr_layout_local_count(side.layout, rank) == 0
                   ? TSR_OK
                   : tsr_fail(TSR_ERR_INVALID, "the %s is None, but rank %d holds a part of it",
                              side.name, rank);
    Array array;
    if (tsr_status status = import_side(given, side, array))
        return status;
    if (tsr_status status = check_elements(array, side, rank))
        return status;
    if (tsr_status status = check_device(arrays, array, side))
        return status;
    if (array.size()) {
        data = const_cast<void *>(array.data());
        strides = array.stride_ptr();
    }
    arrays.owners.push_back(std::move(array));
    return TSR_OK;
}

} // namespace

tsr_status blame_move(const std::vector<tsr_move> &moves, size_t index, tsr_status status)
{
    if (moves[index].name)
        return tsr_fail(status, "%s: %s", moves[index].name, tsr_last_error());
    return moves.size() > 1 ? tsr_fail(status, "move %zu: %s", index, tsr_last_error()) : status;
}

tsr_status Arrays::borrow(const std::vector<tsr_move> &moves, int rank, const nb::sequence &sources,
                          const nb::sequence &targets)
{
    size_t count = moves.size();
    if (nb::len(sources) != count || nb::len(targets) != count)
        return tsr_fail(TSR_ERR_INVALID, "there are %zu moves, %zu sources and %zu targets", count,
                        nb::len(sources), nb::len(targets));
    owners.reserve(2 * count);
    buffers.resize(count);
    strides.resize(count);
    for (size_t i = 0; i < count; i++) {
        const tsr_move &move = moves[i];
        void *source = nullptr;
        tsr_status status = borrow_one(*this, sources[i], {"source", false, move.from, move.dtype},
                                       rank, source, strides[i].source);
        if (status == TSR_OK)
            status = borrow_one(*this, targets[i], {"target", true, move.to, move.to_dtype}, rank,
                                buffers[i].target, strides[i].target);
        if (status != TSR_OK)
            return blame_move(moves, i, status);
        buffers[i].source = source;
    }
    return TSR_OK;
}

Flat Arrays::borrow_flat(nb::handle given, const char *name, bool written)
{
    if (given.is_none())
        return {};
    const Side side = {name, written, nullptr, TSR_DTYPE_NONE};
    Array array;
    check(import_side(given, side, array));
    check(check_device(*this, array, side));
    Flat flat = {const_cast<void *>(array.data()), int64_t(array.size()), dtype_of(array)};
    if (!flat.dtype)
        check(tsr_fail(TSR_ERR_INVALID, "the %s has a dtype that Tessera lacks", name));
    if (!is_row_major(array))
        check(tsr_fail(TSR_ERR_INVALID, "the %s is not contiguous in row-major order", name));
    owners.push_back(std::move(array));
    return flat;
}

tsr_status Arrays::borrow_named(tsr_named_tensor &tensor, tsr_side side, int rank, nb::handle given)
{
    bool written = side == TSR_SIDE_TARGET;
    tensor.data = nullptr;
    tensor.strides = nullptr;
    tsr_status status = borrow_one(
        *this, given, {written ? "target" : "source", written, tensor.layout, tensor.dtype}, rank,
        tensor.data, tensor.strides);
    return status == TSR_OK ? TSR_OK : tsr_fail(status, "%s: %s", tensor.name, tsr_last_error());
}
