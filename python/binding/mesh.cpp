#include "binding.hpp"

namespace
{

using Names = std::optional<std::vector<std::string>>;

/* Appends the ranks that are nested from `axis` inwards. Says whether they have that shape. */
bool read_nested(nb::handle given, const std::vector<int> &shape, size_t axis,
                 std::vector<int> &ranks)
{
    if (axis == shape.size())
        return nb::try_cast(given, ranks.emplace_back());
    if (!PySequence_Check(given.ptr()) || nb::len(given) != size_t(shape[axis]))
        return false;
    for (nb::handle row : given)
        if (!read_nested(row, shape, axis + 1, ranks))
            return false;
    return true;
}

/* Ranks are flat, or nested in the mesh's shape, in lists or an array. */
std::optional<std::vector<int>> read_ranks(nb::object given, const std::vector<int> &shape)
{
    if (given.is_none())
        return std::nullopt;
    if (nb::hasattr(given, "tolist"))
        given = given.attr("tolist")();
    std::vector<int> ranks;
    if (nb::try_cast(given, ranks))
        return ranks;
    ranks.clear();
    if (shape.size() <= TSR_MAX_AXES && read_nested(given, shape, 0, ranks))
        return ranks;
    bool is_list = nb::isinstance<nb::list>(given) || nb::isinstance<nb::tuple>(given);
    if (!is_list || !nb::len(given) || !PySequence_Check(nb::object(given[0]).ptr()) ||
        nb::isinstance<nb::str>(given[0]))
        nb::raise_type_error("the ranks must be a list of integers, flat or nested");
    raise_error(make_error(tsr_fail(TSR_ERR_INVALID,
                                    "the ranks are not integers nested in the mesh's shape, %s",
                                    nb::repr(tuple_from(shape.size(), shape.data())).c_str())));
}

void init_mesh(Mesh *self, const std::vector<int> &shape, nb::object given, const Names &names)
{
    std::optional<std::vector<int>> ranks = read_ranks(std::move(given), shape);
    double size = 1;
    for (int extent : shape)
        size *= extent;
    if (ranks && double(ranks->size()) != size)
        check(tsr_fail(TSR_ERR_INVALID, "the mesh has %.0f positions, but %zu ranks were given",
                       size, ranks->size()));
    if (names && names->size() != shape.size())
        check(tsr_fail(TSR_ERR_INVALID, "the mesh has %zu axes, but %zu names were given",
                       shape.size(), names->size()));
    std::vector<const char *> pointers = names ? c_strings(*names) : std::vector<const char *>();
    new (self) Mesh{handle_of(tsr_mesh_destroy, tsr_mesh_create, int(shape.size()), shape.data(),
                              ranks ? ranks->data() : nullptr, names ? pointers.data() : nullptr)};
}

template <typename Value> nb::tuple by_axis(const Mesh &mesh, Value value_of)
{
    return tuple_of(tsr_mesh_axis_count(mesh.get()),
                    [&](size_t axis) { return value_of(mesh.get(), int(axis)); });
}

nb::tuple mesh_shape(const Mesh &mesh)
{
    return by_axis(mesh, tsr_mesh_axis_size);
}

nb::tuple mesh_names(const Mesh &mesh)
{
    return by_axis(mesh, tsr_mesh_axis_name);
}

nb::tuple mesh_ranks(const Mesh &mesh)
{
    return tuple_of(tsr_mesh_size(mesh.get()),
                    [&](size_t position) { return tsr_mesh_rank(mesh.get(), int(position)); });
}

bool mesh_has(const Mesh &mesh, int rank)
{
    return tsr_mesh_position(mesh.get(), rank) >= 0;
}

nb::object mesh_coordinate(const Mesh &mesh, int rank)
{
    if (!mesh_has(mesh, rank))
        return nb::none();
    return by_axis(
        mesh, [rank](const tsr_mesh *m, int axis) { return tsr_mesh_coordinate(m, rank, axis); });
}

int read_axis(const Mesh &mesh, nb::handle given)
{
    int axis = 0;
    if (nb::try_cast(given, axis))
        return axis;
    axis = tsr_mesh_find_axis(mesh.get(), nb::str(given).c_str());
    if (axis < 0)
        check(tsr_fail(TSR_ERR_INVALID, "the mesh has no axis %s", nb::repr(given).c_str()));
    return axis;
}

Mesh mesh_along(const Mesh &mesh, int rank, const nb::args &given)
{
    std::vector<int> axes;
    for (nb::handle axis : given)
        axes.push_back(read_axis(mesh, axis));
    return {handle_of(tsr_mesh_destroy, tsr_mesh_along, mesh.get(), rank, int(axes.size()),
                      axes.data())};
}

Mesh mesh_select(const Mesh &mesh, nb::handle axis, int coordinate)
{
    return {handle_of(tsr_mesh_destroy, tsr_mesh_select, mesh.get(), read_axis(mesh, axis),
                      coordinate)};
}

nb::tuple mesh_arguments(const Mesh &mesh)
{
    return nb::make_tuple(mesh_shape(mesh), mesh_ranks(mesh), mesh_names(mesh));
}

} // namespace

void bind_meshes(nb::module_ &module)
{
    auto equal = [](const Mesh &a, const Mesh &b) { return tsr_mesh_equal(a.get(), b.get()); };
    nb::class_<Mesh>(module, "Mesh", "Ranks arranged in an array; by default 0, 1, 2, ...")
        .def("__init__", init_mesh, "shape"_a, "ranks"_a = nb::none(), "names"_a = nb::none())
        .def_prop_ro("shape", mesh_shape)
        .def_prop_ro("ranks", mesh_ranks, "Row by row.")
        .def_prop_ro("names", mesh_names)
        .def("coordinate", mesh_coordinate, "rank"_a, "None for a rank outside the mesh.")
        .def("along", mesh_along, "rank"_a, "axes"_a,
             "The sub-mesh through a rank along axes, given by number or name.")
        .def("select", mesh_select, "axis"_a, "coordinate"_a,
             "The sub-mesh at one coordinate of an axis, without that axis.")
        .def("__contains__", mesh_has)
        .def("__len__", [](const Mesh &m) { return tsr_mesh_size(m.get()); })
        .def("__eq__", equal, nb::is_operator())
        .def("__hash__",
             [](const Mesh &m) { return nb::hash(nb::make_tuple(mesh_shape(m), mesh_ranks(m))); })
        .def("__str__", [](const Mesh &m) { return text_of(tsr_mesh_to_text, m.get()); })
        .def("__repr__", [](const Mesh &m) { return nb::str("Mesh{}").format(mesh_arguments(m)); })
        .def("__reduce__",
             [](const Mesh &m) { return nb::make_tuple(nb::type<Mesh>(), mesh_arguments(m)); });
}
