#include "named.hpp"

namespace
{

struct Lowering {
    Lowering(const std::optional<Mapping> &mapping, nb::handle sources, nb::handle targets,
             bool skip_unfilled)
    {
        const NamedTensors from(sources);
        const NamedTensors to(targets);
        tsr_lowering_opts opts = TSR_LOWERING_OPTS_INIT;
        opts.skip_unfilled = skip_unfilled;
        result = handle_of(tsr_lowering_destroy, tsr_mapping_lower,
                           mapping ? mapping->get() : nullptr, -1, from.tensors.size(),
                           from.tensors.data(), to.tensors.size(), to.tensors.data(), &opts);
    }

    std::shared_ptr<const tsr_lowering> result;
};

template <typename Function, typename... Arguments>
Mapping mapping_of(Function function, Arguments... arguments)
{
    return {handle_of(tsr_mapping_destroy, function, arguments...)};
}

/* A str or a path as text, or a dict as JSON. */
std::string describe_as(const char *what, nb::handle given)
{
    nb::object text = nb::module_::import_("tessera._mappings").attr(what)(given);
    return nb::cast<std::string>(text);
}

Mapping read_rules(nb::handle rules)
{
    if (nb::isinstance<Mapping>(rules))
        return nb::cast<Mapping>(rules);
    std::string text = describe_as("rules_text", rules);
    bool is_json = nb::cast<bool>(nb::module_::import_("tessera._mappings").attr("is_json")(text));
    return mapping_of(is_json ? tsr_mapping_from_json : tsr_mapping_open, text.c_str());
}

void init_mapping(Mapping *self, nb::handle rules, nb::handle config, nb::handle offsets)
{
    Mapping mapping = read_rules(rules);
    if (!config.is_none())
        mapping = mapping_of(tsr_mapping_with_config, mapping.get(),
                             describe_as("config_text", config).c_str());
    if (!offsets.is_none())
        for (nb::handle variable : offsets)
            mapping =
                mapping_of(tsr_mapping_with_offset, mapping.get(), nb::cast<const char *>(variable),
                           nb::cast<int64_t>(offsets[variable]));
    new (self) Mapping(mapping);
}

std::string mapping_to_json(const Mapping &mapping)
{
    return text_of(tsr_mapping_to_json, mapping.get());
}

void restore_mapping(Mapping *self, const std::string &text)
{
    new (self) Mapping(mapping_of(tsr_mapping_from_json, text.c_str()));
}

std::string global_name(const Mapping &mapping, const char *name, const std::string &side)
{
    if (side != "source" && side != "target")
        check(tsr_fail(TSR_ERR_INVALID, "side is \"%s\", not source or target", side.c_str()));
    return text_of(tsr_mapping_global_name, mapping.get(),
                   side == "source" ? TSR_SIDE_SOURCE : TSR_SIDE_TARGET, name);
}

nb::dict derive_shapes(const Mapping &mapping, nb::handle shapes)
{
    std::vector<tsr_tensor_info> sources;
    nb::list names(shapes);
    for (nb::handle name : names) {
        auto shape = nb::cast<std::vector<int64_t>>(shapes[name]);
        tsr_tensor_info info = {nb::cast<const char *>(name), TSR_U8, int32_t(shape.size()), {}};
        std::copy_n(shape.begin(), std::min<size_t>(shape.size(), TSR_MAX_DIMS), info.shape);
        sources.push_back(info);
    }
    size_t count = 0;
    auto targets = handle_of(tsr_tensor_infos_free, tsr_mapping_derive, mapping.get(),
                             sources.size(), sources.data(), &count);
    nb::dict derived;
    for (const tsr_tensor_info *info = targets.get(); info < targets.get() + count; info++)
        derived[info->name] = tuple_from(info->ndim, info->shape);
    return derived;
}

nb::tuple lowered_moves(const Lowering &lowering)
{
    const auto &result = lowering.result;
    return tuple_of(tsr_lowering_count(result.get()), [&](size_t i) {
        const tsr_move &move = tsr_lowering_moves(result.get())[i];
        return Move{
            {{result, move.from}}, {{result, move.to}}, move.dtype, move.to_dtype, move.name};
    });
}

nb::tuple lowered_pairs(const Lowering &lowering)
{
    return tuple_of(tsr_lowering_count(lowering.result.get()), [&](size_t i) {
        const tsr_slices &slices = tsr_lowering_slices(lowering.result.get())[i];
        return slices.source == TSR_PADDING ? nb::make_tuple(nb::none(), slices.target)
                                            : nb::make_tuple(slices.source, slices.target);
    });
}

} // namespace

void bind_mappings(nb::module_ &module)
{
    nb::class_<Mapping>(module, "Mapping",
                        "How one form of a model names and arranges the weights of another.")
        .def("__init__", init_mapping, "rules"_a, "config"_a = nb::none(), nb::kw_only(),
             "offsets"_a = nb::none(),
             "`rules` is \"transformers\", \"vllm\" or \"megatron\", a path, a document as text or "
             "a dict, or a Mapping. `config` gives the parameters that have no value yet: it is a "
             "model's config, a dict, or the path or text of a config.json. `offsets`, such as "
             "{\"layer\": 12}, gives the model's numbers for what this rank numbers 0.")
        .def(
            "inverse",
            [](const Mapping &mapping) { return mapping_of(tsr_mapping_invert, mapping.get()); },
            "The mapping from the targets back to the sources.")
        .def("to_json", mapping_to_json,
             "The document, with its parameters, offsets and direction.")
        .def("global_name", global_name, "name"_a, "side"_a,
             "The whole model's name for a source or a target of this rank, given its offsets.")
        .def("derive", derive_shapes, "shapes"_a,
             "The targets' shapes by name, from those of the sources.")
        .def("__getstate__", mapping_to_json)
        .def("__setstate__", restore_mapping);
    nb::class_<Lowering>(module, "Lowering",
                         "The moves that fill named targets from named sources.")
        .def(nb::init<const std::optional<Mapping> &, nb::handle, nb::handle, bool>(),
             "mapping"_a.none(), "sources"_a, "targets"_a, nb::kw_only(), "skip_unfilled"_a = false)
        .def_prop_ro("moves", lowered_moves)
        .def_prop_ro("pairs", lowered_pairs,
                     "Each move's source, which is None for padding, and its target, as indices.");
}
