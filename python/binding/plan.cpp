#include "binding.hpp"

Moves::Moves(nb::handle moves) : owners(moves)
{
    views.reserve(owners.size());
    for (nb::handle item : owners) {
        const Move *move = nullptr;
        if (!nb::try_cast(item, move, false) || !move)
            nb::raise_type_error("%s is not a tessera.Move", nb::repr(item).c_str());
        views.push_back({move->source.get(), move->target.get(), move->dtype, move->to_dtype,
                         move->name ? move->name->c_str() : nullptr});
    }
}

tsr_dtype read_dtype(nb::handle given)
{
    nb::handle kind = given.is_type() ? given : given.type();
    if (!nb::isinstance<nb::str>(given) && kind.attr("__module__").equal(nb::str("builtins")))
        nb::raise_type_error("%s is not a dtype or the name of one", nb::repr(given).c_str());
    std::string text = nb::cast<std::string>(nb::str(given));
    tsr_dtype dtype = TSR_DTYPE_NONE;
    check(tsr_dtype_from_text(text.c_str(), &dtype));
    return dtype;
}

namespace
{

void init_move(Move *self, const Layout &source, const Layout &target, nb::handle dtype,
               nb::handle to_dtype, const std::optional<std::string> &name)
{
    tsr_dtype from = read_dtype(dtype);
    new (self) Move{source, target, from, to_dtype.is_none() ? from : read_dtype(to_dtype), name};
}

nb::tuple move_fields(const Move &move)
{
    return nb::make_tuple(move.source, move.target, tsr_dtype_name(move.dtype),
                          tsr_dtype_name(move.to_dtype), move.name);
}

void restore_move(Move *self, const nb::tuple &fields)
{
    init_move(self, nb::cast<Layout>(fields[0]), nb::cast<Layout>(fields[1]), fields[2], fields[3],
              nb::cast<std::optional<std::string>>(fields[4]));
}

nb::str move_repr(const Move &move)
{
    return nb::str("Move({!r}, {!r}, {!r}, {!r}, name={!r})").format(*move_fields(move));
}

void init_plan(Plan *self, const nb::iterable &given, size_t scratch_limit,
               const std::vector<int> &nodes, int32_t ranks_per_node, bool reproducible,
               bool native_reductions, bool partial_on_zero)
{
    Moves moves(given);
    tsr_plan_opts opts = TSR_PLAN_OPTS_INIT;
    opts.scratch_limit = scratch_limit;
    opts.nodes = nodes.empty() ? nullptr : nodes.data();
    opts.nodes_length = int32_t(nodes.size());
    opts.ranks_per_node = ranks_per_node;
    opts.reproducible = reproducible;
    opts.native_reductions = native_reductions;
    opts.partial_on_zero = partial_on_zero;
    auto create = [&](tsr_plan **out) {
        WithoutGil unlocked;
        return tsr_plan_create(moves.views.size(), moves.views.data(), &opts, out);
    };
    new (self) Plan{handle_of(tsr_plan_destroy, create)};
}

nb::tuple plan_moves(const Plan &plan)
{
    return tuple_of(tsr_plan_move_count(plan.get()), [&](size_t i) {
        const tsr_move *move = tsr_plan_move(plan.get(), i);
        return Move{{{plan, move->from}},
                    {{plan, move->to}},
                    move->dtype,
                    move->to_dtype,
                    move->name ? std::optional<std::string>(move->name) : std::nullopt};
    });
}

nb::tuple plan_steps(const Plan &plan)
{
    return tuple_of(tsr_plan_step_count(plan.get()), [&](size_t step) {
        return tsr_step_kind_name(tsr_plan_step_kind(plan.get(), int(step)));
    });
}

nb::object plan_cost(const Plan &plan)
{
    tsr_cost cost = TSR_COST_INIT;
    check(tsr_plan_cost(plan.get(), &cost));
    return make_record("Cost", "max_recv_bytes"_a = cost.max_recv_bytes,
                       "max_send_bytes"_a = cost.max_send_bytes, "total_bytes"_a = cost.total_bytes,
                       "floor_bytes"_a = cost.floor_bytes,
                       "cross_node_bytes"_a = cost.cross_node_bytes,
                       "scratch_bytes"_a = cost.scratch_bytes, "rounds"_a = cost.rounds);
}

nb::object plan_traffic(const Plan &plan, int rank)
{
    tsr_traffic traffic = TSR_TRAFFIC_INIT;
    check(tsr_plan_rank_traffic(plan.get(), rank, &traffic));
    return make_traffic(traffic);
}

Plan plan_backward(const Plan &plan, const std::string &gradient)
{
    if (gradient != "terms" && gradient != "copies")
        check(tsr_fail(TSR_ERR_INVALID, "\"%s\" is neither terms nor copies", gradient.c_str()));
    return {handle_of(tsr_plan_destroy, tsr_plan_backward, plan.get(),
                      gradient == "terms" ? TSR_GRADIENT_TERMS : TSR_GRADIENT_COPIES)};
}

Plan plan_from_json(const std::string &text)
{
    return {handle_of(tsr_plan_destroy, tsr_plan_from_json, text.c_str())};
}

std::string plan_to_json(const Plan &plan)
{
    return text_of(tsr_plan_to_json, plan.get());
}

} // namespace

void bind_plans(nb::module_ &module)
{
    auto equal = [](const Move &a, const Move &b) { return move_fields(a).equal(move_fields(b)); };
    nb::class_<Move>(module, "Move", "One tensor's move, with an optional cast on the way.")
        .def("__init__", init_move, "source"_a, "target"_a, "dtype"_a = "f32",
             "to_dtype"_a = nb::none(), nb::kw_only(), "name"_a = nb::none())
        .def_ro("source", &Move::source)
        .def_ro("target", &Move::target)
        .def_prop_ro("dtype", [](const Move &m) { return tsr_dtype_name(m.dtype); })
        .def_prop_ro("to_dtype", [](const Move &m) { return tsr_dtype_name(m.to_dtype); })
        .def_ro("name", &Move::name)
        .def("__eq__", equal, nb::is_operator())
        .def("__hash__", [](const Move &m) { return nb::hash(move_fields(m)); })
        .def("__repr__", move_repr)
        .def("__getstate__", move_fields)
        .def("__setstate__", restore_move);

    nb::class_<Plan>(module, "Plan", "How a batch of moves is made. Needs no communicator.")
        .def("__init__", init_plan, "moves"_a, nb::kw_only(), "scratch_limit"_a = 0,
             "nodes"_a = nb::tuple(), "ranks_per_node"_a = 0, "reproducible"_a = false,
             "native_reductions"_a = false, "partial_on_zero"_a = false)
        .def_static("from_json", plan_from_json, "text"_a)
        .def("to_json", plan_to_json)
        .def_prop_ro("moves", plan_moves)
        .def_prop_ro("steps", plan_steps, "The kinds of the steps that communicate.")
        .def("backward", plan_backward, "gradient"_a,
             "The plan for the gradients. Replicas hold 'terms' of a gradient, or 'copies' of it.")
        .def("cost", plan_cost)
        .def("traffic", plan_traffic, "rank"_a)
        .def("__str__", [](const Plan &p) { return text_of(tsr_plan_to_text, p.get()); })
        .def("__getstate__", plan_to_json)
        .def("__setstate__",
             [](Plan *self, const std::string &text) { new (self) Plan(plan_from_json(text)); });
}
