#include "named.hpp"

NamedTensors::NamedTensors(nb::handle items)
{
    nb::tuple all(items);
    tensors.reserve(all.size());
    for (nb::handle item : all) {
        nb::tuple fields(item);
        tsr_named_tensor &tensor = tensors.emplace_back(read(fields[0], fields[1], fields[2]));
        arrays.push_back(&tensor);
        if (fields.size() > 4) {
            tensor.whole_shape = keep_index(fields[3]);
            tensor.offset = keep_index(fields[4]);
        }
        if (fields.size() % 2 == 0)
            tensor.quantization = read_quantization(fields[0], fields[fields.size() - 1]);
    }
}

tsr_named_tensor NamedTensors::read(nb::handle name, nb::handle layout, nb::handle dtype)
{
    owners_.append(name);
    owners_.append(layout);
    tsr_named_tensor tensor = {};
    tensor.name = nb::cast<const char *>(name);
    tensor.layout = nb::cast<const Layout &>(layout).get();
    if (tsr_status status = tsr_dtype_from_text(nb::str(dtype).c_str(), &tensor.dtype))
        check(tsr_fail(status, "%s: %s", tensor.name, tsr_last_error()));
    return tensor;
}

const int64_t *NamedTensors::keep_index(nb::handle given)
{
    std::vector<int64_t> &index = indices_.emplace_back(nb::cast<std::vector<int64_t>>(given));
    index.resize(TSR_MAX_DIMS);
    return index.data();
}

const tsr_quantization *NamedTensors::read_quantization(nb::handle name, nb::handle given)
{
    nb::tuple fields(given);
    tsr_quantization &made = quantizations_.emplace_back();
    made.struct_size = sizeof made;
    check(tsr_scheme_from_text(nb::cast<const char *>(fields[0]), &made.scheme));
    size_t next = 1;
    for (const tsr_named_tensor **part : {&made.scales, &made.global_scale, &made.zero_points})
        if (nb::object pair = fields[next++]; !pair.is_none())
            *part = arrays.emplace_back(&parts_.emplace_back(read(name, pair[0], pair[1])));
    return &made;
}
